// Package oauth checks bearer tokens against the keys of an OpenID Connect
// provider. It knows nothing of the protocol that carried them.
package oauth

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/raftwood/raftwood/internal/base/certs"
	"github.com/raftwood/raftwood/internal/kafka/access"
)

// clockSkew is how far the provider's clock may be ahead, for a token's not-before time.
const clockSkew = time.Minute

// algorithms leaves out "none", and HMAC, whose key would be the provider's public one.
var algorithms = []string{oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA}

// Config is broker.OAuth, which describes its fields.
type Config struct {
	Issuer    string
	Audiences []string
	UserClaim string
	KeysURL   string
	CA        string
}

// Set reports whether any field is.
func (cfg Config) Set() bool {
	return cfg.Issuer+cfg.UserClaim+cfg.KeysURL+cfg.CA != "" || len(cfg.Audiences) > 0
}

func (cfg Config) check() error {
	switch {
	case cfg.Issuer == "":
		return errors.New("OAuth needs an issuer")
	case len(cfg.Audiences) == 0 || slices.Contains(cfg.Audiences, ""):
		return errors.New("OAuth needs an audience, or tokens that were issued for other services would log in here")
	case strings.HasSuffix(cfg.Issuer, "/.well-known/openid-configuration"):
		return errors.New("the OAuth issuer is the iss claim of tokens, without /.well-known/openid-configuration")
	}
	for _, address := range []string{cfg.Issuer, cmp.Or(cfg.KeysURL, cfg.Issuer)} {
		if err := checkURL(address); err != nil {
			return fmt.Errorf("OAuth: %w", err)
		}
	}
	return nil
}

// Verifier checks tokens. It is safe for concurrent use.
type Verifier struct {
	cfg  Config
	keys *keyring
}

// Start does not wait for the provider. The Verifier must be closed.
func Start(cfg Config, logger *slog.Logger) (*Verifier, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if cfg.CA != "" {
		authorities, err := certs.ReadAuthorities(cfg.CA)
		if err != nil {
			return nil, fmt.Errorf("the OAuth provider's CA: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: authorities}
	}
	return start(cfg, transport, logger), nil
}

func start(cfg Config, transport http.RoundTripper, logger *slog.Logger) *Verifier {
	cfg.UserClaim = cmp.Or(cfg.UserClaim, "sub")
	p := provider{issuer: cfg.Issuer, keysURL: cfg.KeysURL, client: &http.Client{Transport: guarded{transport}}}
	return &Verifier{cfg, startKeyring(p.fetchKeys, logger.With("issuer", cfg.Issuer))}
}

// Close stops the fetching of keys.
func (v *Verifier) Close() error {
	v.keys.close()
	return nil
}

// Verify is access.Config.Verify. Its errors quote only what the provider has signed.
func (v *Verifier) Verify(ctx context.Context, raw string) (access.Token, error) {
	// The library's errors may quote an unsigned token, which may be any secret.
	signature := &signatureCheck{keys: v.keys, err: errors.New("the token is not a JWT signed with RSA, ECDSA or Ed25519")}
	options := &oidc.Config{SupportedSigningAlgs: algorithms, SkipClientIDCheck: true, SkipExpiryCheck: true}
	token, err := oidc.NewVerifier(v.cfg.Issuer, signature, options).Verify(ctx, raw)
	if signature.err != nil {
		return access.Token{}, signature.err
	}
	var claims map[string]any
	if err == nil {
		err = token.Claims(&claims)
	}
	if err == nil {
		err = v.checkClaims(token, claims)
	}
	if err != nil {
		return access.Token{}, err
	}
	user, _ := claims[v.cfg.UserClaim].(string)
	if user == "" {
		return access.Token{}, fmt.Errorf("the token has no text in the claim %q, which names the user", v.cfg.UserClaim)
	}
	return access.Token{User: user, Expiry: token.Expiry, Withdrawn: &signature.signer.withdrawn}, nil
}

// checkClaims does what the library would do for only one audience, and with five minutes of skew.
func (v *Verifier) checkClaims(token *oidc.IDToken, claims map[string]any) error {
	now := time.Now()
	notBefore, isNumber := claims["nbf"].(float64)
	verified := claims["email_verified"]
	switch {
	case !slices.ContainsFunc(token.Audience, func(a string) bool { return slices.Contains(v.cfg.Audiences, a) }):
		return fmt.Errorf("the token is for the audience %q, not %q", token.Audience, v.cfg.Audiences)
	case token.Expiry.IsZero():
		return errors.New("the token has no expiry")
	case !now.Before(token.Expiry):
		return fmt.Errorf("the token expired at %s", token.Expiry.UTC().Format(time.RFC3339))
	case claims["nbf"] != nil && !isNumber, notBefore > float64(now.Add(clockSkew).Unix()):
		return errors.New("the token is not valid yet")
	case v.cfg.UserClaim == "email" && verified != nil && verified != true && verified != "true":
		return errors.New("the provider has not verified the token's email address")
	}
	return nil
}

// signatureCheck is the oidc.KeySet for one token, and keeps the outcome.
type signatureCheck struct {
	keys   *keyring
	signer *key
	err    error
}

func (s *signatureCheck) VerifySignature(ctx context.Context, raw string) (payload []byte, _ error) {
	payload, s.signer, s.err = s.keys.verify(ctx, raw)
	return payload, s.err
}
