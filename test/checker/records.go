package checker

import (
	"context"
	"fmt"
	"sync"
)

// Records is the workload of a plain topic. Each partition has an idempotent
// writer, writers at acks=all and acks=1 that never retry, a share of the Go
// producer's messages, and a reader.
type Records struct {
	Topic Topic
	// Members is the size of a consumer group that reads the topic too. The topic
	// must then keep all its records.
	Members int
	// BrokerAssigns has the group use the consumer protocol (KIP-848), not the classic one.
	BrokerAssigns bool

	cluster Cluster
	ledgers []*ledger
	audits  []*audit
	writers []*idempotentWriter
	group   *group
}

// Prepare implements Workload.
func (w *Records) Prepare(ctx context.Context, c Cluster) error {
	w.cluster, w.ledgers = c, w.Topic.ledgers()
	for _, l := range w.ledgers {
		w.audits = append(w.audits, &audit{ledger: l})
		w.writers = append(w.writers, newIdempotentWriter(directFeed(l, c.Addrs)))
	}
	if w.Members > 0 {
		w.group = newGroup(c.Addrs, w.ledgers, w.BrokerAssigns)
	}
	return w.Topic.Create(ctx, c.Addrs)
}

// Run implements Workload.
func (w *Records) Run(ctx context.Context) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for _, writer := range w.writers {
		clients.Go(func() { writer.run(ctx) })
		clients.Go(func() { writer.writeOnce(ctx, acksAll) })
		clients.Go(func() { writer.writeOnce(ctx, acksLeader) })
		clients.Go(func() { follow(ctx, writer.ledger, writer.addrs, func(r record) { writer.observe("a reader", r) }) })
	}
	clients.Go(func() { writeWithSDK(ctx, w.cluster.Addrs, w.ledgers) })
	if w.group != nil {
		clients.Go(func() { w.group.run(ctx, w.Members) })
	}
}

// Finish implements Workload.
func (w *Records) Finish(ctx context.Context) error {
	err := finishEach(w.writers, func(writer *idempotentWriter) error {
		return writer.finish(ctx, w.cluster, w.audits[writer.partition])
	})
	if err != nil || w.group == nil {
		return err
	}
	var ends []int64
	for _, a := range w.audits {
		ends = append(ends, a.final.records[len(a.final.records)-1].offset+1)
	}
	return w.group.finish(ctx, ends)
}

// finish finishes the writer's batches first.
func (w *idempotentWriter) finish(ctx context.Context, c Cluster, a *audit) error {
	if err := w.flush(ctx); err != nil {
		return fmt.Errorf("%s does not take an idempotent producer's retry: %w", w.name, err)
	}
	return w.feed.finish(ctx, c, a)
}

// finish writes a last value, and audits the partition up to that.
func (f feed) finish(ctx context.Context, c Cluster, a *audit) error {
	last, err := f.writeLast(ctx)
	if err != nil {
		return fmt.Errorf("%s takes no writes: %w", f.name, err)
	}
	if err := a.awaitEviction(ctx, c); err != nil {
		return err
	}
	final, err := readAll(ctx, f.ledger, f.addrs, last)
	if err != nil {
		return fmt.Errorf("%s cannot be read to its end: %w", f.name, err)
	}
	return a.conclude(ctx, c, final)
}

// Judge implements Workload.
func (w *Records) Judge() (v Verdict) {
	for _, a := range w.audits {
		v.Add(a.judge(a.copies()...))
	}
	if w.group != nil {
		v.Add(w.group.judge())
	}
	return v
}
