package queue

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Limits of one broker.
const (
	maxSessions = 10_000
	// maxSessionPartitions is over all sessions.
	maxSessionPartitions = 200_000
	maxMemberBytes       = 255
)

// The epochs that open and close a session.
const (
	OpenEpoch  = 0
	CloseEpoch = -1
)

type sessionKey struct{ user, group, member string }

// Session is a share session: one worker's state on this broker. It owns the worker's record
// locks, and ends with the connection that opened it.
type Session struct {
	m      *Manager
	key    sessionKey
	rights *access.Rights // of the connection that opened it
	owner  window.Owner
	wake   chan struct{}
	ctx    context.Context
	end    context.CancelFunc
	epoch  int32 // the next one; guarded by m.mu

	mu iolock.Mutex // held for a whole request
	// queues has every partition that the session has named. A partition that the worker has told
	// us to forget stays while its queue runs, since its records can still be acknowledged.
	queues     map[Partition]*queue
	wanted     []Partition
	turn       int // rotates the wanted partition that is read first
	acquiredAt time.Time
	ranks      ranks
}

var errNoSession = kafkaerr.New(kerr.ShareSessionNotFound, "the member has no share session on this broker")

// Session returns the session for a request's epoch. OpenEpoch starts a new one, which replaces
// the member's previous session and lasts no longer than connection. reporting matters only to a
// new session: see queuemsg.PromiseStages.
func (m *Manager) Session(connection context.Context, rights *access.Rights, groupID, member string, epoch int32, reporting bool) (*Session, error) {
	if groupID == "" || len(groupID) > group.MaxGroupIDBytes || member == "" || len(member) > maxMemberBytes {
		return nil, kafkaerr.New(kerr.InvalidRequest, "a group id has 1 to %d bytes, and a member id 1 to %d", group.MaxGroupIDBytes, maxMemberBytes)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	key := sessionKey{rights.User, groupID, member}
	s := m.sessions[key]
	switch {
	case epoch == OpenEpoch && s == nil && len(m.sessions) >= maxSessions:
		return nil, kafkaerr.New(kerr.ShareSessionLimitReached, "this broker has %d share sessions", maxSessions)
	case epoch == OpenEpoch:
		if s != nil {
			s.end()
		}
		m.owners++
		s = &Session{m: m, key: key, rights: rights, owner: window.Owner(m.owners), wake: make(chan struct{}, 1), epoch: 1, queues: map[Partition]*queue{}}
		if reporting {
			s.owner |= window.Reporting
		}
		s.ctx, s.end = context.WithCancel(connection)
		context.AfterFunc(s.ctx, s.Close)
		m.sessions[key] = s
	case s == nil || s.ctx.Err() != nil || rights.Restricted() && rights.Addr != s.rights.Addr:
		return nil, errNoSession
	case epoch == s.epoch:
		s.epoch = s.epoch%math.MaxInt32 + 1
	case epoch != CloseEpoch:
		return nil, kafkaerr.New(kerr.InvalidShareSessionEpoch, "the session's next epoch is %d, not %d", s.epoch, epoch)
	}
	return s, nil
}

// Close ends the session, and releases the records that it holds.
func (s *Session) Close() {
	s.end()
	s.m.mu.Lock()
	if s.m.sessions[s.key] == s {
		delete(s.m.sessions, s.key)
	}
	s.m.mu.Unlock()

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		if q != nil {
			q.leave(s)
		}
	}
	s.m.attached.Add(-int64(len(s.queues)))
	s.queues, s.wanted = nil, nil
}

// Lock returns how long the group's locks last.
func (s *Session) Lock() time.Duration {
	return s.m.settings(s.key.group).Lock
}

// Want changes the partitions that Fetch reads. After an error the session has ended.
func (s *Session) Want(add, forget []Partition) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queues == nil {
		return errNoSession
	}
	if len(add) == 0 && len(forget) == 0 {
		return nil
	}
	wanted := make(map[Partition]bool, len(s.wanted))
	for _, p := range s.wanted {
		wanted[p] = true
	}
	for _, p := range add {
		if _, known := s.queues[p]; !known {
			s.queues[p] = nil
			if s.m.attached.Add(1) > maxSessionPartitions {
				s.end()
				return kafkaerr.New(kerr.ShareSessionLimitReached, "this broker's share sessions have %d partitions", maxSessionPartitions)
			}
		}
		if !wanted[p] {
			wanted[p], s.wanted = true, append(s.wanted, p)
		}
	}
	if len(forget) == 0 {
		return nil
	}
	for _, p := range forget {
		delete(wanted, p)
	}
	s.wanted = slices.DeleteFunc(s.wanted, func(p Partition) bool { return !wanted[p] })
	before := len(s.queues)
	maps.DeleteFunc(s.queues, func(p Partition, q *queue) bool { return !wanted[p] && (q == nil || q.ctx.Err() != nil) })
	s.m.attached.Add(int64(len(s.queues) - before))
	return nil
}

// Acks is a request's acknowledgements for one partition, and their outcome.
type Acks struct {
	Partition
	Acks []window.Ack
	Err  error
	// storedBy is the queue that has stored them.
	storedBy *queue
}

// ackTimeout is how long acknowledgements wait to be stored.
const ackTimeout = 4 * time.Second

// Acknowledge returns once each partition's acknowledgements are replicated or
// have their Err set.
func (s *Session) Acknowledge(all []Acks, mayRenew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := make([]<-chan struct{}, len(all))
	for i := range all {
		a := &all[i]
		if a.Err = window.CheckAcks(a.Acks, mayRenew); a.Err != nil || len(a.Acks) == 0 {
			continue
		}
		if a.Err = s.check(a.Partition); a.Err != nil {
			continue
		}
		if q := s.queues[a.Partition]; q != nil && q.ctx.Err() == nil {
			stored[i], a.Err = q.acknowledge(s.owner, a.Acks)
		} else if _, _, _, a.Err = s.m.localLeader(a.Partition); a.Err == nil {
			a.Err = kafkaerr.New(kerr.InvalidRecordState, "the member holds no record of the partition")
		}
	}
	ctx, cancel := context.WithTimeout(s.ctx, ackTimeout)
	defer cancel()
	for i := range all {
		if a := &all[i]; a.Err == nil && stored[i] != nil {
			q := s.queues[a.Partition]
			if a.Err = q.await(ctx, stored[i]); a.Err == nil {
				a.storedBy = q
			}
		}
	}
}

// Limits bound one fetch.
type Limits struct {
	Records, Bytes int
	Exact          bool // never go over Records to finish a batch
	Wait           time.Duration
}

// Result is what a fetch got from one partition.
type Result struct {
	Partition
	Records  []byte
	Acquired []window.Delivery
	Err      error
}

// Fetch waits for records, and locks them. It returns the partitions that have
// records or an error. acks are those of the same request, after Acknowledge.
func (s *Session) Fetch(ctx context.Context, l Limits, acks []Acks) []Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turn++
	current := map[*queue]bool{}
	for _, a := range acks {
		current[a.storedBy] = true
	}
	for began := time.Now(); s.ctx.Err() == nil; {
		s.checkOwnership(ctx, current)
		got := s.acquire(budget{records: l.Records, bytes: l.Bytes, exact: l.Exact}, current)
		if got.holds {
			// A worker cannot acknowledge while its fetch waits, and the records that it waits for
			// may be blocked behind those that it holds. So return early, after half the time for
			// which it has held them.
			l.Wait = min(l.Wait, max(began.Sub(s.acquiredAt)/2, time.Millisecond))
		}
		left := l.Wait - time.Since(began)
		if len(got.results) > 0 || left <= 0 {
			return got.results
		}
		select {
		case <-s.wake:
		case <-time.After(left):
			return nil
		case <-s.ctx.Done():
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// acquired is the outcome of one look at the wanted partitions.
type acquired struct {
	results []Result
	holds   bool // the session has a lock in one of those that were looked at
}

func (s *Session) acquireFrom(partitions []Partition, b *budget, current map[*queue]bool, got *acquired) {
	for i := 0; i < len(partitions) && b.records > 0; i++ {
		r := Result{Partition: partitions[(s.turn+i)%len(partitions)]}
		q := s.queues[r.Partition]
		if r.Err = s.check(r.Partition); r.Err != nil {
			q = nil
		} else if q == nil {
			q, r.Err = s.m.attach(s.key.group, r.Partition, s)
		}
		if q != nil {
			var holds bool
			s.queues[r.Partition] = q
			if holds, r.Err = q.acquire(s, current[q], b, &r); r.Err != nil && q.ctx.Err() != nil {
				s.queues[r.Partition] = nil // the next fetch starts afresh
			}
			got.holds = got.holds || holds
		}
		if len(r.Acquired) > 0 {
			s.acquiredAt = time.Now()
		}
		if r.Err = fetchError(r.Err); r.Err != nil || len(r.Acquired) > 0 {
			got.results = append(got.results, r)
		}
	}
}
