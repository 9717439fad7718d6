// Package objectstest has an object store that counts its calls and fails as a test tells it to,
// and the test that every back end must pass.
package objectstest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/objects/connect"
)

// Store is an objects.Store that passes calls on to Inner, unless a Rule strikes them.
type Store struct {
	// Inner reaches the same objects without faults or counts.
	Inner objects.Store

	mu     sync.Mutex
	rules  []*rule
	random *rand.Rand
	late   []func(context.Context) error
	counts Counts
}

// Counts are totals since the Store was made, but for Blocked. Calls count whether or not they fail.
type Counts struct {
	Puts, Gets, ReadAts, Lists, Deletes int
	BytesPut, BytesRead                 int64 // that reached Inner, or came from it
	Faults                              int   // calls struck
	Blocked                             int   // calls in Slow, Hang or Hold now
}

// Calls is the sum over all methods.
func (c Counts) Calls() int { return c.Puts + c.Gets + c.ReadAts + c.Lists + c.Deletes }

// New returns a Store on a temporary folder.
func New(t testing.TB) *Store { return Wrap(objects.Folder(t.TempDir())) }

// Wrap returns a Store on inner. Several may share one, such as one for each broker.
func Wrap(inner objects.Store) *Store {
	return &Store{Inner: inner, random: rand.New(rand.NewPCG(1, 0))}
}

// Location returns a name by which brokers and commands in this process open s until t ends.
func (s *Store) Location(t testing.TB) string {
	location, release := connect.Register(s)
	t.Cleanup(release)
	return location
}

// Counts returns what has been counted so far.
func (s *Store) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

func (s *Store) count(change func(*Counts)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.counts)
}

// Keys lists the keys that begin with prefix, without faults or counts.
func (s *Store) Keys(t testing.TB, prefix string) []string {
	t.Helper()
	return keysOf(t, s.Inner, prefix, "")
}

func keysOf(t testing.TB, store objects.Store, prefix, after string) (keys []string) {
	t.Helper()
	for object, err := range store.List(context.Background(), prefix, after) {
		if err != nil {
			t.Fatalf("listing %q: %v", prefix, err)
		}
		keys = append(keys, object.Key)
	}
	return keys
}

// ApplyLate runs the calls that Late has struck, oldest first, and returns how many there were.
func (s *Store) ApplyLate() (n int, err error) {
	s.mu.Lock()
	late := s.late
	s.late = nil
	s.mu.Unlock()
	for _, call := range late {
		err = errors.Join(err, call(context.Background()))
	}
	return len(late), err
}

// begin counts a call and deals with the faults that come before it. It returns any other.
func (s *Store) begin(ctx context.Context, op Op, calls *int, keys ...string) (Fault, error) {
	s.mu.Lock()
	*calls++
	at := slices.IndexFunc(s.rules, func(r *rule) bool { return r.strikes(op, keys, s.random) })
	if at < 0 {
		s.mu.Unlock()
		return 0, nil
	}
	r := s.rules[at]
	s.counts.Faults++
	s.mu.Unlock()

	switch r.Fault {
	case Down:
		return 0, fmt.Errorf("the store is down: %w", ErrInjected)
	case Throttle:
		return 0, fmt.Errorf("SlowDown: reduce your request rate: %w", ErrInjected)
	case Slow, Hang, Hold:
		return 0, s.block(ctx, r)
	}
	return r.Fault, nil
}

func (s *Store) block(ctx context.Context, r *rule) error {
	s.count(func(c *Counts) { c.Blocked++ })
	defer s.count(func(c *Counts) { c.Blocked-- })
	switch r.Fault {
	case Slow:
		notify.Sleep(ctx, r.Delay, nil)
	case Hang:
		<-ctx.Done()
	default:
		select {
		case <-r.removed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (s *Store) write(ctx context.Context, fault Fault, call func(context.Context) error) error {
	if fault == Late {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.late = append(s.late, call)
	} else if err := call(ctx); err != nil || fault != LoseReply {
		return err
	}
	return fmt.Errorf("no reply came: %w", ErrInjected)
}

func (s *Store) damage(data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(data) > 0 {
		data[s.random.IntN(len(data))] ^= 1 << s.random.IntN(8)
	}
}

func (s *Store) String() string { return s.Inner.String() }

func (s *Store) Put(ctx context.Context, key string, data []byte) error {
	fault, err := s.begin(ctx, Put, &s.counts.Puts, key)
	if err != nil {
		return err
	}
	if fault == Late {
		data = slices.Clone(data)
	}
	return s.write(ctx, fault, func(ctx context.Context) error {
		err := s.Inner.Put(ctx, key, data)
		if err == nil {
			s.count(func(c *Counts) { c.BytesPut += int64(len(data)) })
		}
		return err
	})
}

func (s *Store) Delete(ctx context.Context, keys ...string) error {
	fault, err := s.begin(ctx, Delete, &s.counts.Deletes, keys...)
	if err != nil {
		return err
	}
	keys = slices.Clone(keys)
	return s.write(ctx, fault, func(ctx context.Context) error { return s.Inner.Delete(ctx, keys...) })
}

func (s *Store) Get(ctx context.Context, key string) ([]byte, error) {
	fault, err := s.begin(ctx, Get, &s.counts.Gets, key)
	if err != nil {
		return nil, err
	}
	data, err := s.Inner.Get(ctx, key)
	s.count(func(c *Counts) { c.BytesRead += int64(len(data)) })
	switch fault {
	case Damage:
		s.damage(data)
	case Short:
		data = data[:len(data)/2]
	}
	return data, err
}

func (s *Store) ReadAt(ctx context.Context, key string, into []byte, position int64) error {
	fault, err := s.begin(ctx, ReadAt, &s.counts.ReadAts, key)
	if err != nil {
		return err
	}
	if fault == Short {
		into = into[:len(into)/2]
	}
	if err := s.Inner.ReadAt(ctx, key, into, position); err != nil {
		return err
	}
	s.count(func(c *Counts) { c.BytesRead += int64(len(into)) })
	switch fault {
	case Damage:
		s.damage(into)
	case Short:
		return fmt.Errorf("%s: %w: %w", key, io.ErrUnexpectedEOF, ErrInjected)
	}
	return nil
}

func (s *Store) List(ctx context.Context, prefix, after string) iter.Seq2[objects.Object, error] {
	return func(yield func(objects.Object, error) bool) {
		fault, err := s.begin(ctx, List, &s.counts.Lists, prefix)
		if err != nil {
			yield(objects.Object{}, err)
			return
		}
		for object, err := range s.Inner.List(ctx, prefix, after) {
			if !yield(object, err) || err != nil {
				return
			}
			if fault == Short {
				yield(objects.Object{}, fmt.Errorf("the next page did not come: %w", ErrInjected))
				return
			}
		}
	}
}
