package delayq

import (
	"cmp"
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// A backup holds a staging partition's pending records with their append times, from which a restore
// works out the same due times. It cuts the staging partition first and the target afterwards, so a record
// that is released in between is in both. The target's cursor tells which those are, given the runs that
// were sealed meanwhile. A cut therefore collects those runs until it is told the cursor.

// maxCutTickets bounds the later runs that a cut collects. The records of any further ones can repeat.
const maxCutTickets = 1_000_000

// cut is the pending records at one moment. It lasts as long as its owner's pin.
type cut struct {
	id uint64

	// Queue.mu guards these until resolved is set.
	runs     []run
	tickets  int // in the runs that were sealed after the cut
	resolved bool

	// resolve turns these into the pending records and the delays.
	resolving sync.Once
	records   *heldRecords
	open      []effects
	names     *frozenNames
	delays    backupmsg.Delays
}

// Cut is Partition.Cut for a staging partition, which the owner must have pinned. The view's snapshot
// replaces the owner's earlier one.
func (q *Queue) Cut(ctx context.Context, owner uint64) (backupmsg.View, error) {
	v, err := q.staging.Cut(ctx)
	if err != nil {
		return v, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.dropLapsedCuts()
	c := q.state.cut()
	q.cuts[owner] = c
	// The partition's state is a step ahead of ours while an entry is being applied.
	v.End, v.Snapshot = c.records.end, &backupmsg.Snapshot{ID: c.id, Source: uint64(q.group)}
	return v, nil
}

func (s *state) cut() *cut {
	c := &cut{id: rand.Uint64(), runs: slices.Clip(s.runs), records: s.records.clone()}
	for _, g := range s.open {
		c.open = append(c.open, effects{tickets: pile{slabs: slices.Clone(g.tickets.slabs)}, named: g.named})
	}
	if s.names != nil {
		c.names = s.names.frozen()
	}
	return c
}

// dropLapsedCuts needs q.mu.
func (q *Queue) dropLapsedCuts() {
	maps.DeleteFunc(q.cuts, func(owner uint64, _ *cut) bool { return !q.staging.Pinned(owner) })
}

// collect adds a run that was sealed after the cut.
func (c *cut) collect(r run) {
	if !c.resolved && c.tickets < maxCutTickets {
		c.runs, c.tickets = append(c.runs, r), c.tickets+len(r.tickets)
	}
}

// resolve drops the records that are in open transactions, or that the cursor covers.
func (c *cut) resolve(delivered cursor) {
	for _, g := range c.open {
		g.tickets.each(func(t ticket) { c.records.free(t.offset) })
		for _, change := range g.named {
			c.records.free(change.offset)
		}
	}
	c.delays.NamedFrom = math.MaxInt64
	declared := map[int64]*backupmsg.Schedule{}
	if c.names != nil {
		c.delays.Schedules = make([]backupmsg.Schedule, len(c.names.schedules))
		for i, s := range c.names.schedules {
			c.delays.Schedules[i] = backupmsg.Schedule{Offset: s.offset, Anchor: s.anchor, After: s.after, Last: s.last}
			declared[s.offset] = &c.delays.Schedules[i]
			if s.sealed >= s.since { // its tick may be of an earlier record with the same timing
				declared[s.sealed] = &c.delays.Schedules[i]
			}
			c.delays.NamedFrom = min(c.delays.NamedFrom, s.offset)
		}
		for _, bucket := range c.names.ids.buckets {
			for _, e := range bucket {
				c.delays.NamedFrom = min(c.delays.NamedFrom, e.offset)
			}
		}
	}
	for _, r := range c.runs {
		released := len(r.tickets) - len(delivered.rest(r))
		for i, t := range r.tickets {
			s := declared[t.offset]
			switch {
			case s != nil && i < released:
				s.After, s.Last = max(s.After, t.due), t.due
			case s != nil && t.due == s.Last: // the restored schedule seals this tick again
				s.After, s.Last = t.due-1, 0
			}
			if s == nil && i < released || s != nil && t.offset != s.Offset {
				c.records.free(t.offset)
			}
		}
	}
	c.runs, c.open, c.names = nil, nil, nil
}

// Export is Partition.Export for a view from Cut. It visits only the records that were pending then, and
// that the target's cursor at its own cut does not cover. Their batches have no producer.
func (q *Queue) Export(ctx context.Context, req *backupmsg.ExportRequest, maxBytes int, visit func(backupmsg.Entry) error) (next int64, delays *backupmsg.Delays, err error) {
	c, err := q.resolvedCut(ctx, req)
	if err != nil {
		return 0, nil, err
	}
	from, found := c.records.firstFrom(req.From), int64(0)
	next, err = q.staging.Export(req.View, from, nil, maxBytes, func(e backupmsg.Entry) (err error) {
		var held int64
		e.Batch, held, err = c.pendingIn(e.Batch, from)
		if found += held; e.Batch == nil {
			return err
		}
		return visit(e)
	})
	switch {
	case err != nil:
		return 0, nil, err
	case found != c.records.Count(from, next): // a snapshot install has brought a log that was swept
		return 0, nil, backupmsg.Deleted
	}
	if next = c.records.firstFrom(next); next >= req.View.End {
		delays = &c.delays
	}
	return next, delays, nil
}

// pendingIn returns the pending records of a batch from an offset on, or nil if there are none. It may
// change b. held also counts the records that a restore has no use for.
func (c *cut) pendingIn(b batch.Batch, from int64) (pending batch.Batch, held int64, err error) {
	if c.records.Count(b.BaseOffset(), b.LastOffset()+1) == 0 {
		return nil, 0, nil
	}
	pending, err = b.Filter(batch.Compression{}, func(r batch.Record) bool {
		if r.Offset < from || c.records.find(r.Offset) == nil {
			return false
		}
		held++
		return !c.isStaleDeclaration(r)
	})
	if err != nil || pending.Count() == 0 {
		return nil, held, err
	}
	pending.DropProducer()
	return pending, held, nil
}

// isStaleDeclaration reports whether r was held only for a last tick of a schedule that has since been
// deleted or given another timing.
func (c *cut) isStaleDeclaration(r batch.Record) bool {
	if d, err := directiveOf(r, false); err == nil && r.Offset < c.delays.NamedFrom && d.isDelay() {
		return false
	}
	d, _ := directiveOf(r, true)
	_, current := slices.BinarySearchFunc(c.delays.Schedules, r.Offset, func(s backupmsg.Schedule, offset int64) int { return cmp.Compare(s.Offset, offset) })
	return d.header == delaymsg.Schedule && !current
}

func (q *Queue) resolvedCut(ctx context.Context, req *backupmsg.ExportRequest) (*cut, error) {
	if _, err := q.staging.View(); err != nil {
		return nil, err
	}
	delivered, err := decodeDelivery(req.Delivered)
	if err != nil || len(delivered.cursor) > maxSteps+1 || req.View.Snapshot == nil {
		return nil, kafkaerr.New(kerr.InvalidRequest, "the export of a staging partition needs a snapshot, and its target's cursor")
	}
	q.mu.Lock()
	q.dropLapsedCuts()
	c := q.cuts[req.Owner]
	resolved := c != nil && c.resolved
	q.mu.Unlock()
	if c == nil || c.id != req.View.Snapshot.ID {
		return nil, backupmsg.Unpinned
	}
	if !resolved {
		// This applies every run that the target's leader can have seen.
		if _, err := q.staging.Cut(ctx); err != nil {
			return nil, err
		}
		q.mu.Lock()
		c.resolved = true
		q.mu.Unlock()
	}
	c.resolving.Do(func() { c.resolve(delivered.cursor) })
	return c, nil
}
