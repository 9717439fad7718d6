//go:build browser

package console_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestBrowserViews(t *testing.T) {
	t.Parallel()
	s := siteOf(t, brokertest.StartWith(t, broker.ClusterConfig{Size: 1, HTTP: "127.0.0.1:0", AdminPassword: brokertest.Password}), brokertest.As(access.Admin))
	browser := openTab(t, s.url)
	browser.do(chromedp.Navigate(s.url + "/#/topics"))
	browser.logInAs(access.Admin, brokertest.Password)
	browser.sees("No topics")
	for _, part := range []struct {
		name string
		test func(*tab, site)
	}{
		{"new cluster", testNewCluster}, {"held records", testHeldRecords}, {"history", testHistory}, {"positions", testPositions},
		{"refused sends", testRefusedSends}, {"new dead letters", testNewDeadLetters}, {"deleted topic", testDeletedTopic},
	} {
		t.Run(part.name, func(t *testing.T) {
			b := browser.beside(t)
			b.do(chromedp.Navigate(s.url + "/#/groups"))
			b.sees("Logged in as admin")
			part.test(b, s)
		})
	}
}

func (s site) createTopicWith(t *testing.T, name, setting, value string) {
	t.Helper()
	_, err := s.admin.CreateTopic(t.Context(), 1, -1, map[string]*string{setting: &value}, name)
	check(t, err)
}

func testNewCluster(b *tab, _ site) {
	b.open("#/", "Topics\n0 ", "Partitions\n0 ", "internal")
	b.looked("overview-new")
}

func testHeldRecords(b *tab, s site) {
	s.createTopicWith(b.t, "slow", "delay.ms", "3600000")
	s.produce(b.t, "slow", kgo.StringRecord("first"))
	b.open("#/topics/slow", "holds back 1 record")
	b.click("Send record")
	b.click("Send")
	b.sees("holds back 2 records", "No records")
	b.lacks("Nothing is stored")
	b.looked("held")
	b.click("Delayed")
	b.sees("holds back 2 records", "Overdue")
	b.lacks("Nothing is pending")
	b.click("Delays")
	b.until(`document.querySelector('tbody').innerText.match(/^slow\t.*\t2\b/)?.length > 0`)
	b.looked("delays-held")

	b.open("#/topics/slow", "holds back 2 records")
	_, err := s.admin.AlterTopicConfigs(b.ctx, []kadm.AlterConfig{{Name: "delay.ms", Value: new("0")}}, "slow")
	check(b.t, err)
	b.sees("first")
	b.lacks("holds back")
}

func testHistory(b *tab, s site) {
	s.createTopic(b.t, "long", 1)
	var plain, delayed []*kgo.Record
	for i := range 250 {
		plain = append(plain, kgo.StringRecord(fmt.Sprintf("value-%03d", i)))
		delayed = append(delayed, &kgo.Record{Key: fmt.Appendf(nil, "key-%03d", i), Headers: []kgo.RecordHeader{{Key: "x-delay", Value: []byte("999999999")}}})
	}
	s.produce(b.t, "long", plain...)
	b.open("#/topics/long", "value-249")
	for _, newest := range []string{"value-199", "value-149", "value-099"} {
		b.click("Older")
		b.sees(newest)
	}
	b.click("70")
	b.sees("Record 0:70")
	b.travel(-1)
	b.lacks("Record 0:70")
	b.sees("value-099")
	b.travel(1)
	b.sees("Record 0:70")
	b.do(chromedp.Reload())
	b.sees("Record 0:70", "value-099")
	b.click("Close")
	b.click("Newer")
	b.sees("value-149")
	b.travel(-1) // closing the record has left no step behind
	b.until("location.hash === '#/groups'")

	s.produce(b.t, "__delay.long", delayed...)
	b.open("#/topics/long/delays", "key-000")
	b.click("Later")
	b.click("View 0:50")
	b.sees("Record 0:50")
	b.travel(-1)
	b.lacks("Record 0:50")
	b.do(chromedp.Reload())
	b.sees("key-050")

	b.open("#/topics", "long")
	b.click("Offsets held")
	b.do(chromedp.Reload())
	b.until("document.querySelector('[aria-sort=descending]').textContent === 'Offsets held'")
}

func testPositions(b *tab, s site) {
	s.createTopic(b.t, "recent", 1)
	s.produce(b.t, "recent", kgo.StringRecord("a moment ago"))
	b.open("#/topics/recent?from=90m", "a moment ago")
	b.until("Math.abs(Date.now() - new Date(document.querySelector('[name=time]').value) - 90 * 60e3) < 60e3")
	b.click("Live")
	b.sees("New records appear")
	for from, start := range map[string]string{"earliest": "start", "LATEST": "end", "%2B0": "offset", "2001-01-01": "time"} {
		b.open("#/topics/recent?from="+from, "a moment ago")
		b.until("document.querySelector('[name=start]').value === %s && document.querySelector('main form').checkValidity()", start)
	}
	b.expectRefusals("400 /api/records")
	b.open("#/topics/recent?from=whenever", "Where to start")
	b.click("Live")
	b.sees("New records appear")
}

func testRefusedSends(b *tab, s site) {
	s.createTopicWith(b.t, "compacted", "cleanup.policy", "compact")
	b.expectRefusals("400 /api/send")
	b.open("#/topics/compacted", "No records")
	b.click("Send record")
	b.click("Send")
	b.sees("needs a key")
	b.looked("send-refused")
	b.fill("key", "k")
	b.click("Send")
	b.sees("Sent to partition 0, at offset 0")
}

func testNewDeadLetters(b *tab, s site) {
	s.createTopic(b.t, "jobs", 1)
	s.produce(b.t, "jobs", kgo.StringRecord("first poison"))
	s.rejectAll(b.t, "mailers", "jobs", 1)
	b.open("#/queues/mailers/dead", "Dead\n1", "first poison")
	s.produce(b.t, "jobs", kgo.StringRecord("second poison"))
	s.rejectAll(b.t, "mailers", "jobs", 2)
	b.sees("Dead\n2", "second poison")
}

func testDeletedTopic(b *tab, s site) {
	s.createTopic(b.t, "doomed", 1)
	s.produce(b.t, "doomed", kgo.StringRecord("last words"))
	b.open("#/topics/doomed", "last words", "Send record")
	b.expectRefusals("404 /api/")
	_, err := s.admin.DeleteTopic(b.ctx, "doomed")
	check(b.t, err)
	b.sees("it does not exist")
	b.lacks("Send record", "last words")
	b.do(chromedp.Reload())
	b.sees("it does not exist")
	b.lacks("Send record", "Partitions")

	s.createTopic(b.t, "twice", 1)
	b.open("#/topics/twice/settings", "retention.ms")
	b.click("Delete topic")
	b.fill("confirmation", "twice")
	s.recreate(b.t, "twice")
	b.expectRefusals("404 /api/")
	b.sees("created again")
	b.click("Delete")
	b.until("document.querySelector('dialog').innerText.includes('created again')")
	b.click("Keep it")
}
