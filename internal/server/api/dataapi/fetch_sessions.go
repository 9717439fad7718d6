package dataapi

import (
	"container/list"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A request with either of these epochs is a full one: it names all its partitions,
// and closes the session whose id it gives (KIP-227).
const (
	openingEpoch = 0 // asks for a new session
	closingEpoch = -1
)

const (
	maxSessions          = 16384
	maxSessionPartitions = 32768
	maxSessionsBytes     = 64 << 20
	// A session that has been unused for sessionIdleTime gives way to one that needs
	// its room, and after sessionExpiry it goes in any case.
	sessionIdleTime = 2 * time.Minute
	sessionExpiry   = 10 * time.Minute
)

// session remembers a client's partitions between fetches. It holds no rights:
// each fetch is checked as if it had named them all.
type session struct {
	id      int32
	user    string
	byID    bool
	sources sourceList // belongs to the request that has resumed the session

	// The rest is guarded by sessionCache.mu.
	epoch   int32 // of the next request
	charged int   // the part of sessionCache.bytes that is for sources
	used    time.Time
	idle    *list.Element // nil while a request has the session
}

// sessionCache holds a broker's fetch sessions. A client that it has no room for
// goes on with full fetches, so a session in use is never evicted for another.
type sessionCache struct {
	maxSessions, maxBytes int

	mu    sync.Mutex
	byID  map[int32]*session
	idle  list.List // of *session, longest unused first
	bytes int       // includes closed sessions that a request still has
}

func newSessionCache(maxSessions, maxBytes int) *sessionCache {
	return &sessionCache{maxSessions: maxSessions, maxBytes: maxBytes, byID: map[int32]*session{}}
}

// open returns a new session, as resume would, or nil if there is no room.
func (c *sessionCache) open(user string, req *kmsg.FetchRequest, sources sourceList) *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &session{user: user, byID: req.Version >= fetchTopicIDs, sources: sources, epoch: 1}
	if len(sources.order) == 0 || !c.charge(s, 1) {
		return nil
	}
	for s.id == 0 || c.byID[s.id] != nil {
		s.id = rand.Int32()
	}
	c.byID[s.id] = s
	return s
}

// resume applies an incremental request to its session, which the caller has to
// itself until release. It returns nil, with or without an error, if there is
// nothing to read. A session ends when its last partition is forgotten.
func (c *sessionCache) resume(user string, req *kmsg.FetchRequest) (*session, *kerr.Error) {
	s, err := c.acquire(user, req)
	if err != nil {
		return nil, err
	}
	s.sources.add(req)
	s.sources.forget(req)

	c.mu.Lock()
	defer c.mu.Unlock()
	if len(s.sources.order) > 0 {
		if c.charge(s, 0) {
			return s, nil
		}
		err = kerr.FetchSessionIDNotFound // the client starts again with a full fetch
	}
	c.remove(s)
	c.bytes -= s.charged
	return nil, err
}

func (c *sessionCache) acquire(user string, req *kmsg.FetchRequest) (*session, *kerr.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.find(user, req.SessionID)
	switch {
	case s == nil:
		return nil, kerr.FetchSessionIDNotFound
	case s.epoch != req.SessionEpoch || s.idle == nil:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.byID != (req.Version >= fetchTopicIDs):
		return nil, kerr.FetchSessionTopicIDError
	}
	c.idle.Remove(s.idle)
	s.idle, s.epoch = nil, s.epoch%math.MaxInt32+1
	return s, nil
}

func (c *sessionCache) release(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byID[s.id] == s {
		s.used, s.idle = time.Now(), c.idle.PushBack(s)
	} else {
		c.bytes -= s.charged
	}
}

func (c *sessionCache) close(user string, id int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.find(user, id); s != nil {
		c.remove(s)
	}
}

// The methods below need mu.

// find treats another user's session as one that does not exist.
func (c *sessionCache) find(user string, id int32) *session {
	c.expire()
	if s := c.byID[id]; s != nil && s.user == user {
		return s
	}
	return nil
}

// charge makes room for what s has grown by, and for so many more sessions.
func (c *sessionCache) charge(s *session, sessions int) bool {
	c.expire()
	growth := s.sources.peak - s.charged
	if len(s.sources.order) > maxSessionPartitions || s.sources.peak > c.maxBytes {
		return false
	}
	for len(c.byID)+sessions > c.maxSessions || c.bytes+growth > c.maxBytes {
		if !c.evict(sessionIdleTime) {
			return false
		}
	}
	s.charged += growth
	c.bytes += growth
	return true
}

func (c *sessionCache) expire() {
	for c.evict(sessionExpiry) {
	}
}

// evict removes the session that has been unused the longest, if that is long enough.
func (c *sessionCache) evict(unused time.Duration) bool {
	oldest := c.idle.Front()
	if oldest == nil || time.Since(oldest.Value.(*session).used) < unused {
		return false
	}
	c.remove(oldest.Value.(*session))
	return true
}

// remove closes a session. If a request is using it, its memory stays charged until that request
// releases it.
func (c *sessionCache) remove(s *session) {
	if c.byID[s.id] == s {
		delete(c.byID, s.id)
	}
	if s.idle != nil {
		c.idle.Remove(s.idle)
		c.bytes -= s.charged
	}
}
