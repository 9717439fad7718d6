package partition

import (
	"context"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
)

// Extension is another package's state, built from a partition's committed
// entries and kept in its checkpoints. Calls other than Check never overlap, may
// come before Open returns, and must not wait on the partition.
type Extension interface {
	// Check may refuse a producer's record, and with it the batch. now is Partition.Now, in Unix
	// milliseconds.
	Check(r batch.Record, now int64) error
	// ApplyBatch takes a batch of records or a control batch, valid only during the call.
	// appendedAt is in Unix nanoseconds, and never decreases.
	ApplyBatch(b batch.Batch, appendedAt int64) error
	// ApplyNote takes what was given to Note, valid only during the call.
	ApplyNote(note []byte) error
	// Freeze copies the state as of the last entry applied. appendTo encodes the copy, and may run
	// concurrently with later calls.
	Freeze() (appendTo func([]byte) []byte)
	// Restore replaces all state. An empty one is that of a new partition.
	Restore(state []byte) error
}

// Note commits an entry that takes no offset, and that every replica passes to its Extension.
func (p *Partition) Note(ctx context.Context, note []byte) error {
	l, err := p.serving(-1)
	if err != nil {
		return err
	}
	if err := l.commit(ctx, command{kind: extensionNote, payload: note}); err != nil {
		return p.writeError(err)
	}
	return nil
}

// extend passes a committed entry to the Extension, if there is one.
func (p *Partition) extend(e log.Entry) error {
	if p.extension == nil {
		return nil
	}
	if e.Count > 0 {
		return p.extension.ApplyBatch(e.Data, e.AppendedAt)
	}
	c, err := decodeCommand(e.Data)
	if err != nil || c.kind != extensionNote {
		return err
	}
	return p.extension.ApplyNote(c.payload)
}

// AwaitLeadership waits until this replica leads, and returns a channel that closes
// when that ends.
func (p *Partition) AwaitLeadership(ctx context.Context) (ended <-chan struct{}, err error) {
	for ctx.Err() == nil {
		began := p.becameLeader.Next()
		if l := p.leader.Load(); l != nil {
			select {
			case <-l.session.Done():
			default:
				return l.session.Done(), nil
			}
		}
		select {
		case <-began:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// ReadLocal fills view with the committed batch that holds offset, whether or not this replica
// leads. The view is empty if the log no longer has it.
func (p *Partition) ReadLocal(view *log.View, offset int64) error {
	view.Release()
	lg := p.group.Log()
	if _, end := p.bounds(); lg == nil || offset >= end {
		return p.notLeader()
	}
	if err := lg.ReadOffset(view, offset, offset+1, 1); err != nil {
		return p.readError(err)
	}
	return nil
}
