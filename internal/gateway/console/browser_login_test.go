//go:build browser

package console_test

import (
	"log/slog"
	"net/http/httptest"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/gateway/console"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestBrowserLogins(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password})
	// The test serves the console itself, so that it can reach the sessions' timers.
	c := console.New(console.Config{
		Brokers: cluster.Addrs(), Login: true, Logger: slog.New(slog.DiscardHandler),
		Vouch: func(string, string) (string, error) { return "", nil },
	})
	server := httptest.NewServer(c)
	t.Cleanup(c.Close)
	t.Cleanup(server.Close)
	s := siteOf(t, cluster, brokertest.As(access.Admin))
	s.url = server.URL
	s.createTopic(t, "secret", 1)
	s.produce(t, "secret", kgo.StringRecord("classified"))
	brokertest.AddUser(t, s.Addrs(), "guest")

	browser := openTab(t, s.url)
	start := func(t *testing.T) *tab {
		b := browser.beside(t)
		// Ending a session also cuts its requests off.
		b.expectRefusals("401 /api/", "403 /api/", "502 /api/")
		b.do(chromedp.Navigate(s.url + "/#/topics/secret"))
		b.logInAs(access.Admin, brokertest.Password)
		b.sees("classified")
		t.Cleanup(c.ExpireSessions)
		return b
	}
	t.Run("other tabs follow", func(t *testing.T) { testTabsFollow(start(t)) })
	t.Run("a draft outlasts an expiry", func(t *testing.T) { testDraftOutlastsExpiry(start(t), c) })
}

func testTabsFollow(b *tab) {
	other := b.beside(b.t)
	other.expectRefusals("401 /api/", "403 /api/", "502 /api/")
	other.do(chromedp.Navigate(b.url + "/#/topics/secret?record=0:0"))
	other.sees("Logged in as admin", "Record 0:0", "classified")
	b.click("Log out")
	other.sees("Log in as a user")
	other.lacks("classified", "admin")
	b.sees("Log in as a user")
	b.logInAs("guest", brokertest.Password)
	other.sees("Logged in as guest", "Not allowed")
	other.lacks("classified", "Send record")
}

func testDraftOutlastsExpiry(b *tab, c *console.Console) {
	expireOver := func(draft string) {
		b.click("Send record")
		b.fill("value", draft)
		c.ExpireSessions()
	}
	expireOver("half a thought")
	b.sees("Your session has ended")
	b.until("!document.body.textContent.includes('classified') && !document.querySelector('dialog')")
	b.looked("expired")
	b.logInAs(access.Admin, brokertest.Password)
	b.until("document.querySelector('dialog:modal [name=value]').value === 'half a thought'")
	b.click("Send")
	b.sees("Sent to partition 0, at offset 1", "half a thought", "classified")

	expireOver("for admin's eyes")
	b.sees("Your session has ended")
	b.logInAs("guest", brokertest.Password)
	b.sees("Logged in as guest", "Not allowed")
	b.until("!document.body.textContent.includes('classified') && !document.querySelector('dialog')")
}
