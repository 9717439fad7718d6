package console

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/gateway/behalf"
)

const (
	maxLogins          = 8 // under way at once
	maxCredentialBytes = 1024
)

// logins lets each address try one at a time. The brokers slow a wrong guess
// down, but until a login is over every browser has the console's address.
type logins struct {
	mu   sync.Mutex
	from map[string]bool
}

func (l *logins) begin(address string) (done func(), ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.from[address] || len(l.from) >= maxLogins {
		return nil, false
	}
	if l.from == nil {
		l.from = map[string]bool{}
	}
	l.from[address] = true
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.from, address)
	}, true
}

// cookie has the port in its name, since browsers share cookies between the
// ports of a host, and each broker has its own sessions.
func cookie(r *http.Request, token string) *http.Cookie {
	_, text, _ := net.SplitHostPort(r.Host)
	port, _ := strconv.Atoi(text)
	c := &http.Cookie{Name: "raftwood-" + strconv.Itoa(port), Value: token, Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode}
	if c.Secure = r.TLS != nil; c.Secure {
		c.Name = "__Host-" + c.Name
	}
	if token == "" {
		c.MaxAge = -1
	}
	return c
}

// sessionOf returns nil if r must log in first.
func (c *Console) sessionOf(r *http.Request) *session {
	if !c.cfg.Login {
		return c.nobody
	}
	sent, err := r.Cookie(cookie(r, "").Name)
	if err != nil {
		return nil
	}
	return c.sessions.use(sent.Value)
}

type sessionReport struct {
	Login bool   `json:"login"`
	User  string `json:"user"` // empty before a login
}

func (c *Console) showSession(w http.ResponseWriter, r *http.Request) {
	report := sessionReport{Login: c.cfg.Login}
	if s := c.sessionOf(r); s != nil {
		report.User = s.user
	}
	reply(w, http.StatusOK, report)
}

func (c *Console) login(w http.ResponseWriter, r *http.Request) {
	s, err := c.authenticate(r)
	if err != nil {
		fail(w, err)
		return
	}
	if previous := c.sessionOf(r); previous != nil {
		c.sessions.end(previous)
	}
	token, err := c.sessions.add(s)
	if err != nil {
		s.Close()
		fail(w, err)
		return
	}
	c.cfg.Logger.Info("console login", "user", s.user, "from", r.RemoteAddr)
	http.SetCookie(w, cookie(r, token))
	reply(w, http.StatusOK, sessionReport{true, s.user})
}

func (c *Console) authenticate(r *http.Request) (*session, error) {
	var given struct{ User, Password string }
	if err := decode(r, &given); err != nil {
		return nil, err
	}
	if given.User == "" || given.Password == "" || max(len(given.User), len(given.Password)) > maxCredentialBytes {
		return nil, invalid("give a user and a password, of 1 to %d bytes each", maxCredentialBytes)
	}
	done, ok := c.logins.begin(behalf.Address(r))
	if !ok {
		return nil, refuse(http.StatusTooManyRequests, "other logins are under way; try again in a moment")
	}
	defer done()
	// Hanging up must not free the address for its next guess.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), callTimeout)
	defer cancel()
	// A user made with Kafka's tools may have only one of the two.
	for _, mechanism := range []string{"SCRAM-SHA-512", "SCRAM-SHA-256"} {
		s := c.newSession(given.User, given.Password, mechanism)
		// Why the brokers might misjudge a user is told only to someone with its password.
		voucher, unsafe := c.cfg.Vouch(s.user, behalf.Address(r))
		v, err := s.Connect(ctx, voucher)
		if errors.Is(err, kerr.SaslAuthenticationFailed) {
			continue
		} else if err != nil {
			return nil, err
		}
		if v.Release(); unsafe != nil {
			s.Close()
			return nil, refuse(http.StatusServiceUnavailable, "%v", unsafe)
		}
		return s, nil
	}
	// Without the name, which may be a password in the wrong field.
	c.cfg.Logger.Warn("console login failed", "from", r.RemoteAddr)
	return nil, refuse(http.StatusUnauthorized, "wrong user or password")
}

func (c *Console) logout(w http.ResponseWriter, r *http.Request) {
	if err := decode(r, &struct{}{}); err != nil {
		fail(w, err)
		return
	}
	if s := c.sessionOf(r); s != nil {
		c.sessions.end(s)
	}
	http.SetCookie(w, cookie(r, ""))
	reply(w, http.StatusOK, sessionReport{Login: true})
}
