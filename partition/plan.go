package partition

import (
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
)

// plan is the leader's decision to compact, which it commits as an entry. It determines which
// records remain, so that all replicas keep the same ones whatever their segments, clocks or
// timing. Below end, only the last record of each key that was not aborted remains, unless that is
// a tombstone below horizon, the delete horizon, and not the last record below end. end is never
// above the last stable offset.
type plan struct {
	index        uint64 // of its entry; 0 for no plan
	end, horizon int64
}

// compactionMark records when the records below end were first compacted, in Unix nanoseconds.
// delete.retention.ms counts from then, since that is when the values that their tombstones delete
// could last be read.
type compactionMark struct{ end, at int64 }

// maxMarks bounds the state. At the limit the newest mark is overwritten, so tombstones can stay up
// to twice as long.
const maxMarks = 16

// compactionState is the replicated part of compaction.
type compactionState struct {
	previous, latest plan
	marks            []compactionMark // above latest.horizon, oldest first
	dirtyBytes       int64            // of the batches from latest.end on
}

// adopt applies a committed plan. logEnd is the offset of its entry, and at the entry's append
// time.
func (c *compactionState) adopt(next plan, logEnd, at int64) {
	next.end = max(c.latest.end, min(next.end, logEnd))
	next.horizon = max(c.latest.horizon, min(next.horizon, next.end))
	// A new slice, since copies of the state are read without the lock.
	marks := slices.DeleteFunc(slices.Clone(c.marks), func(m compactionMark) bool { return m.end <= next.horizon })
	if next.end > c.latest.end {
		marks = append(marks[:min(len(marks), maxMarks-1)], compactionMark{end: next.end, at: at})
		c.dirtyBytes = c.dirtyShare(logEnd-next.end, logEnd)
	}
	c.previous, c.latest, c.marks = c.latest, next, marks
}

// dirtyShare estimates the bytes of so many uncompacted records.
func (c *compactionState) dirtyShare(records, logEnd int64) int64 {
	return int64(float64(c.dirtyBytes) * (float64(records) / float64(logEnd-c.latest.end)))
}

// horizon returns the delete horizon: the offset below which tombstones have been kept long enough.
func (c *compactionState) horizon(now time.Time, keep time.Duration) int64 {
	horizon := c.latest.horizon
	for _, m := range c.marks {
		if now.Sub(time.Unix(0, m.at)) >= keep {
			horizon = m.end
		}
	}
	return horizon
}

// planner decides on the next plan, from a copy of the committed state.
type planner struct {
	compactionState
	start, stable, end int64
	revision           int
	settings           *topic.Settings
	log                *log.Log
	now                time.Time
}

// next returns the command for the next plan, and whether that is due. firstTombstone is the offset
// of the first tombstone that the latest plan kept.
func (p *planner) next(firstTombstone int64) (c command, due bool, err error) {
	end, err := p.dueEnd()
	if err != nil {
		return command{}, false, err
	}
	horizon := p.horizon(p.now, p.settings.DeleteRetention)
	due = end > p.latest.end || horizon > p.latest.horizon && firstTombstone < horizon
	return command{kind: planCompaction, offset: end, tombstones: horizon}, due, nil
}

// dueEnd returns the offset up to which to compact. To bound the work per byte written, new records
// wait until they reach min.cleanable.dirty.ratio of the log, and also fill a segment or reach a
// segment's age. max.compaction.lag.ms overrides both.
func (p *planner) dueEnd() (int64, error) {
	from, to := max(p.start, p.latest.end), p.stable
	// A record that consumers cannot see yet must not replace one that they can.
	if lag := plus(p.settings.MinCompactionLag, p.settings.Delay); lag > 0 && from < to {
		young, err := appendedAfter(p.log, p.now.Add(-lag))
		if err != nil {
			return 0, err
		}
		to = min(to, young)
	}
	if from >= to {
		return p.latest.end, nil
	}

	maxWait := p.settings.MaxCompactionLag
	dirty := p.dirtyShare(to-from, p.end)
	if float64(dirty) >= p.settings.MinCleanableRatio*float64(dirty+p.cleanBytes()) {
		if dirty >= p.settings.SegmentBytes {
			return to, nil
		}
		if maxWait <= 0 || maxWait > p.settings.SegmentAge {
			maxWait = p.settings.SegmentAge
		}
	}
	if maxWait > 0 {
		if young, err := appendedAfter(p.log, p.now.Add(-maxWait)); err != nil || young > from {
			return to, err
		}
	}
	return p.latest.end, nil
}

// cleanBytes estimates the size of the compacted part of the log. It takes the lesser of two upper
// bounds.
func (p *planner) cleanBytes() int64 {
	var touched, total int64
	for _, s := range p.log.Segments() {
		total += s.Bytes
		if s.FirstOffset < p.latest.end {
			touched += s.Bytes
		}
	}
	return max(0, min(touched, total-p.dirtyBytes))
}
