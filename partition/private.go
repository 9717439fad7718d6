package partition

import (
	"slices"
	"sort"

	"github.com/raftwood/raftwood/internal/base/codec"
)

// A private batch holds records for one queue alone: see batch.Batch.SetPrivate. It comes from a
// Feed, needs feature level 2, and is returned only by a Read that asks for private batches.
//
// To every other reader its offsets are a gap, like one that compaction leaves. No bound that they
// are shown lies just after such a gap. So they never wait for offsets that they cannot reach, they
// have no lag because of it, and they need no marker or empty batch to cross it, which kafka-go
// would take for a record or for a reason to read the log again.

// privateRun is the offsets [first, end) of consecutive private batches.
type privateRun struct{ first, end int64 }

// privateRuns ascend, and do not touch. Elements are never overwritten, so a copy of the slice may
// be read without the lock.
type privateRuns []privateRun

func (runs privateRuns) with(next privateRun) privateRuns {
	if last := len(runs) - 1; last >= 0 && runs[last].end == next.first {
		runs, next.first = slices.Clip(runs[:last]), runs[last].first
	}
	return append(runs, next)
}

// from returns the runs that end at or after an offset.
func (runs privateRuns) from(offset int64) privateRuns {
	return runs[sort.Search(len(runs), func(i int) bool { return runs[i].end >= offset }):]
}

// before lowers the end of a range of offsets, so that the range does not end in a private batch.
func (runs privateRuns) before(end int64) int64 {
	if later := runs.from(end); len(later) > 0 {
		return min(end, later[0].first)
	}
	return end
}

// after raises the start of a range of offsets, so that the range does not start in a private batch.
func (runs privateRuns) after(start int64) int64 {
	if later := runs.from(start); len(later) > 0 && later[0].first <= start {
		return later[0].end
	}
	return start
}

// hide returns the bounds for a reader that gets no private batches.
func (runs privateRuns) hide(o Offsets) Offsets {
	if len(runs) > 0 {
		o.HighWatermark, o.LastStable = max(o.Start, runs.before(o.HighWatermark)), max(o.Start, runs.before(o.LastStable))
	}
	return o
}

// encode adds nothing if there are no runs, which is the format of feature level 1.
func (runs privateRuns) encode(out []byte) []byte {
	var last int64
	for _, r := range runs {
		out, last = codec.Append(out, r.first-last, r.end-r.first), r.end
	}
	return out
}

func decodePrivateRuns(data []byte) (runs privateRuns, err error) {
	for last := int64(0); len(data) > 0 && err == nil; {
		in := codec.NewReader(data)
		first := last + in.Int()
		end := first + in.Int()
		in.Require(last <= first && first < end)
		runs, last, data, err = append(runs, privateRun{first, end}), end, in.Rest(), in.Err()
	}
	return runs, err
}

func (p *Partition) privateRuns() privateRuns {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.private
}
