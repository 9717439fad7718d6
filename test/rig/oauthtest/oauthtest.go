// Package oauthtest is an OpenID Connect provider for tests.
package oauthtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// Audience is that of a provider's tokens.
const Audience = "raftwood"

// Claims are put over a token's usual ones. Nil removes one.
type Claims = map[string]any

// Provider publishes its keys at /keys. At /token it gives any client a token
// in its own name, which lasts as long as the parameter life says.
type Provider struct {
	Issuer  string
	Down    atomic.Bool
	Fetches atomic.Int32 // of the keys

	mu   sync.Mutex
	keys []jose.JSONWebKey // the last one signs
}

// New returns a provider that is only a handler.
func New(issuer string) *Provider {
	p := &Provider{Issuer: issuer}
	p.Rotate()
	return p
}

// Start serves a provider on loopback until t ends.
func Start(t testing.TB) *Provider {
	server := httptest.NewUnstartedServer(nil)
	p := New("http://" + server.Listener.Addr().String())
	server.Config.Handler = p
	server.Start()
	t.Cleanup(server.Close)
	return p
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Rotate publishes a new key beside the others, and signs with it from now on.
func (p *Provider) Rotate() {
	p.Publish(jose.JSONWebKey{Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: rand.Text(), Algorithm: "ES256"})
}

// Publish is Rotate for a given private key.
func (p *Provider) Publish(key jose.JSONWebKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keys = append(p.keys, key)
}

// Withdraw removes all keys but the newest.
func (p *Provider) Withdraw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keys = p.keys[len(p.keys)-1:]
}

// Token signs a token for a user, which unless changes say otherwise is good for a day.
func (p *Provider) Token(user string, changes Claims) string {
	p.mu.Lock()
	key := p.keys[len(p.keys)-1]
	p.mu.Unlock()
	now := time.Now()
	claims := Claims{"iss": p.Issuer, "aud": Audience, "sub": user, "iat": now.Unix(), "exp": now.Add(24 * time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil))
	return must(must(signer.Sign(must(json.Marshal(claims)))).CompactSerialize())
}

func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var answer any
	switch {
	case p.Down.Load():
		http.Error(w, "down", http.StatusServiceUnavailable)
		return
	case r.URL.Path == "/keys":
		p.Fetches.Add(1)
		answer = p.published()
	case r.URL.Path == "/token":
		user, _, _ := r.BasicAuth()
		life := must(time.ParseDuration(r.FormValue("life")))
		answer = Claims{"access_token": p.Token(user, Claims{"exp": time.Now().Add(life).Unix()}), "token_type": "Bearer", "expires_in": life.Seconds()}
	default:
		answer = Claims{"issuer": p.Issuer, "jwks_uri": p.Issuer + "/keys"}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}

func (p *Provider) published() any {
	p.mu.Lock()
	defer p.mu.Unlock()
	keys := []any{Claims{"kty": "of the future"}}
	for _, key := range p.keys {
		if _, secret := key.Key.([]byte); !secret {
			key = key.Public()
		}
		keys = append(keys, key)
	}
	return Claims{"keys": keys}
}
