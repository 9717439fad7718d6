package console

import (
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"sync"
	"time"
)

const (
	maxSessions     = 100
	maxUserSessions = 8
	sessionIdle     = 30 * time.Minute
	sessionLifetime = 12 * time.Hour
)

// tokenHash is what a token is looked up by, so that the time taken tells
// nothing about it.
type tokenHash [sha256.Size]byte

// sessions holds those who have logged in.
type sessions struct {
	mu     sync.Mutex
	leases map[tokenHash]*lease // nil once closed
}

type lease struct {
	*session
	used, ends time.Time
	expiry     *time.Timer
}

func newSessions() *sessions { return &sessions{leases: map[tokenHash]*lease{}} }

// add returns the token of s. A user who is at the limit loses the session that
// has been idle longest; nobody loses one to another user.
func (all *sessions) add(s *session) (token string, err error) {
	var oldest *lease
	var own int
	all.mu.Lock()
	for _, l := range all.leases {
		if l.user == s.user {
			if own++; oldest == nil || l.used.Before(oldest.used) {
				oldest = l
			}
		}
	}
	full := len(all.leases) >= maxSessions
	if all.leases == nil || full && own == 0 {
		all.mu.Unlock()
		return "", refuse(http.StatusServiceUnavailable, "this console has its limit of %d sessions; try another broker's", maxSessions)
	}
	if full || own >= maxUserSessions {
		all.remove(oldest.session)
		defer oldest.Close()
	}
	token, now := rand.Text(), time.Now()
	all.leases[sha256.Sum256([]byte(token))] = &lease{s, now, now.Add(sessionLifetime), time.AfterFunc(sessionIdle, func() { all.end(s) })}
	all.mu.Unlock()
	return token, nil
}

// use returns a token's session, or nil, and puts off its expiry.
func (all *sessions) use(token string) *session {
	all.mu.Lock()
	defer all.mu.Unlock()
	l := all.leases[sha256.Sum256([]byte(token))]
	if l == nil {
		return nil
	}
	l.used = time.Now()
	l.expiry.Reset(min(sessionIdle, l.ends.Sub(l.used)))
	return l.session
}

func (all *sessions) end(s *session) {
	all.mu.Lock()
	all.remove(s)
	all.mu.Unlock()
	s.Close()
}

// remove needs the lock.
func (all *sessions) remove(s *session) {
	for hash, l := range all.leases {
		if l.session == s {
			l.expiry.Stop()
			delete(all.leases, hash)
		}
	}
}

func (all *sessions) close() {
	all.mu.Lock()
	leases := all.leases
	all.leases = nil
	all.mu.Unlock()
	for _, l := range leases {
		l.expiry.Stop()
		l.Close()
	}
}
