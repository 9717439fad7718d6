package queue

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/routing"
	"github.com/raftwood/raftwood/partition"
)

// How many records wait for a queue with bindings can be known only by reading them. A partition's
// leader does that when it is asked, for a limited time, and remembers the counts, so that it reads
// a backlog only once.

const (
	// stretchBytes is the log that one count covers, and so the most that is read again when the
	// queue has moved into a stretch.
	stretchBytes = 4 << 20
	// talliers is how many backlogs a broker reads at once.
	talliers = 2
	// tallyLifetime is how long counts are kept that nobody asks for.
	tallyLifetime = time.Hour
)

// stretch counts the matching records up to end, from where the previous stretch ends.
type stretch struct {
	end, matches int64
	bytes        int
}

// countMatches counts within a read, from one offset up to another. The records of reader's
// private batches all match.
func countMatches(f *routing.Filter, reader int64, read *partition.Records, from, to int64) (stretch, error) {
	s := stretch{end: to, bytes: read.Bytes}
	for _, data := range read.Batches {
		b := batch.Batch(data)
		if s.end = min(to, b.LastOffset()+1); b.IsPrivate() && b.Producer().ID == reader {
			s.matches += max(0, s.end-max(from, b.BaseOffset()))
		}
		if b.IsControl() || b.BaseOffset() >= to {
			continue
		}
		err := b.Each(func(r batch.Record) bool {
			if from <= r.Offset && r.Offset < to && f.MatchRecord(r) {
				s.matches++
			}
			return true
		})
		if err != nil {
			return s, err
		}
	}
	return s, nil
}

// tally is what has been counted for one group in one partition.
type tally struct {
	used atomic.Int64 // Unix nanoseconds

	mu        iolock.Mutex
	bindings  string
	from      int64
	stretches []stretch
}

func (t *tally) end() int64 {
	if len(t.stretches) == 0 {
		return t.from
	}
	return t.stretches[len(t.stretches)-1].end
}

// reader counts the matches in one read of the log, which starts at from and ends no later than to.
type reader func(from, to int64) (stretch, error)

// moveTo makes the tally start at an offset, and end no later than end.
func (t *tally) moveTo(from, end int64, read reader) error {
	if from < t.from || from >= t.end() || end < t.end() {
		t.from, t.stretches = from, nil
	}
	for len(t.stretches) > 0 && t.stretches[0].end <= from {
		t.from, t.stretches = t.stretches[0].end, t.stretches[1:]
	}
	if t.from == from {
		return nil
	}
	rest := stretch{end: from}
	for rest.end < t.stretches[0].end {
		s, err := read(rest.end, t.stretches[0].end)
		if err != nil {
			return err
		}
		rest = rest.and(s)
	}
	t.from, t.stretches[0] = from, rest
	return nil
}

func (s stretch) and(next stretch) stretch {
	return stretch{next.end, s.matches + next.matches, s.bytes + next.bytes}
}

// extend reads once more.
func (t *tally) extend(end int64, read reader) error {
	s, err := read(t.end(), end)
	if last := len(t.stretches) - 1; err == nil && last >= 0 && t.stretches[last].bytes+s.bytes <= stretchBytes {
		t.stretches[last] = t.stretches[last].and(s)
	} else if err == nil {
		t.stretches = append(t.stretches, s)
	}
	return err
}

// tallies are a broker's.
type tallies struct {
	byQueue sync.Map // queueKey to *tally
	reading *semaphore.Weighted
}

// tally returns nil for a group that takes every record of the partition.
func (m *Manager) tally(ctx context.Context, group string, at namedPartition, p *partition.Partition, offsets partition.Offsets, in tallyRequest) *tallyReply {
	img := m.Controller.Image()
	bindings := img.GroupOverrides(group)[queuemsg.Bindings]
	if bindings == "" {
		return nil
	}
	s := selectionOf(img, bindings, at.Topic)
	if s.filter == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, in.Within)
	defer cancel()
	var read partition.Records
	defer read.Release()
	matches, unread := m.tallies.count(ctx, queueKey{group, at.Raft}, bindings, max(in.From, offsets.Start), offsets.HighWatermark, func(from, to int64) (stretch, error) {
		ask := partition.ReadRequest{Epoch: offsets.Epoch, Offset: from, MaxBytes: readBytes, AtLeastOne: true, Copy: true, Private: true}
		if err := awaitLoads(ctx, &read, func() error { return readNow(p, ask, &read) }); err != nil {
			return stretch{}, err
		}
		return countMatches(s.filter, readerID(group, at.key), &read, from, to)
	})
	return &tallyReply{matches, unread}
}

// count returns how many records match from one offset up to end, and how many offsets at the end
// it has not read, because ctx ended or the log failed. It reads at least once.
func (ts *tallies) count(ctx context.Context, key queueKey, bindings string, from, end int64, read reader) (matches, unread int64) {
	if from >= end {
		return 0, 0
	}
	value, _ := ts.byQueue.LoadOrStore(key, new(tally))
	t := value.(*tally)
	t.used.Store(time.Now().UnixNano())
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bindings != bindings {
		t.bindings, t.stretches = bindings, nil
	}
	if t.moveTo(from, end, read) != nil {
		return 0, end - from
	}
	advance := func() bool { return t.end() < end && t.extend(end, read) == nil }
	for more := advance(); more && t.end() < end && ts.reading.Acquire(ctx, 1) == nil; ts.reading.Release(1) {
		more = advance()
	}
	for _, s := range t.stretches {
		matches += s.matches
	}
	return matches, end - t.end()
}

func (ts *tallies) forgetUnused() {
	for key, t := range ts.byQueue.Range {
		if time.Since(time.Unix(0, t.(*tally).used.Load())) > tallyLifetime {
			ts.byQueue.Delete(key)
		}
	}
}
