package txn

import (
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
)

// overdue is how long markers may take before the operator is told.
const overdue = 30 * time.Second

var backoff = notify.Backoff{Min: 5 * time.Millisecond, Max: 250 * time.Millisecond}

// finish writes the markers of a decision, once that has committed. If the
// session ends first, the next leader starts over.
func (l *leader) finish(id string, decided view) {
	if shard.Committed(l.Context(), decided.basis) != nil {
		return
	}
	marker, left := decided.Marker(int32(l.Term())), decided.Ending
	warnAt := time.Now().Add(overdue)
	backoff.Until(l.Context(), func() bool {
		if left = l.coordinator.cfg.WriteMarkers(l.Context(), marker, left); len(left) == 0 {
			_, err := l.step(id, func(s state.State, _ state.Input) (*state.Change, error) { return s.Finish(), nil }, -1)
			return err == nil
		}
		if time.Now().After(warnAt) {
			warnAt = time.Now().Add(10 * overdue)
			l.Logger.Warn("a transaction cannot end until its partitions have leaders",
				"id", id, "partitions", len(left), "topic", left[0].Topic, "partition", left[0].Index)
		}
		return false
	})
}

// deadlinePassed runs on the timer of an id.
func (l *leader) deadlinePassed(id string) {
	l.Lock()
	defer l.Unlock()
	l.Go(func() { backoff.Until(l.Context(), func() bool { return l.expire(id) }) })
}

func (l *leader) expire(id string) (done bool) {
	timedOut := false
	_, err := l.do(l.Context(), id, func(s state.State, in state.Input) (*state.Change, error) {
		if e := l.entries[id]; e != nil && e.timer != nil && in.Now.Before(e.sparedUntil) {
			e.timer.Reset(e.sparedUntil.Sub(in.Now))
			return nil, nil
		}
		change, err := s.Expire(in)
		if e := l.entries[id]; e != nil && e.timer != nil && change == nil && err == nil {
			e.timer.Reset(time.Until(s.Deadline())) // the wall clock may have gone back
		}
		timedOut = change != nil
		return change, err
	})
	if err == nil && timedOut {
		l.Logger.Info("aborted a transaction that passed its timeout", "id", id)
	}
	return err == nil
}
