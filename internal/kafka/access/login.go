package access

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/xdg-go/scram"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	// Plain is the mechanism that sends the password itself.
	Plain = "PLAIN"

	// failureDelay is how long a wrong guess keeps its turnstile shut.
	failureDelay = 250 * time.Millisecond
)

// Errors of a login never quote the client: it may have put its password anywhere.
var (
	// ErrWrongPassword has been logged by the gate.
	ErrWrongPassword = kafkaerr.New(kerr.SaslAuthenticationFailed, "the user name or the password is wrong")
	errMalformed     = kafkaerr.New(kerr.SaslAuthenticationFailed, "the login message is malformed, or asks for channel binding or another identity")
)

// Login is one SASL exchange.
type Login struct {
	gate      *Gate
	host      string
	mechanism string

	refusal error // of a token, until the client has acknowledged it

	// For SCRAM only.
	conversation *scram.ServerConversation
	claimed      *Rights // once the client has given a name
	opening      opening
}

// Begin starts a login.
func (g *Gate) Begin(mechanism string, from Origin) (*Login, error) {
	if offered := g.Offered(from); !slices.Contains(offered, mechanism) {
		return nil, kafkaerr.New(kerr.UnsupportedSaslMechanism, "the client's SASL mechanism is none of the listener's, %v (PLAIN needs TLS, and OAUTHBEARER an issuer and TLS)", offered)
	}
	l := &Login{gate: g, host: from.Host, mechanism: mechanism}
	for _, m := range Mechanisms {
		if mechanism == m.String() {
			server, err := m.hash().NewServer(func(user string) (scram.StoredCredentials, error) { return l.lookUp(m, user), nil })
			if err != nil {
				return nil, err
			}
			l.conversation = server.NewConversation()
		}
	}
	return l, nil
}

func (l *Login) lookUp(m Mechanism, user string) scram.StoredCredentials {
	p := l.gate.policy()
	l.claimed = l.gate.claim(p, Identify(user, l.host))
	c := l.gate.credential(p, m, user)
	l.opening = opening{mechanism: m, credential: c}
	return scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: string(c.Salt), Iters: c.Iterations}, StoredKey: c.StoredKey, ServerKey: c.ServerKey}
}

// Step answers the client's next message. The login is over once it returns
// rights or an error.
func (l *Login) Step(ctx context.Context, message []byte) (answer []byte, rights *Rights, err error) {
	switch l.mechanism {
	case OAuthBearer:
		return l.bearer(ctx, string(message))
	case Plain:
		rights, err = l.plain(ctx, string(message))
		return nil, rights, err
	}
	var text string
	if l.claimed == nil {
		text, err = l.conversation.Step(string(message))
		if as := l.conversation.AuthzID(); err != nil || as != "" && as != l.claimed.User {
			return nil, nil, errMalformed
		}
		l.opening.clientFirst, l.opening.serverFirst = string(message), text
		return []byte(text), nil, nil
	}
	err = l.gate.try(ctx, l.claimed, func() (right bool) {
		if text, _ = l.conversation.Step(string(message)); l.conversation.Valid() {
			return true
		}
		text, right = l.opening.finishRepeatedNonce(string(message))
		return right
	})
	if err != nil {
		return nil, nil, err
	}
	return []byte(text), l.claimed, nil
}

// plain reads the message of RFC 4616.
func (l *Login) plain(ctx context.Context, message string) (*Rights, error) {
	parts := strings.Split(message, "\x00")
	if len(parts) != 3 || parts[0] != "" && parts[0] != parts[1] {
		return nil, errMalformed
	}
	return l.gate.checkPassword(ctx, Identify(parts[1], l.host), parts[2])
}

func (g *Gate) checkPassword(ctx context.Context, who Identity, password string) (*Rights, error) {
	p := g.policy()
	claimed, m := g.claim(p, who), SHA512
	if _, ok := claimed.passwords[m]; !ok && claimed.passwords != nil {
		m = SHA256
	}
	err := g.try(ctx, claimed, func() bool {
		leave := g.hashingFrom.enter(ctx, who.Addr)
		if leave == nil {
			return false
		}
		defer leave()
		if g.hashing.Acquire(ctx, 1) != nil {
			return false
		}
		defer g.hashing.Release(1)
		return g.credential(p, m, who.User).fits(m, password)
	})
	if err != nil {
		return nil, err
	}
	return claimed, nil
}

// claim returns the rights that a login is after.
func (g *Gate) claim(p *Policy, who Identity) *Rights {
	return &Rights{Identity: who, gate: g, passwords: p.Users[who.User]}
}

// credential gives a user that has none a decoy, which no password fits. Like a
// real one, it has the same salt on every broker and at every try.
func (g *Gate) credential(p *Policy, m Mechanism, user string) Credential {
	usual := p.indexed().usual[m]
	salt, err := hkdf.Expand(sha256.New, p.Secret, "decoy for "+m.String()+user, usual.saltBytes)
	if err != nil { // FIPS mode, before there is a secret or any user to hide
		salt = randomBytes(usual.saltBytes)
	}
	decoy := m.credential(usual.iterations, salt, randomBytes(32)) // made in any case, to take the same time
	passwords := p.Users[user]
	if user == Admin {
		passwords = g.admin
	}
	if c, ok := passwords[m]; ok {
		return c
	}
	return decoy
}

// try lets one guess at a time be made at a user's password from an address. A
// wrong one holds up the next, so neither hanging up early nor opening more
// connections makes guessing faster. It takes equally long whoever the user is.
func (g *Gate) try(ctx context.Context, claimed *Rights, guess func() bool) error {
	leave := g.guessing.enter(ctx, maphash.Comparable(g.seed, claimed.Identity))
	if leave == nil {
		return ErrWrongPassword
	}
	reopens := time.Now().Add(failureDelay)
	if guess() && !claimed.Lapsed() {
		leave()
		return nil
	}
	reopened := make(chan struct{})
	time.AfterFunc(time.Until(reopens), func() { leave(); close(reopened) })
	if g.denials.Allow() {
		user := "(unknown)" // what it gave may be a password
		if claimed.passwords != nil || claimed.User == Admin {
			user = claimed.User
		}
		g.logger.Warn("refused a login", "user", user, "client", claimed.Addr)
	}
	select {
	case <-reopened:
	case <-ctx.Done():
	}
	return ErrWrongPassword
}
