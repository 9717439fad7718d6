//go:build browser

package console_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestBrowserInAnOutage(t *testing.T) {
	t.Parallel()
	s := siteOf(t, brokertest.StartWith(t, broker.ClusterConfig{HTTP: "127.0.0.1:0"}))
	s.createTopic(t, "orders", 1)
	_, err := s.admin.CreateTopic(t.Context(), 3, 1, nil, "fragile")
	check(t, err)
	for p := range int32(3) {
		s.produce(t, "__delay.fragile", &kgo.Record{
			Partition: p, Key: fmt.Append(nil, "key-", p), Headers: []kgo.RecordHeader{{Key: "x-delay", Value: []byte("999999999")}},
		})
	}
	check(t, s.StopNode(3))
	browser := openTab(t, s.url)
	browse := func(t *testing.T, view string) *tab {
		b := browser.beside(t)
		b.do(chromedp.Navigate(s.url + "/" + view))
		return b
	}

	t.Run("a broker that is down has its address", func(t *testing.T) {
		b := browse(t, "#/")
		b.sees("2 of 3")
		visit(t, s.url).await(t, "topic?name=fragile", nil, `"leader":null`)
		b.do(chromedp.Reload())
		b.sees("Down", s.Addrs()[2])
	})
	t.Run("pending records of the other partitions", func(t *testing.T) {
		b := browse(t, "#/topics/fragile/delays")
		b.sees("The answer is incomplete", "most of its replicas are down", "Pending\n2")
		b.until("document.querySelectorAll('tbody tr').length === 2")
		b.looked("pending-incomplete")
	})
	t.Run("closing a form that was sent", func(t *testing.T) {
		b := browse(t, "#/topics/orders")
		b.click("Send record")
		b.fill("value", "second thoughts")
		check(t, s.StopNode(2))
		b.expectRefusals("502 /api/", "504 /api/")
		b.click("Send")
		b.click("Cancel")
		b.sees("may still take effect")
		b.looked("dismissed")
		check(t, s.StartNode(t.Context(), 2))
		// The broker's return races with the send's timeout. Either way the outcome is told.
		b.until("/succeeded|failed/.test(document.getElementById('toast').textContent)")
	})
}
