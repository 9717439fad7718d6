//go:build browser

package main

import (
	"context"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestBrowserShowsEachRecordOnceThroughARestart(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server := httptest.NewUnstartedServer(nil)
	origin := "http://" + server.Listener.Addr().String()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, HTTP: "127.0.0.1:0", HTTPOrigins: []string{origin}})
	server.Config.Handler = site("http://" + cluster.HTTPAddr())
	server.Start()
	defer server.Close()

	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	defer stop()
	ctx, kill := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-component-update", true))...)
	defer kill()
	ctx, closeTab := chromedp.NewContext(ctx)
	defer closeTab()
	defer func() {
		if t.Failed() {
			text, err := chromedp.Run(ctx, chromedp.Evaluate[string](`document.body.innerText`))
			t.Logf("the page shows %q (%v)", text, err)
		}
	}()
	await := func(condition string) {
		t.Helper()
		wait.For(t, condition, func() bool {
			holds, err := chromedp.Run(ctx, chromedp.Evaluate[bool](condition))
			must(err)
			return holds
		})
	}
	const shown = `[...document.querySelectorAll('li')].map(item => item.lastChild.textContent).join()`

	must(chromedp.Do(ctx, chromedp.Navigate(origin)))
	await(`document.querySelector('#status').textContent.startsWith('Waiting for the topic')`)
	must(chromedp.Do(ctx, chromedp.SendKeys(chromedp.CSS("input"), "<b>one</b>\r")))
	await(shown + ` == '<b>one</b>'`)

	must(cluster.StopNode(1))
	await(`document.querySelector('#status').textContent == 'Reconnecting'`)
	must(cluster.StartNode(ctx, 1))
	p, err := producer.New(ctx, producer.Config{Brokers: cluster.Addrs(), Topic: "live"})
	must(err)
	defer p.Close()
	_, err = p.Send(ctx, producer.Message{Value: []byte("two")})
	must(err)
	await(shown + ` == 'two,<b>one</b>'`)
}
