package partition

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/partition/remote"
)

var errNoStore = errors.New("this broker has no object store")

// tierState is the replicated part of tiered storage. See docs/internals/tiering.md.
type tierState struct {
	catalog remote.Catalog
	// localStart is the offset from which every replica keeps the records, unless the log starts
	// later. All from the log start offset up to here are in the catalog, and are read from the store.
	localStart int64
}

// localStart returns the first offset that is read from the local log.
func (s *state) localStart() int64 { return max(s.start, s.tier.localStart) }

func (s *state) recordObject(payload []byte) error {
	in := codec.NewReader(payload)
	item := remote.DecodeItem(in)
	if err := in.Finish(); err != nil {
		return err
	}
	s.tier.catalog.Record(item, s.start, s.highWatermark)
	return nil
}

// moveLocalStart never passes the catalog's end, whatever the leader asks.
func (s *state) moveLocalStart(offset int64) {
	s.tier.localStart = max(s.tier.localStart, min(offset, s.tier.catalog.End()))
	s.transactions.forgetAborted(s.tier.localStart) // the objects list their own
	s.private = s.private.from(s.tier.localStart)
}

// tiered returns the catalog, and the offsets [start, localStart) that are read from it.
func (p *Partition) tiered() (c remote.Catalog, start, localStart int64) {
	p.mu.Lock()
	c, start, localStart = p.state.tier.catalog, p.state.start, p.state.localStart()
	p.mu.Unlock()
	if localStart >= c.End() {
		return c, start, localStart
	}
	// The log can have lost its head before the state has the command that evicted it: until a restart
	// has applied that again, or for good if the group was recovered from this replica.
	if lg := p.group.Log(); lg != nil {
		localStart = max(localStart, min(lg.Bounds().FirstOffset, c.End()))
	}
	return c, start, localStart
}

// LocalStart returns the first offset that is read from the replicas' disks, and not from the store.
func (p *Partition) LocalStart() int64 {
	_, _, localStart := p.tiered()
	return localStart
}

// TierStatus says how much of a partition is in the object store.
type TierStatus struct {
	// LocalStart is the first offset that is read from the replicas' disks.
	LocalStart int64
	// End is the offset after the records in the store, or 0 if it has none.
	End int64
	// Bytes and Objects count the objects of records. They may be estimates once retention has
	// taken a part of the history.
	Bytes, Objects int64

	// Only the leader sets the rest, as of its last round of retention or upload.

	// PendingBytes are not in the store yet. The oldest of them were appended at PendingSince.
	PendingBytes int64
	PendingSince time.Time
	// Err says why uploads do not go on, or else which records a read has lately found missing.
	Err error
}

// TierStatus works on any replica, and waits for nothing.
func (p *Partition) TierStatus() TierStatus {
	catalog, start, localStart := p.tiered()
	status := TierStatus{LocalStart: localStart, End: catalog.End()}
	status.Bytes, status.Objects = catalog.Size(start)
	if l, err := p.serving(-1); err == nil {
		if uploads(p.settings.Load()) {
			l.uploader.report(&status)
		}
		status.Err = cmp.Or(status.Err, p.missingError(start))
	}
	return status
}

// Census returns what tells the partition's objects from garbage. It first confirms that this
// replica leads, since one that has diverged from its group may list other objects.
func (p *Partition) Census(ctx context.Context) (*remote.Census, error) {
	l, err := p.serving(-1)
	if err != nil {
		return nil, err
	}
	if p.remote == nil {
		return nil, errNoStore
	}
	catalog, start, _ := p.tiered()
	if err := l.session.Confirm(ctx); err != nil {
		return nil, p.notLeader()
	}
	return p.remote.Census(catalog, start), nil
}
