package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// Feed sources below firstQueueSource are the Raft groups of staging partitions. The others belong to queues.
const firstQueueSource replication.GroupID = 1 << 62

// View describes the committed log, for Export.
func (p *Partition) View() (backupmsg.View, error) {
	l, err := p.serving(-1)
	if err != nil {
		return backupmsg.View{}, err
	}
	return l.view(false), nil
}

// Cut is View, with an end that covers every write that was acknowledged before the call, at any acks and
// by any leader.
func (p *Partition) Cut(ctx context.Context) (backupmsg.View, error) {
	l, err := p.serving(-1)
	if err != nil {
		return backupmsg.View{}, err
	}
	if _, end := p.bounds(); end < l.next.Load() {
		err = l.commit(ctx, command{kind: barrier}) // whose commit confirms the leadership too
	} else {
		err = l.session.Confirm(ctx)
	}
	if err != nil {
		return backupmsg.View{}, p.writeError(err)
	}
	return l.view(true), nil
}

func (l *leader) view(withCursors bool) backupmsg.View {
	l.p.mu.Lock()
	defer l.p.mu.Unlock()
	s := &l.p.state
	v := backupmsg.View{Start: s.start, End: s.highWatermark, Epoch: l.epoch, Compaction: s.compaction.latest.name()}
	if withCursors {
		v.Delivered = map[uint64][]byte{}
		for source, cursor := range s.feeds.cursors {
			if source < firstQueueSource {
				v.Delivered[uint64(source)] = cursor
			}
		}
	}
	return v
}

// name is the same on all replicas, and so are the records that the plan leaves.
func (c plan) name() string {
	if c.index == 0 {
		return ""
	}
	return fmt.Sprintf("%d-%d-%d", c.index, c.end, c.horizon)
}

// Export visits about maxBytes of a view's batches from an offset on, and returns the offset to go on
// from. It leaves out the batches that have no records. Each is valid only during its visit, and may be
// changed. The view may come from an earlier leader. If after is not nil, the log must have that entry.
//
// If the log no longer has what the view had, the error is a backupmsg.Loss. After any error, the batches
// that were visited must be discarded.
func (p *Partition) Export(v backupmsg.View, from int64, after *backupmsg.Anchor, maxBytes int, visit func(backupmsg.Entry) error) (next int64, err error) {
	if err := p.checkView(v); err != nil {
		return from, err
	}
	if v.Compaction != "" {
		if err := p.checkCompacted(); err != nil {
			return from, err
		}
	}
	if after != nil {
		found := false
		_, err = p.export(v, after.Offset, min(after.Offset+1, v.End), 1, func(e backupmsg.Entry) error {
			found = e.Anchor().Matches(*after)
			return nil
		})
		if err == nil && !found {
			err = backupmsg.Rewritten
		}
	}
	if next = from; err == nil {
		next, err = p.export(v, from, v.End, maxBytes, visit)
	}
	// A plan is applied before it is carried out. So if there is still no new one, none has touched the read.
	return next, cmp.Or(p.checkView(v), err)
}

func (p *Partition) checkView(v backupmsg.View) error {
	now, err := p.View()
	if err != nil {
		return err
	}
	epoch, end, running := p.group.TermEnd(uint64(max(v.Epoch, 0)))
	switch {
	case !running, now.Epoch < v.Epoch:
		return p.notLeader()
	case now.End < v.End, epoch != uint64(v.Epoch), end < v.End:
		return backupmsg.Rewritten
	case now.Compaction != v.Compaction:
		return backupmsg.Compacted
	}
	return nil
}

// checkCompacted returns a retriable error until this replica has carried out the latest plan. A reader
// could otherwise see a key's old value, and then miss the tombstone that the plan removes.
func (p *Partition) checkCompacted() error {
	c, lg := &p.cleaner, p.group.Log()
	if lg == nil {
		return p.notLeader()
	}
	committed := p.planner(lg)
	if done := c.finished.Load(); done == nil || done.log != lg || done.index < committed.latest.index {
		return kafkaerr.New(kerr.OffsetNotAvailable, "%s is being compacted", p.name)
	}
	return nil
}

// export reads the offsets [from, to) of a view, from the local log if that has them.
func (p *Partition) export(v backupmsg.View, from, to int64, maxBytes int, visit func(backupmsg.Entry) error) (next int64, err error) {
	lg := p.group.Log()
	switch {
	case lg == nil:
		return from, p.notLeader()
	case from >= to:
		return from, nil
	}
	view := log.View{Copy: true}
	defer view.Release()
	if from >= lg.Bounds().FirstOffset {
		if err := lg.ReadOffset(&view, from, to, maxBytes); err != nil {
			return from, p.readError(err)
		}
	}
	// The log skips in silence over segments that are gone, and compaction takes all below the start.
	if start, _ := p.bounds(); from < start && v.Compaction != "" {
		return from, backupmsg.Deleted
	} else if from < lg.Bounds().FirstOffset {
		return p.exportFromStore(from, to, maxBytes, visit)
	}
	next = to
	for _, e := range view.Entries {
		if next = endOf(e); next > v.End {
			return from, backupmsg.Rewritten
		}
		if b := batch.Batch(e.Data); b.Count() > 0 {
			if err := visit(backupmsg.Entry{AppendedAt: e.AppendedAt, Batch: b}); err != nil {
				return from, err
			}
		}
	}
	return next, nil
}

// exportFromStore gives entries without append times, which the store does not keep. delay.ms hides none of them.
func (p *Partition) exportFromStore(from, to int64, maxBytes int, visit func(backupmsg.Entry) error) (next int64, err error) {
	var read Records
	defer read.Release()
	err = p.Read(ReadRequest{Epoch: -1, Offset: from, MaxBytes: maxBytes, AtLeastOne: true, Copy: true, Private: true}, &read)
	switch {
	case errors.Is(err, kerr.OffsetOutOfRange):
		return from, backupmsg.Deleted
	case err != nil:
		return from, err
	case len(read.Batches) == 0:
		return from, kafkaerr.New(kerr.OffsetNotAvailable, "offset %d of %s cannot be read yet", from, p.name)
	}
	for _, data := range read.Batches {
		b := batch.Batch(data)
		if b.BaseOffset() >= to {
			return to, nil
		}
		if next = b.LastOffset() + 1; b.Count() > 0 {
			if err := visit(backupmsg.Entry{Batch: b}); err != nil {
				return from, err
			}
		}
	}
	return next, nil
}
