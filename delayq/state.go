package delayq

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// state is a staging partition's replicated state. It depends only on the committed entries, so it
// is the same on every replica. It does no I/O and reads no clock.
//
// A record's ticket waits in the wheel until an entry seals it, by saying that its time has come or
// is about to. From then on it cannot be cancelled, and stays in a run until a note says that it
// has reached the target.
type state struct {
	records heldRecords
	wheel   wheel // every ticket due by wheel.now has been sealed
	runs    []run // by number
	nextRun int64
	open    map[int64]*effects // transactions, by producer
	cancels cancels
	names   *names // nil until the first id or schedule

	openCancels         int64 // the cancels and named changes in all open transactions
	released, cancelled int64
}

// run is the tickets that one entry sealed, in order. They are never changed.
type run struct {
	number  int64
	tickets []ticket
}

// sealedRuns is what the target's leader needs of a state. No later entry changes it.
type sealedRuns struct {
	runs    []run
	nextRun int64
	named   bool
}

func (s *state) sealedRuns() *sealedRuns { return &sealedRuns{s.runs, s.nextRun, s.names != nil} }

// effects holds what takes effect together: the requests of one batch, or of one transaction.
type effects struct {
	tickets pile
	cancels []int64
	named   []namedChange // by offset
}

// Cancelled tickets are purged from the wheel once they outnumber the live ones by purgeSlack.
const purgeSlack = 1024

// ceilMillis converts an append time. Rounding up keeps a delay from ending early by a fraction of a
// millisecond.
func ceilMillis(nanos int64) int64 {
	return (nanos + int64(time.Millisecond) - 1) / int64(time.Millisecond)
}

// applyBatch changes nothing if it fails.
func (s *state) applyBatch(b batch.Batch, appendedAt int64) error {
	now := ceilMillis(appendedAt)
	m, isMarker := b.Marker()
	var asked requests
	if b.IsControl() && !isMarker {
		// This is a gap batch, which skips the offsets of lost records. The target's cursor may
		// cover runs that were lost with them, so new runs must have higher numbers. Records
		// make fewer runs than there are offsets. Ticks make runs without offsets, so we add.
		s.nextRun += b.LastOffset() + 1
	} else if !isMarker {
		if err := asked.read(b, now, s.names); err != nil {
			return err
		}
	}
	sealed := s.seal(now)
	s.cancels.expire(now)
	s.records.end = b.LastOffset() + 1

	producer := b.Producer().ID
	g := s.open[producer]
	if g == nil || !b.IsTransactional() {
		g = new(effects)
	}
	s.gather(g, &asked)
	if isMarker {
		delete(s.open, producer)
		if m.Commit {
			sealed = s.commit(g, now, sealed)
		} else {
			s.abort(g)
		}
	} else if !b.IsTransactional() {
		sealed = s.commit(g, now, sealed)
	} else {
		if s.open == nil {
			s.open = map[int64]*effects{}
		}
		s.open[producer] = g
		s.names.await(asked.named)
	}
	s.addRun(sealed)
	return nil
}

// requests is what the records of one batch ask for.
type requests struct {
	tickets pile
	cancels []int64 // of earlier offsets
	named   []namedChange
	held    []int64 // the offsets of tickets and declarations
}

func (q *requests) read(b batch.Batch, now int64, names *names) (unknown error) {
	q.held = make([]int64, 0, b.Count())
	err := b.Each(func(r batch.Record) bool {
		d, err := directiveOf(r, names != nil)
		switch {
		case err != nil:
			unknown = fmt.Errorf("cannot read the staged record at offset %d: %w", r.Offset, err)
			return false
		case d.isDelay():
			q.tickets.add(ticket{d.due(now), r.Offset})
		case d.header == delaymsg.Cancel && d.value < r.Offset:
			q.cancels = append(q.cancels, d.value)
		}
		if !d.isCancel() {
			q.held = append(q.held, r.Offset)
		}
		if d.name != nil {
			q.named = append(q.named, names.changeOf(d, r.Offset, now))
		}
		return true
	})
	return cmp.Or(err, unknown)
}

func (s *state) gather(g *effects, asked *requests) {
	for _, offset := range asked.held {
		s.records.hold(offset)
	}
	g.named = append(g.named, asked.named...)
	s.openCancels += int64(len(asked.named))
	if g.tickets.count == 0 {
		g.tickets = asked.tickets
	} else {
		asked.tickets.each(g.tickets.add)
	}
	for _, offset := range asked.cancels {
		if s.records.isCancellable(offset) {
			g.cancels = append(g.cancels, offset)
			s.openCancels++
		}
	}
}

func (s *state) abort(g *effects) {
	s.openCancels -= int64(len(g.cancels) + len(g.named))
	g.tickets.each(func(t ticket) { s.records.free(t.offset) })
	s.abortNamed(g.named)
}

// cancel withdraws the record at an offset, and reports whether that was still possible.
func (s *state) cancel(offset, now int64) bool {
	if !s.records.claim(offset) {
		return false
	}
	s.records.free(offset)
	s.cancels.add(cancellation{offset: offset, by: s.records.end - 1, at: now})
	s.cancelled++
	return true
}

// commit applies g's cancels and schedules its tickets. It returns sealed, with the tickets added
// that are due already.
func (s *state) commit(g *effects, now int64, sealed []ticket) []ticket {
	s.openCancels -= int64(len(g.cancels) + len(g.named))
	for _, offset := range g.cancels {
		s.cancel(offset, now)
	}
	for _, c := range g.named {
		s.commitNamed(c, now)
	}
	g.tickets.each(func(t ticket) {
		if t.due > s.wheel.now {
			s.wheel.add(t)
		} else if s.records.claim(t.offset) {
			sealed = append(sealed, t)
		}
	})
	if s.wheel.count > 2*s.records.held+purgeSlack {
		s.wheel.retain(func(t ticket) bool { return s.records.isCancellable(t.offset) })
	}
	return sealed
}

func (s *state) seal(through int64) (sealed []ticket) {
	s.wheel.advance(through, func(t ticket) {
		if s.records.claim(t.offset) {
			sealed = append(sealed, t)
		}
	})
	return sealed
}

func (s *state) addRun(sealed []ticket) {
	if len(sealed) > 0 {
		slices.SortFunc(sealed, ticket.compare)
		s.runs = append(s.runs, run{s.nextRun, sealed})
		s.nextRun++
	}
}

// applyNote changes nothing if it fails.
func (s *state) applyNote(data []byte) error {
	n, err := decodeNote(data)
	if err != nil {
		return err
	}
	if s.names == nil && n.salt != (salt{}) {
		s.names = newNames(n.salt)
	}
	s.names.resume(n.resumed)
	var left []run
	for _, r := range s.runs {
		rest := n.delivered.cursor.rest(r)
		for _, t := range r.tickets[:len(r.tickets)-len(rest)] {
			if !s.names.releaseTick(t, n.delivered.late) {
				s.records.free(t.offset)
			}
			s.released++
		}
		if len(rest) > 0 {
			left = append(left, run{r.number, rest})
		}
	}
	s.runs = left
	s.addRun(s.names.sealTicks(s.seal(n.sealThrough), n.ticks))
	return nil
}
