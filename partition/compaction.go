package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

const noTombstone = math.MaxInt64

// cleaner records how far this replica has compacted its own log. It is not replicated.
type cleaner struct {
	mu                  iolock.Mutex // held throughout a compaction
	maxKeys, maxSpilled int          // in one pass
	log                 *log.Log     // the log that the fields below describe; a snapshot install replaces it

	done           uint64 // index of the last plan carried out
	clean          int64  // no key occurs twice below this offset
	firstTombstone int64  // offset of the first tombstone that the last plan kept

	swept map[extent]int64 // how many records Sweep left in each segment

	finished atomic.Pointer[progress] // a copy of log and done, for readers that cannot wait for mu
}

// progress is the index of the last plan that was carried out on a log.
type progress struct {
	log   *log.Log
	index uint64
}

func (c *cleaner) publishProgress() {
	if now, was := (progress{c.log, c.done}), c.finished.Load(); c.done > 0 && (was == nil || *was != now) {
		c.finished.Store(new(now))
	}
}

// Compact plans a compaction if this replica leads and one is due, and on any
// replica carries out the latest plan. Call it every few seconds.
func (p *Partition) Compact(ctx context.Context) error {
	if !p.cleaner.mu.TryLock() {
		return nil
	}
	defer p.cleaner.mu.Unlock()
	lg := p.group.Log()
	if lg == nil {
		return nil
	}
	first := lg.Bounds().FirstIndex
	// If retention deleted segments meanwhile, that is what ended the rewrite, and is no failure.
	if err := p.cleaningError(p.compact(ctx, lg)); err != nil && lg.Bounds().FirstIndex == first {
		return fmt.Errorf("compact %s: %w", p.name, err)
	}
	return nil
}

func (p *Partition) compact(ctx context.Context, lg *log.Log) error {
	// A plan is carried out even if the policy has changed since, or replicas
	// would differ.
	if err := p.followPlan(ctx, lg); err != nil {
		return err
	}
	l := p.leader.Load()
	if !p.settings.Load().Compact || l == nil || !l.session.Serving() {
		return nil
	}
	if catalog, _, _ := p.tiered(); !catalog.Empty() {
		return nil // a tombstone must outlast the values in the store
	}
	planner := p.planner(lg)
	c, due, err := planner.next(p.cleaner.firstTombstone)
	if due && planner.settings.DefaultPolicy {
		planner.stable = p.unspared(ctx, c.offset)
		c, due, err = planner.next(p.cleaner.firstTombstone)
	}
	if err != nil || !due || !planner.settings.Compact || !p.isCurrent(ctx, planner.settings) {
		return err
	}
	if _, pinned := p.pins.first(); pinned {
		return nil
	}
	if err := l.commit(ctx, c); err != nil {
		return err
	}
	return p.followPlan(ctx, lg)
}

func (p *Partition) planner(lg *log.Log) *planner {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &planner{
		compactionState: p.state.compaction, start: p.state.start, stable: p.state.private.before(p.state.lastStableOffset()),
		end: p.state.highWatermark, revision: p.revision,
		settings: p.settings.Load(), log: lg, now: p.Now(),
	}
}

// followPlan carries out the latest plan, which covers all earlier ones.
func (p *Partition) followPlan(ctx context.Context, lg *log.Log) error {
	c, committed := &p.cleaner, p.planner(lg)
	goal := committed.latest
	if c.log != lg {
		if err := c.loadProgress(lg, committed.previous, goal); err != nil {
			return err
		}
	}
	defer c.publishProgress()
	if c.done >= goal.index {
		return nil
	}
	began, bytesBefore := time.Now(), lg.Bounds().Bytes
	if segments := lg.Segments(); segments[len(segments)-1].FirstIndex <= goal.index {
		if err := lg.Roll(); err != nil {
			return err
		}
	} else if err := p.group.Rewrite(ctx, goal.index+1, goal.index+1, nil); err != nil {
		// The log has rolled past the plan, so an earlier attempt may have been refused. Rewriting
		// an empty range checks cheaply whether replication still refuses, before all the keys are
		// read again.
		return err
	}

	for maySpill := c.maxSpilled > c.maxKeys; c.done < goal.index; {
		err := p.runPass(ctx, committed, maySpill)
		if errors.Is(err, log.ErrScratch) {
			p.logger.Info("a compaction cannot keep its keys on disk, and takes more passes", "partition", p.name, "cause", err)
			maySpill = false
		} else if err != nil {
			return err
		}
	}
	p.forgetAborted(goal.end, committed.revision)
	p.logger.Debug("compacted", "partition", p.name, "end", goal.end,
		"bytes_before", bytesBefore, "bytes_after", lg.Bounds().Bytes, "took", time.Since(began))
	return nil
}

// runPass compacts as much of the latest plan's range as one rewrite of the log can.
func (p *Partition) runPass(ctx context.Context, committed *planner, maySpill bool) error {
	c, lg, goal := &p.cleaner, committed.log, committed.latest
	dirty := min(max(c.clean, committed.start), goal.end)
	mapped := newKeyMap()
	end, err := mapped.load(ctx, lg, dirty, goal.end, c.maxKeys, p.isAborted)
	if err != nil {
		return err
	}
	var keys keyIndex = mapped
	if end < goal.end && maySpill {
		scratch, err := lg.NewScratch()
		if err != nil {
			return err
		}
		defer scratch.Close()
		spilled := &spill{scratch: scratch}
		keys = spilled
		if end, err = spilled.load(ctx, lg, committed.start, dirty, goal.end, c.maxSpilled, p.isAborted); err != nil {
			return err
		}
	}
	pass := &pass{p: p, log: lg, goal: goal, previous: committed.previous, keys: keys,
		start: committed.start, end: end, firstTombstone: noTombstone, awaitingMarker: map[int64]bool{}}
	if err := pass.run(ctx); err != nil {
		return err
	}
	if c.clean = end; end == goal.end {
		c.done, c.firstTombstone = goal.index, pass.firstTombstone
	}
	return nil
}

func (p *Partition) isAborted(b batch.Batch) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, aborted := p.state.transactions.abortedSpan(b)
	return aborted
}

// forgetAborted drops the aborted transactions that a compaction has removed from the log. It does
// nothing if a snapshot install has replaced the log since that revision.
func (p *Partition) forgetAborted(below int64, revision int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if revision == p.revision {
		p.state.transactions.forgetAborted(below)
		p.revision++
	}
}

// loadProgress finds out which of the plans have been carried out on a newly opened log. The entry
// of such a plan has been overwritten with a compacted command.
func (c *cleaner) loadProgress(lg *log.Log, plans ...plan) error {
	c.done, c.clean, c.firstTombstone = 0, 0, noTombstone
	view := log.View{Copy: true}
	defer view.Release()
	for _, p := range plans {
		if p.index == 0 {
			continue
		}
		view.Release()
		if p.index < lg.Bounds().FirstIndex {
			// Retention has deleted the plan's entry, and so every record that the plan covers.
			c.done, c.clean, c.firstTombstone = p.index, p.end, noTombstone
			continue
		}
		if err := lg.ReadIndex(&view, p.index, p.index+1, 1); err != nil {
			return err
		}
		if len(view.Entries) == 0 {
			return replication.ErrBusy // a snapshot install has replaced the state, but not yet the log
		}
		note, err := decodeCommand(view.Entries[0].Data)
		if err != nil {
			return fmt.Errorf("cannot read the plan at index %d: %w", p.index, err)
		}
		if note.kind == compacted {
			c.done, c.clean, c.firstTombstone = p.index, p.end, note.tombstones
		}
	}
	c.log = lg
	return nil
}
