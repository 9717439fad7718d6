//go:build browser

package console_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestBrowserActions(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	b := openTab(t, s.url)
	b.do(chromedp.Navigate(s.url + "/#/groups"))
	b.logInAs(access.Admin, brokertest.Password)
	b.sees("Logged in as admin")

	searchRecords(b, s)
	exportRecord(b, s)
	moveOffsets(b, s)
	changeTopic(b)
	sendBack(b, s)
	bindQueue(b)
	seeListings(b, s)
}

func searchRecords(b *tab, s site) {
	s.createTopic(b.t, "orders", 1)
	var records []*kgo.Record
	for i := range 230 {
		records = append(records, kgo.KeyStringRecord(fmt.Sprint("order-", i), `{"state":"paid"}`))
	}
	records[222].Value, records[222].Headers = []byte(markup), []kgo.RecordHeader{{Key: "region", Value: []byte("eu")}}
	s.produce(b.t, "orders", records...)
	b.open("#/topics/orders/search", "No search yet")
	b.fill("header", "region=eu")
	b.click("Search")
	b.sees("Done", "1 found in 230 of 230 offsets", markup)
	b.looked("search")
	b.click("222")
	b.sees("Record 0:222")
	b.click("Close")
	b.do(chromedp.Reload())
	b.sees("1 found in 230", "order-222")
	b.open("#/topics/orders/search?key=order-2&from=2100-01-01", "Nothing was found")

	// The page's second step gets no answer, so that the search is under way when it is cancelled.
	b.until(`(() => {
		const real = fetch;
		let steps = 0;
		fetch = (url, options) => !url.startsWith('api/records') || ++steps !== 2 ? real(url, options) : new Promise((_, fail) => (options.signal.onabort = fail));
		return true })()`)
	b.open("#/topics/orders/search?text=PAID", "Searching…", "50 found in 50 of 230 offsets")
	b.looked("searching")
	b.click("Cancel")
	b.sees("Cancelled", "50 found")
	b.click("Continue")
	b.sees("Paused", "150 found")
	b.click("Continue")
	b.sees("Done", "229 found in 230 of 230 offsets")
}

func exportRecord(b *tab, s site) {
	const key = "\ufeffkey é\t"
	value := strings.Repeat("\x89PNG\r\n\x00\xff", 10_000) // more than the drawer shows
	s.createTopic(b.t, "files", 1)
	s.produce(b.t, "files", kgo.KeyStringRecord(key, value))
	dir := b.t.TempDir()
	_, err := chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir})
	check(b.t, err)
	_, err = chromedp.CallBrowser(b.ctx, browser.SetPermission, browser.SetPermissionParams{Permission: &browser.PermissionDescriptor{Name: "clipboard-read"}, Setting: "granted"})
	check(b.t, err)
	b.open("#/topics/files?record=0:0", "Record 0:0")
	b.click("Copy the value")
	b.sees("Copied 80 kB, as base64")
	b.until("(globalThis.clipboard = navigator.clipboard).readText().then((text) => text === %s)", base64.StdEncoding.EncodeToString([]byte(value)))
	b.looked("record-copied")
	b.until("delete Navigator.prototype.clipboard") // as on a page without TLS, off loopback
	b.click("Copy the key")
	b.until("clipboard.readText().then((text) => text === %s)", key)
	b.click("Download the value")
	wait.For(b.t, "the downloaded file", func() bool {
		saved, _ := os.ReadFile(filepath.Join(dir, "files-0-0.value"))
		return string(saved) == value
	})
	b.click("Close")
}

func moveOffsets(b *tab, s site) {
	_, err := chromedp.Call(b.ctx, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: "America/St_Johns"})
	check(b.t, err)
	b.until("import('./assets/format.js').then(({ zoned }) => %s.map(zoned).join() === %s)",
		[]string{"2026-01-31", "2026-07-01 09:00", "2026-07-01T09:00Z", "90m"}, "2026-01-31T00:00-03:30,2026-07-01T09:00-02:30,2026-07-01T09:00Z,90m")

	s.commit(b.t, "billing", "orders", 200)
	b.open("#/groups/billing", "Lag\n30")
	b.click("Move offsets")
	b.fill("to", "999")
	b.expectRefusals("400 /api/group/plan")
	b.click("Preview")
	b.sees("runs from 0 to 230")
	b.looked("seek")
	b.fill("to", "2001-01-31 09:00")
	b.click("Preview")
	b.sees("orders-0", "read again: 200")
	b.looked("seek-preview")
	b.click("Move")
	b.sees("Moved the offsets of 1 partition", "Lag\n230")
}

func changeTopic(b *tab) {
	b.open("#/topics/files/settings", "604800000")
	b.click("Edit retention.ms")
	b.fill("value", "7200000")
	b.looked("setting")
	b.click("Save")
	b.sees("deleted for good", "2h")
	b.looked("setting-risk")
	b.until(`(() => { // the end of a double click on Save confirms nothing
		document.querySelector('dialog .danger').dispatchEvent(new MouseEvent('click', { detail: 2, cancelable: true }));
		return !document.querySelector('dialog form').ariaBusy })()`)
	b.click("Change it")
	b.sees("Changed retention.ms", "7200000")
	b.click("Edit retention.ms")
	b.do(chromedp.Click("[name=reset]"))
	b.click("Save")
	b.sees("Reset retention.ms", "604800000")

	b.click("Partitions")
	b.click("Add partitions")
	b.sees("It has 1 partition", "cannot be undone")
	b.fill("partitions", "3")
	b.looked("add-partitions")
	b.click("Add")
	b.sees("Partitions\n3")

	b.click("Settings")
	b.click("Delete topic")
	b.fill("confirmation", "orders")
	b.expectRefusals("400 /api/topic/delete", "404 /api/", "404 /api/held")
	b.click("Delete")
	b.sees("Nothing was deleted")
	b.looked("delete-topic")
	b.fill("confirmation", "files")
	b.click("Delete")
	b.sees("Deleted topic files")
	b.until("location.hash === '#/topics' && [...document.querySelectorAll('tbody a')].map((a) => a.textContent).join() === 'orders'")
}

func sendBack(b *tab, s site) {
	s.createTopic(b.t, "jobs", 1)
	s.produce(b.t, "jobs", kgo.KeyStringRecord("mail-1", markup), kgo.KeyStringRecord("mail-2", "two"), kgo.KeyStringRecord("mail-3", "three"))
	s.rejectAll(b.t, "mailers", "jobs", 3)
	b.open("#/queues/mailers/redrive", "Outstanding\n3", "mail-3", "rejected: no")
	b.click("Send back 0:1")
	b.looked("redrive-one")
	b.click("Send back")
	b.sees("Sent 1 letter back", "Outstanding\n2", "Waiting\n1")
	b.do(chromedp.Click("[name=all]"))
	b.sees("Sent back")
	b.looked("redrive")
	b.do(chromedp.Click("[name=all]"))
	b.click("Send all back")
	b.click("Send back")
	b.sees("Sent 2 letters back", "No outstanding letters", "Waiting\n3")
	b.do(chromedp.Click("[name=all]"))
	b.click("0:2")
	b.sees("Record 0:2", "x-dead-error")
	b.click("Close")
}

func bindQueue(b *tab) {
	b.open("#/queues/mailers/bindings", "No bindings")
	b.click("Settings")
	b.click("Edit queue.bindings")
	b.fill("value", "topic:orders order.*.eu, topic:audit match:any region=eu tier=<b>")
	b.click("Save")
	b.sees("pass over")
	b.click("Change it")
	b.sees("Changed queue.bindings", "operator")
	b.looked("queue-settings")
	b.click("Bindings")
	b.sees("order.*.eu", "region=eu or tier=<b>")
	b.looked("bindings")
}

func seeListings(b *tab, s site) {
	s.schedule(b.t, producer.Schedule{Name: "nightly", Cron: "30 2 * * *", Zone: "Europe/Berlin", Message: producer.Message{Topic: "jobs", Key: []byte(markup)}},
		producer.Schedule{Name: markup, Every: 5405 * time.Second, Message: producer.Message{Topic: "jobs"}})
	b.click("Schedules")
	b.sees("30 2 * * * Europe/Berlin", "every 1h 30m 5s", markup)
	b.looked("schedules")

	payer := s.transact(b.t, "payer "+markup, "orders", "x")
	b.click("Transactions")
	b.sees("payer "+markup, "Ongoing", "orders 0")
	b.looked("transactions")
	check(b.t, payer.EndTransaction(b.ctx, kgo.TryAbort))

	brokertest.AddUser(b.t, s.Addrs(), "clerk", brokertest.Allow(access.Topic, "ord*", access.Read), brokertest.Allow(access.Group, markup, access.Read))
	b.click("Users")
	b.sees("clerk", "SCRAM-SHA-512", "topic starting with ord", markup)
	b.looked("users")

	cluster := admin.Wrap(s.client)
	check(b.t, cluster.SetQuotas(b.ctx, admin.QuotaEntity{User: "clerk"}, admin.Rates{admin.ConsumeRate: 5e6, admin.RequestPercent: 50}))
	check(b.t, cluster.SetQuotas(b.ctx, admin.QuotaEntity{User: admin.DefaultEntity, ClientID: markup}, admin.Rates{admin.ProduceRate: 1000}))
	b.click("Quotas")
	b.sees("5 MB/s", "50%", "each by default", markup)
	b.looked("quotas")
}
