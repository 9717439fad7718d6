package checker

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

const tickMillis = 1000

// Ticks is the workload of a recurring schedule, which is declared again and again. Its ticks must
// keep their phase, come once each and never early, and go on once the cluster has healed.
type Ticks struct {
	Topic Topic         // with one partition
	Skew  time.Duration // as in Staged

	cluster Cluster
	ledger  *ledger
	seen    map[int64]tick // by offset
	final   map[int64]tick // nil until the final read is done
}

type tick struct{ due, releasedAt int64 }

// Prepare implements Workload.
func (w *Ticks) Prepare(ctx context.Context, c Cluster) error {
	w.cluster, w.ledger, w.seen = c, w.Topic.ledgers()[0], map[int64]tick{}
	if err := w.Topic.createStaged(ctx, c.Addrs); err != nil {
		return err
	}
	link := NewLink(c.Addrs...)
	defer link.Close()
	return Persist(ctx, func() error { return w.declare(link) })
}

func (w *Ticks) declare(link *Link) error {
	r := batch.Record{Time: time.Now().UnixMilli()}.WithHeader(delaymsg.Schedule, []byte("s")).WithHeader(delaymsg.Every, fmt.Append(nil, tickMillis))
	b, _ := batch.Build(batch.None, noProducer, r) // only compression can fail
	_, err := link.Produce(ProduceRequest(delaymsg.Staging(w.Topic.Name), 0, acksAll, b))
	return err
}

// Run implements Workload.
func (w *Ticks) Run(ctx context.Context) {
	var clients sync.WaitGroup
	defer clients.Wait()
	clients.Go(func() { follow(ctx, w.ledger, w.cluster.Addrs, func(r record) { w.see(r) }) })
	link := NewLink(w.cluster.Addrs...)
	defer link.Close()
	for notify.Sleep(ctx, rand.N(tickMillis*time.Millisecond*3/2), nil) {
		_ = w.declare(link) // stored or not, it must change nothing
	}
}

func (w *Ticks) see(r record) tick {
	due, err := strconv.ParseInt(r.headers[delaymsg.DueAt], 10, 64)
	t := tick{due, r.time}
	switch first, again := w.seen[r.offset]; {
	case err != nil:
		w.ledger.flag(Garbled, "offset %d has the headers %v", r.offset, r.headers)
	case !again:
		w.seen[r.offset] = t
	case first != t:
		w.ledger.flag(Diverged, "offset %d holds the ticks %v and %v", r.offset, first, t)
	}
	return t
}

// Finish implements Workload. It reads all the ticks, and then waits for another.
func (w *Ticks) Finish(ctx context.Context) error {
	c := cursor{w.ledger, NewLink(w.cluster.Addrs...), noOffset}
	defer c.link.Close()
	final, before := map[int64]tick{}, -1
	return Persist(ctx, func() error {
		records, atEnd, err := c.read()
		for _, r := range records {
			final[r.offset] = w.see(r)
		}
		switch {
		case err != nil:
			return fmt.Errorf("%s cannot be read: %w", w.ledger.name, err)
		case atEnd && before < 0:
			before = len(final)
		case atEnd && len(final) > before:
			w.final = final
			return nil
		}
		return fmt.Errorf("%s gets no tick after its first %d", w.ledger.name, len(final))
	})
}

// Judge implements Workload.
func (w *Ticks) Judge() Verdict {
	var ticks []tick
	for i, offset := range slices.Sorted(maps.Keys(w.seen)) {
		t := w.seen[offset]
		_, kept := w.final[offset]
		switch ticks = append(ticks, t); {
		case w.final != nil && !kept:
			w.ledger.flag(Lost, "the final read lacks the tick at offset %d", offset)
		case t.releasedAt < t.due:
			w.ledger.flag(Early, "the tick of %d was released at %d", t.due, t.releasedAt)
		case i > 0 && t.due <= ticks[i-1].due:
			w.ledger.flag(Duplicated, "the tick of %d follows that of %d", t.due, ticks[i-1].due)
		case (t.due-ticks[0].due)%tickMillis != 0:
			w.ledger.flag(Garbled, "the tick of %d is out of step with that of %d", t.due, ticks[0].due)
		// An outage that ends in another can leave two overdue ticks, but never three.
		case i > 1 && w.Skew == 0 && t.due <= ticks[i-2].releasedAt:
			w.ledger.flag(Duplicated, "the missed ticks %v did not collapse", ticks[i-2:])
		}
	}
	w.ledger.found.Reads = len(ticks)
	return w.ledger.found
}
