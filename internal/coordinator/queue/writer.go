package queue

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// scheduleWork wakes the writer if the window has changed, and the clock if its deadline has moved
// closer. It must follow every use of the window. The caller holds mu.
func (q *queue) scheduleWork() {
	q.countOpen(q.window.Open())
	if (q.window.Changed() || q.joins > q.checking || q.shouldAskForRoom()) && q.nextWrite == nil {
		q.nextWrite = make(chan struct{})
		notify.Poke(q.wakeWriter)
	}
	if q.window.Deadline() < q.alarm {
		notify.Poke(q.wakeClock)
	}
}

// stored returns a channel that closes once all changes so far are committed, or nil if they are.
// The caller holds mu.
func (q *queue) stored() <-chan struct{} {
	if q.nextWrite != nil {
		return q.nextWrite
	}
	return q.currentWrite
}

func (q *queue) wakeSessions() {
	for s := range q.sessions {
		notify.Poke(s.wake)
	}
}

// write commits the window's changes to the shard, one write at a time. Changes made during one
// write share the next, and the writes of different queues share their shard's syncs.
func (q *queue) write() error {
	for number := uint64(1); ; number++ {
		select {
		case <-q.wakeWriter:
		case <-q.ctx.Done():
			return errNotLeader
		}
		q.mu.Lock()
		change := q.window.TakeChange()
		if q.window.Changed() { // those who wait may need the parts that follow
			q.currentWrite = make(chan struct{})
			notify.Poke(q.wakeWriter)
		} else {
			q.currentWrite, q.nextWrite = q.nextWrite, nil
		}
		q.checking, q.room.writtenAt = q.joins, q.window.Now()
		joined, bound := q.checking > q.checked, q.intake.filter != nil
		q.mu.Unlock()

		if joined {
			if err := q.checkIncarnation(); err != nil {
				return err
			}
		}
		lost := change.Lost
		if !q.m.atLevel2() {
			change.Lost = 0 // the first release would drop the field
		}
		write := &store.Write{Raft: q.at.Raft, Token: q.token, Number: number, Change: change}
		if bound { // its records lie apart, so it has a run for each, and one for each gap
			write.Runs, write.Packed = nil, change.Runs
		}
		answer, err := q.command(store.Command{Write: write})
		if err != nil {
			return err
		}
		if lost > 0 {
			q.m.Logger.Warn("records were deleted before a queue had finished them", "group", q.group, "partition", q.at, "offsets", lost)
		}

		q.mu.Lock()
		full := !q.window.HasRoom()
		freed := q.window.Stored()
		q.room.crowded = answer != nil && answer.Crowded
		close(q.currentWrite)
		q.currentWrite, q.checked = nil, q.checking
		q.scheduleWork()
		if freed || full || change.Published > 0 || joined {
			q.wakeSessions()
		}
		if len(change.Letters) > 0 {
			notify.Poke(q.wakePublisher)
		}
		if len(q.sessions) == 0 {
			notify.Poke(q.wakeClock)
		}
		q.mu.Unlock()
	}
}

// acknowledge applies acks to the window. The worker must not be answered until stored, unless it
// is nil, is closed.
func (q *queue) acknowledge(owner window.Owner, acks []window.Ack) (stored <-chan struct{}, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.window == nil || q.ctx.Err() != nil {
		return nil, errNotLeader
	}
	q.advance()
	full := q.window.FreeLocks() == 0 || !q.window.HasRoom()
	if err = q.halted; err == nil {
		err = q.window.Acknowledge(owner, acks)
	}
	q.scheduleWork()
	if full || q.window.Ready() > 0 { // or else no waiting fetch has gained anything
		q.wakeSessions()
	}
	return q.stored(), err
}

// await waits for what acknowledge returned.
func (q *queue) await(ctx context.Context, stored <-chan struct{}) error {
	if stored == nil {
		return nil
	}
	select {
	case <-stored:
	case <-q.ctx.Done():
	case <-ctx.Done():
	}
	select {
	case <-stored:
		return nil
	default:
		return kafkaerr.New(kerr.RequestTimedOut, "the acknowledgements for %s were not confirmed, and may yet take effect", q.at)
	}
}
