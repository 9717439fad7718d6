package partition

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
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

	view log.View
}

// Release gives up the batches. It is safe to call again.
func (r *Records) Release() {
	r.view.Release()
	clear(r.Batches)
	r.Batches, r.Bytes, r.More, r.Aborted = r.Batches[:0], 0, false, r.Aborted[:0]
}

// Read releases what into holds, and fills it with whole committed batches. It never waits for new
// ones. With OFFSET_OUT_OF_RANGE it still sets the offsets.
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
	if err := p.fill(r, end, into); err != nil {
		into.Release()
		return false, p.readError(err)
	}
	if r.Committed && !p.listAborted(into, revision) {
		return false, nil
	}
	// Read the start offset again. If retention has just deleted the requested offset, the log
	// has silently skipped ahead, and the client must get OFFSET_OUT_OF_RANGE instead.
	start, _ := p.bounds()
	into.Start = max(into.Start, start)
	return true, nil
}

func (p *Partition) fill(r ReadRequest, end int64, into *Records) error {
	into.More = true
	if r.MaxBytes <= 0 && !r.AtLeastOne {
		return nil
	}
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
			// A consumer needs a batch that compaction has emptied only to reach the end, and kafka-go
			// cannot parse two in a row.
			if from = endOf(e); from < end && batch.Batch(e.Data).Count() == 0 {
				continue
			}
			if !r.Private && batch.Batch(e.Data).IsPrivate() {
				continue
			}
			if into.Bytes+len(e.Data) > r.MaxBytes && (len(into.Batches) > 0 || !r.AtLeastOne) {
				return nil
			}
			into.Batches = append(into.Batches, e.Data)
			into.Bytes += len(e.Data)
			into.More = from < end
		}
	}
	return nil
}

// listAborted fills in.Aborted. It returns false if a compaction or a snapshot install has changed
// the state since revision. The list may then not cover the batches, which must be read again.
func (p *Partition) listAborted(in *Records, revision int) bool {
	p.mu.Lock()
	defer p.mu.Unlock() // reading the mapping can panic
	if t := &p.state.transactions; t.abortedCount > 0 {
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
