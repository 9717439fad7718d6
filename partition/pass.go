package partition

import (
	"cmp"
	"context"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
)

// keyIndex knows the keys of a range of the log.
type keyIndex interface {
	// supersedes reports whether the range has a later record with r's key.
	supersedes(r batch.Record) bool
	// failure returns an error if any answer so far may have been wrong.
	failure() error
}

// pass is one rewrite of the log below end, using the keys that fitted in the index.
//
// Segments are replaced oldest first. So after a crash at any point, a tombstone is gone only if
// the values that it deletes are gone, and the plan is marked as done only if all of it is.
type pass struct {
	p              *Partition
	log            *log.Log
	goal, previous plan
	keys           keyIndex
	start, end     int64

	firstTombstone int64
	noted          bool // the plan's entry has been marked as done
	// awaitingMarker holds the producers of which the pass has kept transactional records, until it
	// reaches their marker.
	awaitingMarker map[int64]bool
}

func (s *pass) run(ctx context.Context) error {
	var before uint64
	for _, segment := range s.log.Segments() {
		if segment.FirstOffset < s.end {
			before = segment.NextIndex
		}
	}
	if before > 0 {
		if err := s.p.group.Rewrite(ctx, 0, before, s.keep); err != nil {
			return err
		}
	}
	if s.end < s.goal.end || s.noted {
		return nil
	}
	// The plan's own entry lies in a later segment.
	for _, segment := range s.log.Segments() {
		if segment.FirstIndex <= s.goal.index && s.goal.index < segment.NextIndex {
			return s.p.group.Rewrite(ctx, segment.FirstIndex, segment.NextIndex, s.keep)
		}
	}
	return nil
}

// keep is the filter for log.Rewrite. It returns what remains of an entry, or false to remove it.
func (s *pass) keep(e log.Entry) (data []byte, ok bool, err error) {
	if s.p.group.Log() != s.log {
		return nil, false, log.ErrClosed // a snapshot install has replaced the log that the pass indexed
	}
	switch {
	case e.Index == s.goal.index && s.end == s.goal.end:
		s.noted = true
		return command{kind: compacted, offset: s.end, tombstones: s.firstTombstone}.encode(), true, nil
	case e.Count == 0:
		// A command can go, since the checkpoint holds its effect. Those from the previous plan on
		// stay, because loadProgress reads the last two plans.
		return e.Data, e.Index >= s.previous.index, nil
	case e.Offset >= s.end:
		return e.Data, true, nil
	}
	b, keepRecord := batch.Batch(e.Data), s.keepRecord
	if b.IsPrivate() { // its records neither replace others nor are replaced
		return b, endOf(e) > s.start, nil
	}
	if b.IsControl() {
		return b, s.keepMarker(b) || endOf(e) >= s.goal.end, nil
	}
	if s.p.isAborted(b) {
		keepRecord = func(batch.Record) bool { return false }
	}
	kept, err := b.Filter(s.p.settings.Load().Compression, keepRecord)
	if err := cmp.Or(err, s.keys.failure()); err != nil {
		return nil, false, err
	}
	if kept.IsTransactional() && kept.Count() > 0 {
		s.awaitingMarker[kept.Producer().ID] = true
	}
	// An empty batch stays if it is the last one, so that consumers can advance to the end, or if
	// it is its producer's last.
	return kept, kept.Count() > 0 || endOf(e) >= s.goal.end || s.p.isLastOfProducer(kept), nil
}

func (s *pass) keepRecord(r batch.Record) bool {
	switch {
	case r.Offset < s.start:
		return false
	case r.Offset >= s.end || r.Key == nil: // a record without a key was written before compaction was enabled
		return true
	case s.keys.supersedes(r):
		return false
	case r.Value != nil:
		return true
	case r.Offset == s.goal.end-1:
		// It may be the log's last record. kafka-go reads a log that ends in an empty batch again
		// and again. The next plan with a later end removes it.
		return true
	}
	return s.keepTombstone(r.Offset)
}

// keepMarker keeps a transaction's marker while any of its records remain. After that the marker
// expires like a tombstone.
func (s *pass) keepMarker(b batch.Batch) bool {
	producer := b.Producer().ID
	defer delete(s.awaitingMarker, producer)
	return s.awaitingMarker[producer] || b.BaseOffset() >= s.start && s.keepTombstone(b.BaseOffset())
}

func (s *pass) keepTombstone(offset int64) bool {
	if offset < s.goal.horizon {
		return false
	}
	s.firstTombstone = min(s.firstTombstone, offset)
	return true
}

func (p *Partition) isLastOfProducer(b batch.Batch) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := p.state.producers.producerState(b.Producer().ID)
	return h.size > 0 && h.last().offset == b.BaseOffset()
}
