package httpapi

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/gateway/behalf"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

const maxProofs = 10_000

// A login is what a caller has proved. It never changes.
type login struct {
	rights  *access.Rights
	secret  string // the password or the token, with which the caller's clients log in
	bearer  bool
	expires time.Time // zero for never
}

// check fails once the login no longer holds.
func (l *login) check() error {
	if l.rights.Lapsed() {
		return refuse(http.StatusUnauthorized, "the user was deleted or had its password changed, or the key of its token was withdrawn")
	} else if !l.expires.IsZero() && time.Now().After(l.expires) {
		return refuse(http.StatusUnauthorized, "the login has expired")
	}
	return nil
}

// admit finds who makes a call.
func (a *API) admit(c *call) error {
	l, err := a.logIn(c)
	if err != nil {
		return err
	}
	key := keyOf(l)
	account, letGo, err := a.accounts.hold(key, func() *account { return a.newAccount(key) })
	if err != nil {
		return err
	}
	c.atEnd(letGo)
	account.offer(l)
	c.caller = &caller{a, l, account}
	return c.awaitQuota(quota.Request)
}

func (a *API) logIn(c *call) (l *login, err error) {
	gate, host := a.cfg.Gate, behalf.Address(c.r)
	if !gate.Required() {
		return &login{rights: gate.Rights(access.Identify("", host))}, nil
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), callTimeout)
	defer cancel()
	authorization := c.r.Header.Get("Authorization")
	if c.query.Has("ticket") {
		if authorization, err = a.redeem(ctx, c.query.Get("ticket"), c.r.PathValue("topic")); err != nil {
			return nil, err
		}
	}
	l = new(login)
	scheme, token, _ := strings.Cut(authorization, " ")
	if user, password, basic := (&http.Request{Header: http.Header{"Authorization": {authorization}}}).BasicAuth(); basic {
		l.secret = password
		l.rights, err = a.proofs.check(c.r.RemoteAddr, authorization, func() (*access.Rights, error) { return gate.CheckLogin(ctx, user, password, host) })
	} else if !strings.EqualFold(scheme, "Bearer") {
		return nil, refuse(http.StatusUnauthorized, "this needs a user and its password, or a bearer token, in the header Authorization")
	} else if !slices.Contains(gate.Offered(access.Origin{Host: host, Encrypted: c.r.TLS != nil, Insecure: a.cfg.Insecure}), access.OAuthBearer) {
		return nil, refuse(http.StatusUnauthorized, "a bearer token needs a broker with an OAuth issuer, and from other machines TLS")
	} else {
		l.secret, l.bearer = strings.TrimSpace(token), true
		l.rights, err = gate.CheckToken(ctx, l.secret, host)
	}
	switch {
	case errors.Is(err, access.ErrNoVerdict):
		return nil, refuse(http.StatusServiceUnavailable, "cannot check the login: %v", err)
	case err != nil && ctx.Err() != nil: // which the gate reports as a wrong password
		return nil, tooMany(time.Second, "too many logins are under way")
	case err != nil:
		return nil, err
	}
	if lifetime := l.rights.Lifetime(); lifetime > 0 {
		l.expires = time.Now().Add(lifetime)
	}
	return l, nil
}

// proofs remembers the passwords that connections have proved, since hashing one takes
// milliseconds. Any other connection must pass the gate, which slows guessing down.
type proofs struct {
	mu     sync.Mutex
	proven map[[sha256.Size]byte]*access.Rights
}

func (p *proofs) check(connection, authorization string, prove func() (*access.Rights, error)) (*access.Rights, error) {
	key := sha256.Sum256([]byte(connection + " " + authorization))
	p.mu.Lock()
	rights := p.proven[key]
	p.mu.Unlock()
	if rights != nil && !rights.Lapsed() {
		return rights, nil
	}
	rights, err := prove()
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.proven == nil || len(p.proven) >= maxProofs {
		p.proven = map[[sha256.Size]byte]*access.Rights{}
	}
	p.proven[key] = rights
	return rights, nil
}
