//go:build browser

package console_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/certstest"
)

func TestBrowserUnderTLS(t *testing.T) {
	t.Parallel()
	files := certstest.New(t)
	for _, c := range []struct {
		name    string
		mutual  bool
		lacking profile // is turned away, with refusal
		refusal string
		enough  profile
	}{
		{"TLS", false, profile{}, "ERR_CERT_AUTHORITY_INVALID", profile{trusts: true}},
		{"mutual TLS", true, profile{trusts: true}, "certificate", profile{trusts: true, user: "visitor"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			url := "https://" + brokertest.StartWith(t, broker.ClusterConfig{
				Size: 1, HTTP: "127.0.0.1:0", AdminPassword: brokertest.Password,
				TLS: broker.TLS{Cert: files.BrokerCert, Key: files.BrokerKey, CA: files.CA, Mutual: c.mutual},
			}).HTTPAddr()
			stranger := c.lacking.open(t, files, url)
			stranger.expectRefusals("403 /")
			if err := chromedp.Do(stranger.ctx, chromedp.Navigate(url+"/")); err == nil {
				stranger.sees(c.refusal)
			} else if !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("a browser without the certificate got %v, want %s", err, c.refusal)
			}

			b := c.enough.open(t, files, url)
			b.do(chromedp.Navigate(url + "/#/topics"))
			b.sees("Log in as a user") // a certificate is no login
			b.logInAs(access.Admin, brokertest.Password)
			b.click("Create topic")
			b.fill("name", "sealed")
			b.click("Create")
			b.click("Send record")
			b.fill("value", "for your eyes only")
			b.click("Send")
			b.sees("at offset 0")
			b.do(chromedp.Reload())
			b.sees("Logged in as admin", "for your eyes only")
			b.click("Log out")
			b.sees("Log in as a user")
		})
	}
}

// A profile is the certificates that a browser has.
type profile struct {
	trusts bool   // the cluster's authority
	user   string // whose certificate it shows, if any
}

// open starts a browser with a home of its own, into which it imports the certificates as a user would.
func (p profile) open(t *testing.T, files certstest.Set, url string) *tab {
	home := t.TempDir()
	store, data := filepath.Join(home, ".pki", "nssdb"), filepath.Join(home, "chromium")
	run := func(program string, args ...string) {
		if out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
			t.Fatalf("%s, of Debian's libnss3-tools or openssl: %v\n%s", program, err, out)
		}
	}
	check(t, os.MkdirAll(store, 0o700))
	run("certutil", "-d", "sql:"+store, "-N", "--empty-password")
	if p.trusts {
		run("certutil", "-d", "sql:"+store, "-A", "-n", "cluster", "-t", "C,,", "-i", files.CA)
	}
	if p.user != "" {
		pair, bundle := strings.TrimSuffix(files.User(t, p.user), ".conf"), filepath.Join(home, "user.p12")
		run("openssl", "pkcs12", "-export", "-in", pair+".crt", "-inkey", pair+".key", "-out", bundle, "-passout", "pass:")
		run("pk12util", "-d", "sql:"+store, "-i", bundle, "-W", "")
	}
	// This stands for the choice of a certificate, which a headless browser cannot ask for.
	preferences, err := json.Marshal(fields{"profile": fields{"content_settings": fields{"exceptions": fields{
		"auto_select_certificate": fields{url + ",*": fields{"setting": fields{"filters": []fields{{}}}}},
	}}}})
	check(t, err)
	check(t, os.MkdirAll(filepath.Join(data, "Default"), 0o700))
	check(t, os.WriteFile(filepath.Join(data, "Default", "Preferences"), preferences, 0o600))
	return openTabWith(t, []chromedp.ExecAllocatorOption{chromedp.Env("HOME=" + home), chromedp.UserDataDir(data)}, url)
}
