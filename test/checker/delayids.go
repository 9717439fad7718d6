package checker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// DelayIDs is the workload of delayed records with ids. One idempotent writer sends, replaces and
// cancels them, so the order of all changes is known. In the end, the last change to each id must
// have been released if it was due soon, or be the only one pending if it was not.
type DelayIDs struct {
	Topic Topic         // with one partition
	Skew  time.Duration // as in Staged

	staged  Staged
	changes []idChange       // by the writer's serial
	pending map[int64]string // ids by staging offset; nil until they have been listed
}

type idChange struct {
	id   string
	kind changeKind
}

type changeKind int

const (
	dueSoon changeKind = iota
	dueNextYear
	cancelByID
	changeKinds
)

// Prepare implements Workload.
func (w *DelayIDs) Prepare(ctx context.Context, c Cluster) error {
	w.staged = Staged{Topic: w.Topic, Skew: w.Skew}
	err := w.staged.Prepare(ctx, c)
	w.staged.schedules[0].writer.dress = w.change
	return err
}

func (w *DelayIDs) change(id ID, r batch.Record) batch.Record {
	const changesPerID, spread = 3, 60
	s := w.staged.schedules[0]
	if s.closing {
		return s.delay(id, r)
	}
	c := idChange{fmt.Sprint("order-", (id.Serial+rand.IntN(spread))/changesPerID), rand.N(changeKinds)}
	switch w.changes = append(w.changes, c); c.kind {
	case cancelByID:
		return r.WithHeader(delaymsg.CancelID, []byte(c.id))
	case dueNextYear:
		r = r.WithHeader(delaymsg.Delay, fmt.Append(nil, (365*24*time.Hour).Milliseconds()))
	default:
		r = s.delay(id, r)
	}
	return r.WithHeader(delaymsg.ID, []byte(c.id))
}

// Run implements Workload.
func (w *DelayIDs) Run(ctx context.Context) {
	var clients sync.WaitGroup
	defer clients.Wait()
	s := w.staged.schedules[0]
	clients.Go(func() { s.writer.run(ctx) })
	clients.Go(func() {
		follow(ctx, s.ledger, w.staged.cluster.Addrs, func(r record) { s.see("a reader", r, time.Now()) })
	})
}

// Finish implements Workload.
func (w *DelayIDs) Finish(ctx context.Context) error {
	err := w.staged.schedules[0].writer.flush(ctx)
	if err == nil {
		err = Persist(ctx, func() error { return w.list(ctx) })
	}
	if err != nil {
		return fmt.Errorf("the ids of %s cannot be changed and listed: %w", w.Topic.Name, err)
	}
	return w.staged.Finish(ctx)
}

func (w *DelayIDs) list(ctx context.Context) error {
	cl, err := client.Connect(ctx, client.Config{Brokers: w.staged.cluster.Addrs}, client.OwnRequests())
	if err != nil {
		return err
	}
	defer cl.Close()
	w.pending, _, err = listPending(ctx, cl, w.Topic.Name, 0)
	return err
}

// listPending returns the ids of a partition's delayed records by offset, and the first due time.
func listPending(ctx context.Context, cl *kgo.Client, topic string, partition int32) (pending map[int64]string, first int64, err error) {
	pending, first = map[int64]string{}, never
	for query := (&delaymsg.ListQuery{Limit: delaymsg.MaxListed}); ; {
		page, err := client.AskDelays(ctx, cl, delaymsg.Request{Topic: delaymsg.Staging(topic), Partition: partition, List: query})
		if err != nil {
			return nil, 0, err
		} else if len(page.Pending) == 0 {
			return pending, first, nil
		}
		for _, p := range page.Pending {
			pending[p.Offset], query.AfterDue, query.AfterOffset, first = p.ID, p.Due, p.Offset, min(first, p.Due)
		}
	}
}

// Judge implements Workload.
func (w *DelayIDs) Judge() Verdict {
	s, last := w.staged.schedules[0], map[string]int{}
	for serial, c := range w.changes {
		last[c.id] = serial
	}
	for serial, c := range w.changes {
		value, stands := ID{s.writer.writer, serial}, last[c.id] == serial
		switch {
		case c.kind != dueSoon: // it must never be released
			s.finish([]ID{value}, Refused, noOffset)
		case !stands: // its release raced the next change
			s.finish([]ID{value}, Unknown, noOffset)
		}
		switch id, listed := w.pending[s.staged[value]]; {
		case w.pending == nil || c.kind != dueNextYear:
		case stands && id != c.id:
			s.flag(Lost, "%v is the last change to %s, and is not pending with that id", value, c.id)
		case !stands && listed:
			s.flag(Revived, "%v is pending, although %s was replaced or cancelled", value, c.id)
		}
	}
	return w.staged.Judge()
}
