package access

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// byName takes a token for its user's name.
func byName(_ context.Context, token string) (Token, error) {
	return Token{User: token, Expiry: time.Now().Add(time.Hour)}, nil
}

func TestBearerMessages(t *testing.T) {
	g := NewGate(Config{Required: true, Verify: byName})
	logIn := func(message string) (*Rights, error) {
		l, err := g.Begin(OAuthBearer, Origin{Encrypted: true})
		if err != nil {
			t.Fatal(err)
		}
		answer, rights, err := l.Step(t.Context(), []byte(strings.ReplaceAll(message, "|", "\x01")))
		if len(answer) > 0 { // after a refusal, not even a good token counts
			_, rights, err = l.Step(t.Context(), []byte("n,,\x01auth=Bearer a\x01\x01"))
		}
		return rights, err
	}
	for _, message := range []string{"n,,|auth=Bearer a,b||", "n,a=a=2Cb,|host=h|auth=bearer  a,b\r\n|cluster=c||"} {
		if rights, err := logIn(message); err != nil || rights.User != "a,b" {
			t.Errorf("%q: %v", message, err)
		}
	}
	for message, want := range map[string]string{
		"":                            "malformed",
		"n,,|auth=Basic a||":          "malformed",
		"p=x,,|auth=Bearer a||":       "malformed",
		"n,a=b,|auth=Bearer a||":      "another identity",
		"n,,|auth=Bearer admin||":     "built-in",
		"n,,|auth=Bearer ANONYMOUS||": "built-in",
		"n,,|auth=Bearer ||":          "token's user",
		"n,,|auth=Bearer *||":         "token's user",
		"n,,|auth=Bearer " + strings.Repeat("a", maxTokenBytes+1) + "||": "over the limit",
	} {
		if rights, err := logIn(message); rights != nil || !errors.Is(err, kerr.SaslAuthenticationFailed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50q: %v, want %q", message, err, want)
		}
	}
}

func TestTokensStayOffAnOpenNetwork(t *testing.T) {
	for _, c := range []struct {
		cfg  Config
		from Origin
		want bool
	}{
		{Config{}, Origin{Host: "127.0.0.1", Encrypted: true}, false},
		{Config{Verify: byName}, Origin{Host: "192.0.2.1"}, false},
		{Config{Verify: byName}, Origin{Host: "192.0.2.1", Encrypted: true}, true},
		{Config{Verify: byName}, Origin{Host: "::1"}, true},
		{Config{Verify: byName}, Origin{Host: "192.0.2.1", Insecure: true}, true},
	} {
		g := NewGate(c.cfg)
		_, err := g.Begin(OAuthBearer, c.from)
		if (err == nil) != c.want || slices.Contains(g.Offered(c.from), OAuthBearer) != c.want {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestLifetimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct{ most, token, want time.Duration }{
			{0, 0, 0}, {time.Minute, 0, time.Minute}, {0, time.Hour, time.Hour}, {time.Minute, time.Hour, time.Minute},
			{time.Hour, time.Minute, time.Minute}, {0, -time.Second, time.Millisecond}, {0, 1 << 62, longestSession},
		} {
			r := NewGate(Config{MaxSession: c.most}).Rights(Identity{})
			if c.token != 0 {
				r.token.Expiry = time.Now().Add(c.token)
			}
			if got := r.Lifetime(); got != c.want {
				t.Errorf("%+v: got %v", c, got)
			}
		}
	})
}
