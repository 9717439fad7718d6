package worker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
)

const (
	// pollWait is how long an idle worker's fetch waits, and so its shutdown.
	pollWait = 500 * time.Millisecond
	// limitedWait is pollWait with a Limit, which brokers take turns to fill.
	limitedWait = 20 * time.Millisecond
	// maxRenewal keeps the connection, with which the locks would go, from idling.
	maxRenewal = 5 * time.Second
)

// session is the worker's dealings with one broker, a request at a time.
type session struct {
	*worker
	broker *kgo.Broker
	wake   chan struct{}

	// Guarded by worker.mu.
	wanted map[partition]string // with their topics' names; replaced, never changed
	held   map[*job]bool        // their locks are believed to stand
	acks   []ack
	supply supply
	// planned and ended count its turns.
	planned, ended int

	epoch int32
	known map[partition]string // what the broker's session has
	lock  time.Duration
}

type ack struct {
	part   partition
	offset int64
	outcome
}

// turn is what one request is to do.
type turn struct {
	acks    []ack
	renews  bool
	closes  bool
	wanted  map[partition]string
	records int // to fetch
	wait    time.Duration
}

func newSession(w *worker, broker int32) *session {
	return &session{worker: w, broker: w.client.Broker(int(broker)), wake: make(chan struct{}, 1), held: map[*job]bool{}}
}

func (s *session) run() {
	for failures := 0; ; {
		t := s.plan()
		var got int
		var err error
		switch {
		case t.records > 0:
			got, err = s.fetch(t)
		case len(t.acks) > 0 || t.closes && s.epoch > 0:
			err = s.acknowledge(t)
		case !t.closes:
			select {
			case <-s.wake:
			case <-time.After(t.wait):
			}
		}
		if s.Limit > 0 && got < t.records {
			s.update(func() { s.taken -= t.records - got })
			time.Sleep(limitedWait) // so that another session gets the turn
		}
		_, partial := errors.AsType[partitionError](err)
		failed := err != nil && !partial
		if failed {
			s.restart(t, err)
		}
		if s.endTurn(t, failed); t.closes {
			return
		}
		if failures++; err == nil {
			failures = 0
		} else {
			notify.Poke(s.stale)
			time.Sleep(client.Backoff(failures))
		}
	}
}

func (s *session) plan() turn {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.emptyLanes(keptFor)
	s.supply.plannedAt = now
	t := turn{acks: s.acks, wanted: s.wanted, wait: pollWait, closes: s.draining && len(s.held) == 0}
	s.acks = nil
	s.planned++
	for j := range s.held {
		t.wait = min(t.wait, j.renewAt.Sub(now))
	}
	if t.renews = t.wait <= 0; t.renews {
		for j := range s.held {
			t.acks, j.renewAt = append(t.acks, ack{j.part, j.Offset, outcome{verdict: kgo.AckRenew, stage: j.stage}}), s.renewal(now)
		}
	} else if s.lanes != nil {
		s.planRanks(&t)
	} else if len(t.wanted) > 0 {
		t.records = s.room()
	}
	if s.Limit > 0 {
		s.taken, t.wait = s.taken+t.records, min(t.wait, limitedWait)
	}
	return t
}

func (s *session) endTurn(t turn, failed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = s.planned; t.closes {
		s.ended = math.MaxInt
	}
	s.answered.Broadcast()
	if s.supply.polling = false; failed || t.records > 0 {
		s.supply.failing = failed
	}
	if s.lanes != nil { // a lane may no longer be held up
		s.arrived.Signal()
	}
}

// flush waits until the broker has answered all that is now due to be sent, or the
// locks concerned are given up. It needs mu, which it lets go of meanwhile.
func (s *session) flush() {
	notify.Poke(s.wake)
	for next := s.planned + 1; s.ended < next; {
		s.answered.Wait()
	}
}

func (s *session) renewal(now time.Time) time.Time { return now.Add(min(s.lock/3, maxRenewal)) }

// restart gives the session up. The broker releases its records when the next
// one opens, if it has not yet.
func (s *session) restart(t turn, cause error) {
	s.epoch, s.known = 0, nil
	s.lose(t, cause, func(partition) bool { return true })
}

// lose drops the work in some partitions, whose locks are gone.
func (s *session) lose(t turn, cause error, in func(partition) bool) {
	// One broker that refuses the credentials is no reason to leave the others.
	denied := client.Denied(cause) && !client.LockedOut(cause)
	s.mu.Lock()
	if denied {
		s.denial = cause
		s.drain()
	}
	lost := len(s.acks) + len(s.held)
	s.acks = slices.DeleteFunc(s.acks, func(a ack) bool { return in(a.part) })
	for j := range s.held {
		if in(j.part) {
			j.cancel()
			delete(s.held, j)
		}
	}
	lost -= len(s.acks) + len(s.held)
	s.mu.Unlock()
	for _, a := range t.acks {
		if in(a.part) && a.verdict != kgo.AckRenew {
			lost++
		}
	}
	if lost > 0 {
		s.OnError(fmt.Errorf("%d of the records taken from queue %q may be delivered again: %w", lost, s.Queue, cause))
	} else if !denied && !client.Transient(cause) && !errors.Is(cause, context.DeadlineExceeded) {
		s.OnError(fmt.Errorf("queue %q: %w", s.Queue, cause))
	}
}

// partitionError is a failure that does not end the session.
type partitionError struct{ error }

// failed deals with one partition's error, and returns the request's so far.
func (s *session) failed(t turn, p partition, err, earlier error) error {
	if _, partial := errors.AsType[partitionError](earlier); err == nil || earlier != nil && !partial {
		return earlier
	}
	if errors.Is(err, kerr.InvalidRecordState) || errors.Is(err, kerr.InvalidRequest) {
		// One lapsed lock fails all that was sent with it, also if its record came again
		// and is named twice. A new session frees them now, instead of when their locks run out.
		return err
	}
	s.lose(t, err, func(other partition) bool { return other == p })
	return partitionError{err}
}
