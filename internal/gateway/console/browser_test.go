//go:build browser

package console_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestBrowser(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	open := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, HTTP: "127.0.0.1:0"})
	b := openTab(t, s.url, "http://"+open.HTTPAddr())

	b.do(chromedp.Navigate(s.url + "/#/topics"))
	logIn(b)
	createAndSend(b)
	browseRecords(b, s)
	cancelDelay(b)
	seeGroupsAndQueues(b, s)
	seeOverview(b, s)
	beDenied(b, s)
	checkArithmetic(b)
	seeOutage(b, s)

	b.do(chromedp.Navigate("http://" + open.HTTPAddr()))
	useOpenCluster(b, open)
}

func (b *tab) logInAs(user, password string) {
	b.t.Helper()
	b.fill("user", user)
	b.fill("password", password)
	b.do(chromedp.KeyEvent(kb.Enter))
}

func logIn(b *tab) {
	b.expectRefusals("401 /api/login")
	b.logInAs(access.Admin, "a guess")
	b.sees("Wrong user or password")
	b.looked("login")
	b.logInAs(access.Admin, brokertest.Password)
	b.sees("Logged in as admin", "No topics")
	b.until("document.cookie === ''")
	b.looked("topics-empty")
}

func createAndSend(b *tab) {
	b.click("Create topic")
	b.fill("name", "orders")
	b.fill("settings", markup)
	b.expectRefusals("400 /api/topics")
	b.click("Create")
	b.sees("Cannot create topic", "<img src")
	b.looked("create")
	b.fill("settings", "\n retention.ms = 86400000\n")
	b.click("Create")
	b.sees("Created topic orders", "No records")

	b.click("Send record")
	b.fill("key", "order-1")
	b.fill("value", `{"id":9007199254740993,"items":[],"note":"a, b"}`)
	b.fill("headers", "note="+markup)
	b.fill("partition", "1")
	b.looked("send")
	b.click("Send")
	b.sees("Sent to partition 1, at offset 0", "order-1")
	b.click("0")
	b.sees("\"id\": 9007199254740993,\n  \"items\": [],\n  \"note\": \"a, b\"", markup)
	b.looked("record")
	b.do(chromedp.Reload())
	b.sees("Record 1:0", markup)
	b.do(chromedp.KeyEvent(kb.Escape))
	b.until("!document.querySelector('dialog') && location.hash === '#/topics/orders'")

	b.click("Settings")
	b.sees("86400000", "1d", "How long a record is kept")
	b.looked("settings")
}

func browseRecords(b *tab, s site) {
	var records []*kgo.Record
	for i := range 60 {
		records = append(records, kgo.KeyStringRecord(fmt.Sprint("order-", 100+i), fmt.Sprintf(`{"total":%d,"state":"paid"}`, 7*i)))
	}
	s.produce(b.t, "orders", append(records,
		kgo.KeyStringRecord(markup, markup),
		kgo.KeyStringRecord("controls", "red\x1b[31m\r\n\u202edesrever"),
		kgo.KeyStringRecord("binary", "\x89PNG\xff\x00\x01"),
		kgo.KeyStringRecord("huge", "x"+strings.Repeat("é", 400_000)),
		&kgo.Record{Key: []byte("tombstone")},
	)...)
	b.click("Records")
	b.sees(markup, `red\x1b[31m\r\n\u{202e}desrever`, "89 50 4e 47 ff 00 01", "xééé", "800 kB", "null")
	b.looked("records")
	b.click("63")
	b.sees("the first 65.5 kB of 800 kB")
	b.click("Hex")
	b.sees("000000  78 c3 a9")
	b.looked("record-hex")
	b.click("Close")
	b.click("Older")
	b.sees("order-100", "order-1\t")

	b.fill("start", "offset")
	b.fill("offset", "58")
	b.click("Load")
	b.until("document.querySelectorAll('tbody tr').length === 7 && location.hash.endsWith('?from=58')")
	b.fill("start", "time")
	b.fill("time", "2100-01-01T00:00")
	b.click("Load")
	b.sees("none from there on")
	b.looked("records-by-time")
	b.open("#/topics/orders?from=2001-01-01T00:00:00Z&partition=1", "order-1")

	b.open("#/topics/orders", "tombstone")
	b.click("Live")
	b.sees("New records appear", "tombstone")
	s.produce(b.t, "orders", &kgo.Record{Partition: 2, Value: []byte("just now")})
	b.until("document.querySelector('tbody tr').innerText.includes('just now')")
	b.looked("live")

	b.click("Partitions")
	b.sees("Offsets held\n67")
	b.looked("partitions")
}

func cancelDelay(b *tab) {
	b.click("Delayed")
	b.sees("No record waits")
	for i, key := range []string{"reminder", markup} {
		b.click("Send record")
		b.fill("key", key)
		b.fill("value", "still unpaid")
		b.fill("partition", "0")
		b.fill("delay", "2d")
		b.click("Send")
		b.sees(fmt.Sprint("pending as 0:", i), key)
	}
	b.looked("pending")
	b.click("View 0:1")
	b.sees("still unpaid", "x-delay")
	b.click("Close")
	b.click("Cancel 0:0")
	b.looked("cancel")
	b.click("Cancel record")
	b.sees("Pending\n1", "Cancelled\n1")
	b.until("!document.body.innerText.includes('reminder')")
	b.click("Delays")
	b.sees("Next due", "orders")
	b.looked("delays")
}

func seeGroupsAndQueues(b *tab, s site) {
	s.commit(b.t, "billing", "orders", 1<<53+1)
	s.commit(b.t, "not UTF-8 \xff", "orders", 60)
	s.commit(b.t, markup, "orders", 20)
	member := brokertest.Client(b.t, s.Addrs(), brokertest.As(access.Admin), kgo.ClientID(markup), kgo.ConsumerGroup(markup), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	check(b.t, member.PollRecords(b.ctx, 1).Err())
	b.open("#/groups", "billing", markup, "Stable")
	b.looked("groups")
	b.click(markup)
	b.sees("Lag\n47", "Coordinator")
	b.looked("group")
	b.open("#/groups/billing", "9,007,199,254,740,993")
	b.until("!!document.querySelector('a[href$=\"from=9007199254740993\"]')")
	b.open("#/groups", "billing")
	b.click("binary6e 6f 74 20 55 54 46 2d 38 20 ff")
	b.sees("Committed", "60")

	s.createTopic(b.t, "jobs", 1)
	s.produce(b.t, "jobs", kgo.KeyStringRecord("mail-1", markup), kgo.KeyStringRecord("mail-2", `{"to":"nobody"}`))
	s.rejectAll(b.t, "mailers "+markup, "jobs", 2)
	b.open("#/queues", "mailers "+markup)
	b.looked("queues")
	b.click("mailers " + markup)
	b.sees("Dead\n2", "jobs")
	b.looked("queue")
	b.click("Settings")
	b.sees("queue.dead.letter.topic")
	b.click("Dead letters")
	b.sees("rejected", "mail-2")
	b.looked("dead-letters")
	b.click("jobs 0:1")
	b.sees("Record 0:1", `"to": "nobody"`)
	b.open("#/topics?internal=1", "__consumer_offsets", "jobs")
	b.looked("topics")
}

func seeOverview(b *tab, s site) {
	b.click("Overview")
	b.sees("3 of 3", s.Addrs()[2], "Leader\t", "Voter")
	wait.For(b.t, "the charts to show traffic", func() bool {
		s.produce(b.t, "orders", kgo.StringRecord("traffic"))
		drawn, _ := eval[bool](b, `[...document.querySelectorAll('.legend')].every((e) => /[1-9]/.test(e.querySelector('b').textContent))`)
		return drawn
	})
	b.looked("overview")
	b.click("Theme: system")
	b.click("Theme: light")
	b.until("getComputedStyle(document.documentElement).colorScheme === 'dark'")
	b.expectRefusals("502 /api/") // of a request that the stop cuts off
	check(b.t, s.StopNode(3))
	b.sees("2 of 3", "Down")
	b.looked("overview-dark")
	b.open("#/topics/orders/partitions", "out of sync")
	b.looked("partitions-dark")
}

func beDenied(b *tab, s site) {
	brokertest.AddUser(b.t, s.Addrs()[:2], "guest")
	b.expectRefusals("403 /api/topic?", "403 /api/held", "403 /api/traffic", "401 /api/")
	b.click("Log out")
	b.sees("Log in as a user")
	b.logInAs("guest", brokertest.Password)
	b.sees("Not allowed")
	b.open("#/", "The charts need the right to describe the cluster", "2 of 3")
	b.looked("denied")
	brokertest.SetPassword(b.t, s.client, "guest", "another password")
	b.click("Topics")
	b.sees("Your session has ended")
}

func seeOutage(b *tab, s site) {
	b.logInAs(access.Admin, brokertest.Password)
	b.sees("Logged in as admin")
	check(b.t, s.StopNode(3))
	check(b.t, s.StopNode(2))
	b.open("#/", "1 of 3", "Feature level", "The charts are incomplete")
	b.looked("outage")
	for _, list := range []string{"groups", "queues"} {
		b.open("#/"+list, "The answer is incomplete", "Nothing could be listed")
		b.looked(list + "-incomplete")
	}
}

// checkArithmetic gives the charts counters whose rates and quantiles are known.
func checkArithmetic(b *tab) {
	got, err := eval[[]float64](b, `import('./assets/traffic.js').then(({ step }) => {
		const broker = (id, started, uptime, n, produce) => ({ id, started, uptime, recordsIn: n, recordsOut: 0, bytesIn: 0, bytesOut: 0, produce, sync: [0, 0, 0] });
		const p = step(
			{ brokers: [broker(1, 1, 10, '9007199254740993', [7, 0, 0]), broker(2, 1, 10, 0, [0, 0, 0]), broker(3, 1, 1, 900, [9, 9, 9])] },
			{ bounds: [1, 3], brokers: [broker(1, 1, 12, '9007199254741003', [32, 0, 0]), broker(2, 1, 11, 20, [0, 50, 25]), broker(3, 2, 2, 1, [0, 0, 0])] });
		return [p.recordsIn, p.produce50, p.produce99, p.sync50 ?? -1];
	})`)
	if want := []float64{25, 2, 3, -1}; !slices.Equal(got, want) {
		b.t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func useOpenCluster(b *tab, cluster *broker.Cluster) {
	b.sees("1 of 1")
	b.until("!document.getElementById('logout')")
	for view, text := range map[string]string{"groups": "No consumer groups", "queues": "No queues", "delays": "No delayed records", "nowhere": "no such page"} {
		b.open("#/"+view, text)
	}
	b.expectRefusals("404 /api/")
	b.open("#/topics/absent", "Not found", "it does not exist")
	b.looked("not-found")

	var names []string
	for i := range 120 {
		names = append(names, fmt.Sprint("many-", 1000+i))
	}
	made, err := kadm.NewClient(brokertest.Client(b.t, cluster.Addrs())).CreateTopics(b.ctx, 1, 1, nil, names...)
	check(b.t, cmp.Or(err, made.Error()))
	b.open("#/topics", "1–100 of 120")
	b.click("Next")
	b.sees("101–120 of 120", "many-1119")
	b.click("Topic")
	b.click("Topic")
	b.until("document.querySelector('tbody a').textContent === 'many-1119'")
	b.do(chromedp.KeyEvent("/" + kb.Backspace + "Y-100")) // chromedp types the slash even so
	b.until("document.querySelectorAll('tbody tr').length === 10 && location.hash === '#/topics?q=Y-100'")

	b.expectRefusals("503 /api/")
	b.open("#/", "1 of 1")
	check(b.t, cluster.StopNode(1))
	b.sees("Out of date", "1 of 1")
	b.looked("out-of-date")
}
