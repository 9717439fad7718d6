package load

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// memory is a system with one partition that answers at once, but for the faults that it is given.
type memory struct {
	spec             Spec
	start            time.Time
	freezeAt, freeze time.Duration
	perBurst         time.Duration
	lag              time.Duration // before a record can be read
	refuse           int           // the number of a record to fail, from 1
	tamper           func(log [][]byte) [][]byte

	mu    sync.Mutex
	log   [][]byte
	keys  [][]byte
	times []time.Time
	grown chan struct{}
}

func simulate(t *testing.T, spec Spec, m *memory) (o *Outcome) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var err error
		if o, err = Run(t.Context(), m, spec, Hooks{}); err != nil {
			t.Fatal(err)
		}
	})
	return o
}

func (m *memory) Open(_ context.Context, s *Spec) (Topic, error) {
	m.spec, m.start, m.grown = *s, time.Now(), make(chan struct{})
	return m, nil
}

func (m *memory) Sender(context.Context) (Sender, error) { return m, nil }
func (m *memory) Delete(context.Context) error           { return nil }
func (m *memory) Close()                                 {}

func (m *memory) Receiver(context.Context, int, int) (Receiver, error) {
	if m.tamper != nil {
		m.log = m.tamper(m.log)
		m.keys = append(m.keys, make([][]byte, len(m.log))...)
	}
	return m, nil
}

func (m *memory) Ends(context.Context) ([]int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return []int64{int64(len(m.log))}, nil
}

func (m *memory) Send(b *Burst) {
	if m.freeze > 0 && time.Since(m.start) >= m.freezeAt {
		time.Sleep(m.freeze)
		m.freeze = 0
	}
	time.Sleep(m.perBurst)
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range b.Count {
		value := make([]byte, m.spec.Size)
		b.Fill(i, value)
		m.log, m.times = append(m.log, value), append(m.times, time.Now())
		m.keys = append(m.keys, b.AppendKey(nil, i))
		if len(m.log) == m.refuse {
			b.Answer(1, errors.New("refused"))
		} else {
			b.Answer(1, nil)
		}
	}
	close(m.grown)
	m.grown = make(chan struct{})
}

func (m *memory) Receive(ctx context.Context, newTap func() *Tap) error {
	for tap, next := newTap(), 0; ; {
		m.mu.Lock()
		log, keys, times, grown := m.log, m.keys, m.times, m.grown
		m.mu.Unlock()
		for ; next < len(log); next++ {
			if m.lag > 0 {
				time.Sleep(time.Until(times[next].Add(m.lag)))
			}
			if tap.Begin(0); m.spec.Pattern == Delay {
				tap.Delayed(nil, log[next], time.Time{})
			} else {
				tap.Keyed(keys[next], log[next])
			}
			tap.Done(int64(next + 1))
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return nil
		}
	}
}
