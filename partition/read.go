package partition

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/partition/remote"
)

// Offsets are the bounds of what consumers may read.
type Offsets struct {
	// Start is the log start offset.
	Start int64
	// HighWatermark is the offset after the last committed record that Settings.Delay does not hide.
	HighWatermark int64
	// LastStable is the last stable offset, at which read_committed consumers stop.
	LastStable int64
	// Epoch is the leader epoch.
	Epoch int32
}

var noOffsets = Offsets{Start: -1, HighWatermark: -1, LastStable: -1, Epoch: -1}

// Offsets returns the current bounds. Here and in other methods, epoch is the
// leader epoch that the client takes to be current, or -1 to skip that check.
func (p *Partition) Offsets(epoch int32) (Offsets, error) { return p.leaderOffsets(epoch, false) }

// PrivateOffsets is Offsets for a reader that sets ReadRequest.Private.
func (p *Partition) PrivateOffsets(epoch int32) (Offsets, error) { return p.leaderOffsets(epoch, true) }

// UndelayedEnd returns what Offsets.HighWatermark would be without Settings.Delay.
func (p *Partition) UndelayedEnd(epoch int32) (int64, error) {
	if _, err := p.serving(epoch); err != nil {
		return -1, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.private.hide(Offsets{Start: p.state.start, HighWatermark: p.state.highWatermark}).HighWatermark, nil
}

func (p *Partition) leaderOffsets(epoch int32, private bool) (Offsets, error) {
	l, err := p.serving(epoch)
	if err != nil {
		return noOffsets, err
	}
	offsets, _ := l.offsets(private)
	return offsets, nil
}

func (l *leader) offsets(private bool) (_ Offsets, revision int) {
	l.p.mu.Lock()
	s := &l.p.state
	o, revision := Offsets{Start: s.start, HighWatermark: s.highWatermark, LastStable: s.lastStableOffset(), Epoch: l.epoch}, l.p.revision
	hidden := s.private
	l.p.mu.Unlock()
	o.HighWatermark = l.delayedHighWatermark(o.Start, o.HighWatermark)
	o.LastStable = min(o.LastStable, o.HighWatermark)
	if !private {
		o = hidden.hide(o)
	}
	return o, revision
}

// ReadRequest asks for the batches from an offset on.
type ReadRequest struct {
	Epoch      int32
	Offset     int64
	MaxBytes   int
	AtLeastOne bool // return the first batch even if it exceeds MaxBytes
	Committed  bool // stop at the last stable offset, and list the aborted transactions
	Copy       bool // see log.View
	Follower   bool // a follower may answer, if it has an Invitation
	Private    bool // also return private batches, whoever they are for; not with Follower
	NoWait     bool // set Records.Loading, rather than wait for the object store
}

// fallsToFollower takes the error of Partition.serving.
func (r ReadRequest) fallsToFollower(err error) bool {
	return r.Follower && errors.Is(err, kerr.NotLeaderForPartition)
}

// OffsetsFor returns the bounds within which Read would answer r.
func (p *Partition) OffsetsFor(r ReadRequest) (Offsets, error) {
	offsets, err := p.leaderOffsets(r.Epoch, r.Private)
	if r.fallsToFollower(err) {
		offsets, _, err = p.followerOffsets(r)
	}
	return offsets, err
}

// Aborted names a transaction whose records a consumer must skip, from its
// first offset to the producer's next marker.
type Aborted struct{ ProducerID, FirstOffset int64 }

// Records is the result of a Read. The zero value is ready for use.
type Records struct {
	Offsets
	// Batches are valid until Release. The first may begin before the offset asked
	// for or, after compaction, beyond it.
	Batches [][]byte
	Bytes   int
	// More says that committed records follow, so waiting would gain nothing.
	More bool
	// Aborted lists the aborted transactions that have records or a marker in Batches, by first
	// offset.
	Aborted []Aborted
	// Loading is nil unless ReadRequest.NoWait kept the read from waiting for the object store. There
	// are no batches then. When the read is worth repeating, it closes and the watchers are woken.
	Loading <-chan struct{}

	view   log.View
	blocks []remote.Block
}

// Release gives up the batches. It is safe to call again.
func (r *Records) Release() {
	r.view.Release()
	r.releaseBlocks()
	r.Loading = nil
	clear(r.Batches)
	r.Batches, r.Bytes, r.More, r.Aborted = r.Batches[:0], 0, false, r.Aborted[:0]
}

// Read releases what into holds, and fills it with whole committed batches. It never waits for new
// ones, but may wait for the object store. With OFFSET_OUT_OF_RANGE it still sets the offsets.
func (p *Partition) Read(r ReadRequest, into *Records) error {
	into.Release()
	into.Offsets = noOffsets
	l, err := p.serving(r.Epoch)
	if r.fallsToFollower(err) {
		return p.readAsFollower(r, into)
	} else if err != nil {
		return err
	}
	var revision int
	into.Offsets, revision = l.offsets(r.Private)
	if current, err := p.readBatches(r, revision, into); err != nil {
		return err
	} else if !current {
		return p.Read(r, into)
	}
	if r.Offset < into.Start || r.Offset > l.next.Load() {
		into.Release()
		return kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is outside %s, which spans %d to %d", r.Offset, p.name, into.Start, into.HighWatermark)
	}
	return nil
}

// readBatches fills into within its offsets, which are of the given revision. If current is false,
// the read must be repeated.
func (p *Partition) readBatches(r ReadRequest, revision int, into *Records) (current bool, err error) {
	end := into.HighWatermark
	if r.Committed {
		end = into.LastStable
	}
	if r.Offset < into.Start || r.Offset >= end {
		return true, nil
	}
	if into.More = true; r.MaxBytes <= 0 && !r.AtLeastOne {
		return true, nil
	}
	var local int64
	err = p.awaitStore(func() (err error) {
		local, err = p.fill(r, end, into)
		if loading, ok := errors.AsType[remote.Loading](err); ok && r.NoWait {
			into.Loading, into.More, err = loading, false, nil
		}
		return err
	})
	current = err != nil || !r.Committed || p.listAborted(into, local < end, revision)
	// Read both starts again. If retention has just deleted the requested offset, the log has
	// silently skipped ahead or the object is gone, and the client must get OFFSET_OUT_OF_RANGE
	// instead. If the records have just been evicted, they must be read from the store.
	_, start, localStart := p.tiered()
	if into.Start = max(into.Start, start); r.Offset < start {
		into.Release()
		return true, nil
	}
	if err != nil {
		into.Release()
		return false, p.readError(err)
	}
	return current && (local >= end || local >= localStart), nil
}

// fill reads either from the store or from the local log. It returns the offset from which it read
// the local log, or end if it did not.
func (p *Partition) fill(r ReadRequest, end int64, into *Records) (local int64, err error) {
	if catalog, start, localStart := p.tiered(); r.Offset < start {
		return end, nil
	} else if r.Offset < localStart {
		var done bool
		if r.Offset, done, err = p.fillFromStore(r, catalog, localStart, end, into); done && r.Copy {
			into.unpin()
		}
		if done || err != nil || r.Offset >= end {
			return end, err
		}
	}
	return r.Offset, p.fillFromLog(r, end, into)
}

func (p *Partition) fillFromLog(r ReadRequest, end int64, into *Records) error {
	into.More = true
	lg := p.group.Log()
	if lg == nil {
		return log.ErrClosed
	}
	into.view.Copy = r.Copy
	for from := r.Offset; len(into.Batches) == 0; {
		if !r.Private {
			from = p.privateRuns().after(from)
		}
		if err := lg.ReadOffset(&into.view, from, end, max(r.MaxBytes, 1)); err != nil || len(into.view.Entries) == 0 {
			return err
		}
		for _, e := range into.view.Entries {
			if from = endOf(e); !r.skips(e.Data, from < end) && !into.add(e.Data, r, from < end) {
				return nil
			}
		}
	}
	return nil
}

// skips reports whether a batch is not for this reader. A consumer needs a batch that compaction
// has emptied only to reach the end, and kafka-go cannot parse two in a row.
func (r ReadRequest) skips(b batch.Batch, more bool) bool {
	return more && b.Count() == 0 || !r.Private && b.IsPrivate()
}

// add appends a batch if it fits. more says that others follow it.
func (r *Records) add(b batch.Batch, asked ReadRequest, more bool) bool {
	if r.Bytes+len(b) > asked.MaxBytes && (len(r.Batches) > 0 || !asked.AtLeastOne) {
		return false
	}
	r.Batches, r.Bytes, r.More = append(r.Batches, b), r.Bytes+len(b), more
	return true
}

// listAborted fills in.Aborted for local batches, and sorts it. It returns false if a compaction or a
// snapshot install has changed the state since revision. The list may then not cover the batches,
// which must be read again.
func (p *Partition) listAborted(in *Records, local bool, revision int) bool {
	p.mu.Lock()
	defer p.mu.Unlock() // reading the mapping can panic
	if t := &p.state.transactions; local && t.abortedCount > 0 {
		for _, data := range in.Batches {
			// A batch that compaction has emptied can outlast its marker.
			if s, ok := t.abortedSpan(data); ok && batch.Batch(data).Count() > 0 {
				in.Aborted = append(in.Aborted, Aborted{batch.Batch(data).Producer().ID, s.first})
			}
		}
	}
	slices.SortFunc(in.Aborted, func(a, b Aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	in.Aborted = slices.Compact(in.Aborted)
	return revision == p.revision
}

func endOf(e log.Entry) int64 { return e.Offset + int64(e.Count) }
