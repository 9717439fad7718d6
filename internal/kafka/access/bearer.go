package access

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	// OAuthBearer is the mechanism that sends a token.
	OAuthBearer = "OAUTHBEARER"

	maxTokenBytes = 24 << 10
	// longestSession keeps a lifetime within what clients can count in nanoseconds or in 32 bits.
	longestSession = 7 * 24 * time.Hour
)

// Token is what a valid bearer token proves.
type Token struct {
	User   string
	Expiry time.Time
	// Withdrawn becomes true once the key that signed it is no longer trusted.
	Withdrawn *atomic.Bool
}

// ErrNoVerdict means that a token could not be checked. It may be good, so the
// client should try again.
var ErrNoVerdict = errors.New("the key of its token is not known, and the OAuth provider does not answer")

// CheckToken returns the rights of a token's bearer at an IP address, which last
// for their Lifetime. A refusal is SASL_AUTHENTICATION_FAILED, and never quotes the token.
func (g *Gate) CheckToken(ctx context.Context, raw, host string) (*Rights, error) {
	token, err := g.verifyToken(ctx, raw)
	who := Identify(token.User, host)
	if err == nil {
		return &Rights{Identity: who, gate: g, token: token}, nil
	} else if errors.Is(err, ErrNoVerdict) {
		return nil, err
	}
	cause := fmt.Sprintf("%.500v", err)
	if g.denials.Allow() {
		g.logger.Warn("refused a token", "client", who.Addr, "cause", cause)
	}
	return nil, refusedToken{kafkaerr.New(kerr.SaslAuthenticationFailed, "invalid_token: %s", cause)}
}

// refusedToken counts as a wrong password, which callers know to be logged already.
type refusedToken struct{ error }

func (r refusedToken) Unwrap() []error { return []error{r.error, ErrWrongPassword} }

func (g *Gate) verifyToken(ctx context.Context, raw string) (Token, error) {
	switch {
	case g.verify == nil:
		return Token{}, errors.New("the broker takes no tokens")
	case len(raw) > maxTokenBytes:
		return Token{}, fmt.Errorf("the token has %d bytes, over the limit of %d", len(raw), maxTokenBytes)
	}
	token, err := g.verify(ctx, raw)
	switch {
	case err != nil:
	case token.User == Admin || token.User == Anonymous: // the provider's users may choose their own names
		err = fmt.Errorf("no token can log in as the built-in user %s", token.User)
	case !isUserName(token.User):
		err = fmt.Errorf("the token's user: %s", userNameRule)
	}
	return token, err
}

// Lifetime returns how long a SASL login that ends now lasts, or 0 for ever.
func (r *Rights) Lifetime() time.Duration {
	lifetime := r.gate.maxSession
	if left := time.Until(r.token.Expiry); !r.token.Expiry.IsZero() && (lifetime == 0 || left < lifetime) {
		lifetime = left
	} else if lifetime == 0 {
		return 0
	}
	return min(max(lifetime, time.Millisecond), longestSession)
}

var (
	// bearerMessage is the first message of RFC 7628. Pairs other than auth are ignored.
	bearerMessage = regexp.MustCompile(`^[ny],(?:a=([^,]*))?,\x01(?:[^\x01]+\x01)*?auth=(?i:bearer) +([^\x01]*)\x01(?:[^\x01]+\x01)*\x01$`)
	saslName      = strings.NewReplacer("=2C", ",", "=3D", "=")
)

// bearer refuses a token in two steps, as the RFC says: a challenge with a status,
// and a failure once the client has acknowledged that.
func (l *Login) bearer(ctx context.Context, message string) (answer []byte, rights *Rights, err error) {
	if l.refusal != nil {
		return nil, nil, l.refusal
	}
	parts := bearerMessage.FindStringSubmatch(message)
	if parts == nil {
		return nil, nil, errMalformed
	}
	rights, err = l.gate.CheckToken(ctx, strings.TrimSpace(parts[2]), l.host)
	switch {
	case errors.Is(err, ErrWrongPassword):
		l.refusal = err
		return []byte(`{"status":"invalid_token"}`), nil, nil
	case err == nil && parts[1] != "" && saslName.Replace(parts[1]) != rights.User:
		return nil, nil, errMalformed
	}
	return nil, rights, err
}

// CarriesToken reports whether the login's messages may be as large as a token.
func (l *Login) CarriesToken() bool { return l != nil && l.mechanism == OAuthBearer }
