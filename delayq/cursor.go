package delayq

import (
	"container/heap"
	"slices"
	"sort"

	"github.com/raftwood/raftwood/internal/base/codec"
)

// step says that in the runs numbered below runs, every ticket before below has
// been released.
type step struct {
	runs  int64
	below ticket
}

// cursor describes all the tickets that have been released, as steps in which runs rises and below
// falls. It usually has one step. It has more only while a later run still holds tickets that sort
// before some that have been released.
type cursor []step

// maxSteps bounds a cursor. At the limit, new runs wait for the older ones.
const maxSteps = 32

// rest returns the tickets of r that have not been released.
func (c cursor) rest(r run) []ticket {
	for _, s := range c {
		if r.number < s.runs {
			gone, _ := slices.BinarySearchFunc(r.tickets, s.below, ticket.compare)
			return r.tickets[gone:]
		}
	}
	return r.tickets
}

func (c cursor) appendTo(out []byte) []byte {
	out = codec.Append(out, int64(len(c)))
	for _, s := range c {
		out = codec.Append(out, s.runs, s.below.due, s.below.offset)
	}
	return out
}

func readCursor(in *codec.Reader) (c cursor) {
	for range in.Count() {
		c = append(c, step{runs: in.Int(), below: ticket{in.Int(), in.Int()}})
	}
	return c
}

// delivery is what the target stores with each release.
type delivery struct {
	cursor cursor
	late   lateTicks
}

func (d delivery) encode() []byte {
	out := d.cursor.appendTo(encodeVersion(nil, len(d.late) > 0))
	if len(d.late) > 0 {
		out = d.late.appendTo(out)
	}
	return out
}

func decodeDelivery(data []byte) (d delivery, err error) {
	if len(data) == 0 {
		return d, nil
	}
	in, named := decode(data)
	if d.cursor = readCursor(in); named {
		d.late = readLateTicks(in)
	}
	return d, finish(in, "release cursor")
}

// merger merges the runs into one sequence of the tickets that have not been released. It belongs
// to one leader term of the target, and is ahead of what the target has committed.
type merger struct {
	delivery
	named   bool     // the staging partition may have schedules
	built   dueTimes // the due times in the last batch built
	builtAt int64
	adopted int64 // the runs numbered below it are in heads, or done
	heads   runHeap
}

// adopt adds the new runs to the merge. It adds none while this staging replica lacks runs
// that the cursor covers, since the cursor's next step would mark the missing runs as released.
func (m *merger) adopt(s *sealedRuns) {
	m.named = s.named
	if s.nextRun <= m.adopted {
		return
	}
	upTo := s.nextRun
	if n := len(m.cursor); n > 0 && upTo < m.cursor[n-1].runs {
		return
	} else if n >= maxSteps {
		upTo = m.cursor[n-1].runs
	}
	first := sort.Search(len(s.runs), func(i int) bool { return s.runs[i].number >= m.adopted })
	for _, r := range s.runs[first:] {
		if r.number >= upTo {
			break
		}
		if rest := m.cursor.rest(r); len(rest) > 0 {
			heap.Push(&m.heads, rest)
		}
	}
	m.adopted = upTo
}

// next returns the first ticket, or one that is never due.
func (m *merger) next() ticket {
	if len(m.heads) == 0 {
		return ticket{due: never}
	}
	return m.heads[0][0]
}

// pop removes the first ticket.
func (m *merger) pop() {
	if m.heads[0] = m.heads[0][1:]; len(m.heads[0]) == 0 {
		heap.Pop(&m.heads)
	} else {
		heap.Fix(&m.heads, 0)
	}
}

// mark returns the encoded cursor that covers all that has been popped.
func (m *merger) mark() []byte {
	latest := step{runs: m.adopted, below: m.next()}
	m.cursor = append(slices.DeleteFunc(m.cursor, func(s step) bool { return s.below.compare(latest.below) <= 0 }), latest)
	return m.encode()
}

// runHeap orders what is left of some runs by their first tickets.
type runHeap [][]ticket

func (h runHeap) Len() int           { return len(h) }
func (h runHeap) Less(i, j int) bool { return h[i][0].compare(h[j][0]) < 0 }
func (h runHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *runHeap) Push(x any)        { *h = append(*h, x.([]ticket)) }

func (h *runHeap) Pop() any {
	last := len(*h) - 1
	(*h)[last], *h = nil, (*h)[:last]
	return nil
}
