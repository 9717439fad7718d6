package partition

import (
	"context"
	"fmt"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
)

// Needed is an immutable set of the offsets whose records an Extension still needs.
type Needed interface {
	// End is the offset up to which the set is known. Every record from there on must stay.
	End() int64
	// First returns the least offset in the set, or End.
	First() int64
	// Count returns how many of the offsets [from, to) are in the set.
	Count(from, to int64) int64
}

// A segment smaller than segment.bytes divided by smallSegmentShare is merged with a neighbour that
// is being rewritten.
const smallSegmentShare = 8

// extent identifies a sealed segment by its first and next index.
type extent [2]uint64

func extentOf(s log.Segment) extent { return extent{s.FirstIndex, s.NextIndex} }

// Sweep deletes the records that are not needed. If this replica leads, it raises the log start
// offset to the first that is. Any replica rewrites the sealed segments of which at least half the
// records, or half the entries, can go. Call it every few seconds, in place of Compact.
func (p *Partition) Sweep(ctx context.Context, needed Needed) error {
	if !p.cleaner.mu.TryLock() {
		return nil
	}
	defer p.cleaner.mu.Unlock()
	lg := p.group.Log()
	if lg == nil {
		return nil
	}
	first := lg.Bounds().FirstIndex
	if err := p.cleaningError(p.sweep(ctx, lg, needed)); err != nil && lg.Bounds().FirstIndex == first {
		return fmt.Errorf("sweep %s: %w", p.name, err)
	}
	return nil
}

func (p *Partition) sweep(ctx context.Context, lg *log.Log, needed Needed) error {
	start, _ := p.bounds()
	if l, err := p.serving(-1); err == nil && needed.First() > start {
		if err := l.commit(ctx, command{kind: moveStart, offset: needed.First()}); err != nil {
			return err
		}
	}
	known := p.cleaner.swept
	p.cleaner.swept = map[extent]int64{}
	segments := lg.Segments()
	segments = segments[:len(segments)-1]
	for _, s := range segments {
		if records, ok := known[extentOf(s)]; ok {
			p.cleaner.swept[extentOf(s)] = records
		}
	}

	var stretch []log.Segment
	worthwhile := false
	flush := func() (err error) {
		if worthwhile {
			err = p.rewrite(ctx, lg, stretch[0], stretch[len(stretch)-1], needed)
		}
		stretch, worthwhile = nil, false
		return err
	}
	for _, s := range segments {
		if s.NextOffset <= needed.First() || s.NextOffset > needed.End() {
			continue // about to be dropped whole, or too new
		}
		records, ok := known[extentOf(s)]
		if !ok {
			// Notes take no offsets, and a segment may hold nothing else.
			records = max(s.NextOffset-s.FirstOffset, int64(s.NextIndex-s.FirstIndex))
		}
		halved := records > 0 && 2*needed.Count(s.FirstOffset, s.NextOffset) <= records
		if halved || s.Bytes < p.settings.Load().SegmentBytes/smallSegmentShare {
			stretch, worthwhile = append(stretch, s), worthwhile || halved
		} else if err := flush(); err != nil {
			return err
		}
	}
	return flush()
}

// rewrite sweeps the segments from first to last.
func (p *Partition) rewrite(ctx context.Context, lg *log.Log, first, last log.Segment, needed Needed) error {
	p.mu.Lock()
	revision := p.revision
	p.mu.Unlock()
	err := p.group.Rewrite(ctx, first.FirstIndex, last.NextIndex, func(e log.Entry) ([]byte, bool, error) {
		if p.group.Log() != lg {
			return nil, false, log.ErrClosed
		}
		// The log's last batch stays even if empty, so that consumers can advance to the end.
		b, isLast := batch.Batch(e.Data), endOf(e) == needed.End()
		if e.Count == 0 || !isLast && needed.Count(e.Offset, endOf(e)) == 0 {
			return nil, false, nil
		}
		kept, err := b.Filter(batch.Compression{}, func(r batch.Record) bool { return b.IsControl() || needed.Count(r.Offset, r.Offset+1) > 0 })
		return kept, true, err
	})
	if err != nil {
		return err
	}
	for _, s := range lg.Segments() {
		if s.FirstIndex >= first.FirstIndex && s.NextIndex <= last.NextIndex {
			p.cleaner.swept[extentOf(s)] = needed.Count(s.FirstOffset, s.NextOffset)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if revision == p.revision {
		p.state.transactions.forgetAbortedWithin(first.FirstOffset, last.NextOffset)
		p.revision++
	}
	return nil
}
