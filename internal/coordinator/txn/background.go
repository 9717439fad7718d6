package txn

import (
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
)

const (
	// The pause between tries doubles from the first to the last.
	firstPause = 5 * time.Millisecond
	lastPause  = 250 * time.Millisecond
	// overdue is how long markers may take before the operator is told.
	overdue = 30 * time.Second
)

// finish writes the markers of a decision, once that has committed. If the
// tenure ends first, the next one starts over.
func (t *tenure) finish(id string, decided view) {
	if !committed(t.ctx, decided.basis) {
		return
	}
	marker, left := decided.Marker(int32(t.lead.Term())), decided.Ending
	warnAt := time.Now().Add(overdue)
	t.persist(func() bool {
		if left = t.shard.coordinator.cfg.WriteMarkers(t.ctx, marker, left); len(left) == 0 {
			_, err := t.step(id, func(s state.State, _ state.Input) (*state.Change, error) { return s.Finish(), nil }, -1)
			return err == nil
		}
		if time.Now().After(warnAt) {
			warnAt = time.Now().Add(10 * overdue)
			t.shard.logger.Warn("a transaction cannot end until its partitions have leaders",
				"id", id, "partitions", len(left), "topic", left[0].Topic, "partition", left[0].Index)
		}
		return false
	})
}

// deadlinePassed runs on the timer of an id.
func (t *tenure) deadlinePassed(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil {
		t.chores.Go(func() { t.persist(func() bool { return t.expire(id) }) })
	}
}

func (t *tenure) expire(id string) (done bool) {
	timedOut := false
	_, err := t.do(t.ctx, id, func(s state.State, in state.Input) (*state.Change, error) {
		change, err := s.Expire(in)
		if e := t.entries[id]; e != nil && s.Phase == state.Ongoing && change == nil && err == nil {
			e.timer.Reset(time.Until(s.Deadline())) // the wall clock may have gone back
		}
		timedOut = change != nil
		return change, err
	})
	if err == nil && timedOut {
		t.shard.logger.Info("aborted a transaction that passed its timeout", "id", id)
	}
	return err == nil
}

// persist calls try until it succeeds or the tenure ends.
func (t *tenure) persist(try func() bool) {
	for pause := firstPause; !try(); pause = min(2*pause, lastPause) {
		select {
		case <-time.After(pause):
		case <-t.ctx.Done():
			return
		}
	}
}
