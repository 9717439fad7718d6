package oauth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/oauthtest"
)

const issuer = "https://provider.test"

var silent = slog.New(slog.DiscardHandler)

// inMemory stands in for the network.
type inMemory struct{ http.Handler }

func (m inMemory) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	m.ServeHTTP(w, req)
	return w.Result(), req.Context().Err()
}

func verifierOf(t *testing.T, h http.Handler, userClaim string) *Verifier {
	v := start(Config{Issuer: issuer, Audiences: []string{"kafka", oauthtest.Audience}, UserClaim: userClaim}, inMemory{h}, silent)
	t.Cleanup(func() { v.Close() })
	return v
}

// expect wants a token to be alice's, or else to be refused with some words.
func expect(t *testing.T, v *Verifier, token, refusal string) access.Token {
	t.Helper()
	got, err := v.Verify(t.Context(), token)
	if refusal == "" && (err != nil || got.User != "alice") || refusal != "" && (err == nil || !strings.Contains(err.Error(), refusal)) {
		t.Errorf("got user %q and error %v, want the refusal %q", got.User, err, refusal)
	}
	return got
}

func TestClaims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, now := oauthtest.New(issuer), time.Now().Unix()
		v := verifierOf(t, p, "")
		for _, c := range []struct {
			claim   string
			value   any
			refusal string
		}{
			{"aud", []string{"other", "kafka"}, ""}, {"aud", "other", "audience"}, {"aud", nil, "audience"},
			{"iss", issuer + "/", "different provider"}, {"iss", nil, "different provider"},
			{"exp", now + 1, ""}, {"exp", now, "expired at"}, {"exp", nil, "no expiry"},
			{"nbf", now + 60, ""}, {"nbf", now + 61, "not valid yet"}, {"nbf", fmt.Sprint(now + 61), "not valid yet"},
			{"sub", nil, "names the user"}, {"sub", "", "names the user"}, {"sub", 7, "claims"},
		} {
			expect(t, v, p.Token("alice", oauthtest.Claims{c.claim: c.value}), c.refusal)
		}
		v = verifierOf(t, p, "email")
		expect(t, v, p.Token("bob", oauthtest.Claims{"email": "alice", "email_verified": true}), "")
		expect(t, v, p.Token("bob", oauthtest.Claims{"email": "alice", "email_verified": false}), "not verified")
		expect(t, v, p.Token("bob", oauthtest.Claims{"email": []string{"alice"}}), "names the user")
		expect(t, v, p.Token("alice", nil), "names the user")
	})
}

func TestSignatures(t *testing.T) {
	strong, _ := rsa.GenerateKey(rand.Reader, 2048)
	weak, _ := rsa.GenerateKey(rand.Reader, 1024)
	_, edwards, _ := ed25519.GenerateKey(nil)
	synctest.Test(t, func(t *testing.T) {
		p := oauthtest.New(issuer)
		v := verifierOf(t, p, "")
		for _, c := range []struct {
			key     jose.JSONWebKey
			refusal string
		}{
			{jose.JSONWebKey{Key: strong, Algorithm: "RS256", KeyID: "a"}, ""},
			{jose.JSONWebKey{Key: edwards, Algorithm: "EdDSA"}, ""},
			{jose.JSONWebKey{Key: strong, Algorithm: "PS256", KeyID: "b", Use: "enc"}, "any key"},
			{jose.JSONWebKey{Key: weak, Algorithm: "RS256", KeyID: "c"}, "any key"},
			{jose.JSONWebKey{Key: make([]byte, 32), Algorithm: "HS256", KeyID: "d"}, "not a JWT"},
		} {
			p.Publish(c.key)
			expect(t, v, p.Token("alice", nil), c.refusal)
		}
		p.Rotate()
		alice, bob := strings.Split(p.Token("alice", nil), "."), strings.Split(p.Token("bob", nil), ".")
		expect(t, v, alice[0]+"."+alice[1]+"."+bob[2], "any key")
		expect(t, v, base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`))+"."+alice[1]+".", "not a JWT")
		expect(t, v, "opaque", "not a JWT")
	})
}

func TestRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := oauthtest.New(issuer)
		v, old := verifierOf(t, p, ""), p.Token("alice", nil)
		oldSession := expect(t, v, old, "")
		for range 2 * fetchBurst { // the later ones have to wait for a fetch
			p.Rotate()
			expect(t, v, p.Token("alice", nil), "")
		}
		expect(t, v, old, "")
		newSession := expect(t, v, p.Token("alice", nil), "")

		p.Withdraw()
		time.Sleep(refreshEvery)
		synctest.Wait()
		if !oldSession.Withdrawn.Load() || newSession.Withdrawn.Load() {
			t.Error("the session of the withdrawn key must end, and no other")
		}
		expect(t, v, old, "any key")
	})
}

func TestUnknownKeysDoNotHammerTheProvider(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, forged := oauthtest.New(issuer), oauthtest.New(issuer).Token("alice", nil)
		v, end := verifierOf(t, p, ""), time.Now().Add(time.Minute)
		var clients sync.WaitGroup
		for range 10 {
			clients.Go(func() {
				for i := 0; i < 100 && time.Now().Before(end); i++ {
					expect(t, v, forged, "any key")
				}
			})
		}
		clients.Wait()
		if got, most := p.Fetches.Load(), int32(fetchBurst+time.Minute/fetchGap); got > most {
			t.Errorf("%d fetches in a minute, want at most %d", got, most)
		}
	})
}

func TestAProviderThatFails(t *testing.T) {
	for name, failure := range map[string]http.HandlerFunc{
		"down":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"silent":   func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"no keys":  func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") },
		"too long": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `%*s{"keys":[]}`, maxDocumentBytes, "") },
		"downgrade": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Scheme == "https" {
				http.Redirect(w, r, "http://provider.test/keys", http.StatusFound)
			} else {
				fmt.Fprint(w, `{"keys":[]}`)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := oauthtest.New(issuer)
				p.Down.Store(true)
				v := verifierOf(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					switch {
					case !p.Down.Load():
						p.ServeHTTP(w, r)
					case r.URL.Path == "/keys":
						failure(w, r)
					default:
						oauthtest.New(issuer).ServeHTTP(w, r)
					}
				}), "")
				known := p.Token("alice", nil)
				expect(t, v, known, access.ErrNoVerdict.Error())
				p.Down.Store(false)
				time.Sleep(2 * time.Minute)
				p.Down.Store(true)
				time.Sleep(time.Hour)
				began := time.Now()
				if expect(t, v, known, ""); time.Since(began) > 0 {
					t.Error("a known key waited for the provider")
				}
				p.Rotate()
				expect(t, v, p.Token("alice", nil), access.ErrNoVerdict.Error())
			})
		})
	}
}

func TestAPrivateAuthority(t *testing.T) {
	p := oauthtest.New(issuer)
	server := httptest.NewUnstartedServer(p)
	server.Config.ErrorLog = log.New(t.Output(), "", 0)
	server.StartTLS()
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.crt")
	if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	for ca, want := range map[string]error{ca: nil, "": access.ErrNoVerdict} {
		v, err := Start(Config{Issuer: issuer, Audiences: []string{oauthtest.Audience}, KeysURL: server.URL + "/keys", CA: ca}, silent)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := v.Verify(t.Context(), p.Token("alice", nil)); !errors.Is(err, want) {
			t.Errorf("with the CA %q: %v, want %v", ca, err, want)
		}
		v.Close()
	}
}

func TestUnsafeSettingsAreRefused(t *testing.T) {
	some := []string{"a"}
	for want, cfg := range map[string]Config{
		"needs an issuer":     {Audiences: some},
		"needs an audience":   {Issuer: issuer},
		"other services":      {Issuer: issuer, Audiences: []string{"a", ""}},
		"not an https URL":    {Issuer: "http://provider.test", Audiences: some},
		`/keys" is not`:       {Issuer: issuer, Audiences: some, KeysURL: "http://localhost.test/keys"},
		"a:xxxxx@":            {Issuer: "https://a:secret@provider.test", Audiences: some},
		"without /.well-know": {Issuer: issuer + "/.well-known/openid-configuration", Audiences: some},
	} {
		if err := cfg.check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
