package delayq

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
)

// timeSlack, in milliseconds, is added to the limits on a backup's times, which another clock has checked.
const timeSlack = int64(24 * time.Hour / time.Millisecond)

// Load is ld.Append for what Export gave. Every replica applies the batches as if a producer had sent
// them at their append times, so Load refuses whatever a replica could not apply.
func (q *Queue) Load(ctx context.Context, ld partition.Loader, entries backupmsg.Entries, namedFrom int64) error {
	q.loading.Lock()
	defer q.loading.Unlock()
	named := entries
	for len(named) > 0 {
		e, rest, err := named.Cut()
		if err != nil {
			return err
		} else if e.End() > namedFrom {
			break
		}
		named = rest
	}
	if err := q.load(ctx, ld, entries[:len(entries)-len(named)], note{}); err != nil {
		return err
	}
	var enable note
	_, _ = rand.Read(enable.salt[:]) // which never fails
	return q.load(ctx, ld, named, enable)
}

// load commits a note before the entries, so that the state by which it checks them is up to date.
func (q *Queue) load(ctx context.Context, ld partition.Loader, entries backupmsg.Entries, first note) error {
	if len(entries) == 0 {
		return nil
	}
	if err := ld.Note(ctx, first.encode()); err != nil {
		return err
	}
	q.mu.Lock()
	named, held, schedules := q.state.names != nil, q.state.records.held, len(q.state.names.copySchedules())
	q.mu.Unlock()
	return ld.Append(ctx, entries, func(e backupmsg.Entry) (refusal error) {
		if e.Batch.IsControl() || e.Batch.Producer().ID >= 0 {
			return invalid("a batch of pending records has no producer, and is no control batch")
		}
		now := ceilMillis(e.AppendedAt)
		err := e.Batch.Each(func(r batch.Record) bool {
			var d directive
			if d, refusal = directiveOf(r, named); d.header == delaymsg.Schedule {
				schedules++
			}
			switch held++; {
			case refusal != nil:
			case d.isCancel():
				refusal = invalid("a cancel is no pending record")
			case d.isDelay() && d.due(now)-now > maxDelayMillis+timeSlack:
				refusal = invalid("a record is due more than 10 years after its append")
			case held > 2*maxPending || schedules > 2*maxSchedules: // a source can be somewhat past its limits
				refusal = kafkaerr.New(kerr.PolicyViolation, "a restore takes up to %d pending records and %d schedules in a partition", 2*maxPending, 2*maxSchedules)
			}
			return refusal == nil
		})
		return cmp.Or(refusal, err)
	})
}

// ResumeSchedules has the schedules that were loaded go on from where they were in the backup.
func (q *Queue) ResumeSchedules(ctx context.Context, ld partition.Loader, schedules []backupmsg.Schedule) error {
	if len(schedules) == 0 {
		return nil
	}
	latest := q.staging.Now().UnixMilli() + timeSlack
	for _, s := range schedules {
		if min(s.Anchor, s.After) <= 0 || s.Last < 0 || max(s.Anchor, s.After, s.Last) > latest {
			return kafkaerr.New(kerr.InvalidRequest, "the schedule at offset %d has times before 1970, or ahead of this cluster's clock", s.Offset)
		}
	}
	return ld.Note(ctx, note{resumed: schedules}.encode())
}

// resume applies note.resumed.
func (n *names) resume(resumed []backupmsg.Schedule) {
	if n == nil || len(resumed) == 0 {
		return
	}
	byOffset := make(map[int64]*schedule, len(n.schedules))
	for _, s := range n.schedules {
		byOffset[s.offset] = s
	}
	for _, r := range resumed {
		if s := byOffset[r.Offset]; s != nil {
			s.anchor, s.after, s.last = r.Anchor, r.After, r.Last
		}
	}
}
