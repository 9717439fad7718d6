package oauth

import (
	"context"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/raftwood/raftwood/internal/base/certs"
)

const (
	maxDocumentBytes = 1 << 20
	maxKeys          = 100
	minRSABits       = 2048
)

// provider reads what an OpenID Connect provider publishes.
type provider struct {
	issuer  string
	keysURL string // empty to discover it
	client  *http.Client
}

// fetchKeys returns the public keys that are fit to check a signature.
func (p provider) fetchKeys(ctx context.Context) (keys []jose.JSONWebKey, err error) {
	if p.keysURL == "" {
		if p.keysURL, err = p.discover(ctx); err != nil {
			return nil, fmt.Errorf("discovery: %w", err)
		}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.keysURL, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Cache-Control", "no-cache")
	resp, err := p.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", p.keysURL, resp.Status)
	}
	var set struct{ Keys []json.RawMessage }
	if err := json.NewDecoder(resp.Body).Decode(&set); err != nil {
		return nil, fmt.Errorf("%s: %w", p.keysURL, err)
	}
	if set.Keys == nil || len(set.Keys) > maxKeys {
		return nil, fmt.Errorf("%s is not a set of up to %d keys", p.keysURL, maxKeys)
	}
	for _, text := range set.Keys {
		var k jose.JSONWebKey
		if k.UnmarshalJSON(text) != nil || !k.IsPublic() || k.Use != "" && k.Use != "sig" {
			continue // RFC 7517 has a reader skip what it does not understand
		}
		if public, ok := k.Key.(*rsa.PublicKey); !ok || public.N.BitLen() >= minRSABits {
			keys = append(keys, k)
		}
	}
	return keys, nil
}

func (p provider) discover(ctx context.Context) (keysURL string, err error) {
	found, err := oidc.NewProvider(oidc.ClientContext(ctx, p.client), p.issuer)
	if err != nil {
		return "", err
	}
	var document struct {
		KeysURL string `json:"jwks_uri"`
	}
	err = found.Claims(&document)
	return document.KeysURL, err
}

// guarded holds every request, redirects included, to checkURL, and limits its answer.
type guarded struct{ http.RoundTripper }

func (g guarded) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := checkURL(req.URL.String()); err != nil {
		return nil, err
	}
	resp, err := g.RoundTripper.RoundTrip(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxDocumentBytes)
	}
	return resp, err
}

// checkURL refuses an address at which the network could swap the keys.
func checkURL(address string) error {
	u, err := url.Parse(address)
	switch {
	case err == nil && u.User != nil:
		return fmt.Errorf("%s has a user in it, but keys are public", u.Redacted())
	case err != nil || u.Host == "" || u.Scheme != "https" && (u.Scheme != "http" || !certs.Loopback(u.Hostname())):
		return fmt.Errorf("%.200q is not an https URL, nor an http URL on loopback", address)
	}
	return nil
}
