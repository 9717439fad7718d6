package checker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const maxRelayedAtOnce = 200

// Relay is the workload of offsets inside transactions. Each partition of Topic has a
// client that copies its records to a second topic, commits their offset in the same
// transaction, and aborts at random. The client keeps no position but the group's, so
// the output equals the input only if records and offsets always commit together.
type Relay struct {
	Topic Topic

	cluster Cluster
	lanes   []*lane
}

// lane is one partition of each topic. A value has the same id in both.
type lane struct {
	addrs   []string
	in, out *audit
	commits int
}

func (w *Relay) output() Topic {
	out := w.Topic
	out.Name += ".out"
	return out
}

// Prepare implements Workload.
func (w *Relay) Prepare(ctx context.Context, c Cluster) error {
	w.cluster = c
	outs := w.output().ledgers()
	for i, in := range w.Topic.ledgers() {
		outs[i].unordered = true // judge compares the order with the input's
		w.lanes = append(w.lanes, &lane{addrs: c.Addrs, in: &audit{ledger: in}, out: &audit{ledger: outs[i]}})
	}
	if err := w.Topic.Create(ctx, c.Addrs); err != nil {
		return err
	}
	return w.output().Create(ctx, c.Addrs)
}

// Run implements Workload.
func (w *Relay) Run(ctx context.Context) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for _, l := range w.lanes {
		clients.Go(func() { directFeed(l.in.ledger, l.addrs).writeOnce(ctx, acksAll) })
		clients.Go(func() {
			for notify.Sleep(ctx, pace, nil) {
				_ = l.relayUpTo(ctx, never) // after a failure, a new client fences the old
			}
		})
	}
}

func (l *lane) group() string { return l.in.topic + "-relays" }

// relayUpTo runs one client until it fails, or the group's offset has reached end.
func (l *lane) relayUpTo(ctx context.Context, end int64) error {
	return transact(ctx, l.addrs, l.in.name, func(cl *kgo.Client) error {
		if _, _, err := cl.ProducerID(ctx); err != nil { // which ends what the last client left open
			return err
		}
		coordinator, input := NewLink(l.addrs...), cursor{ledger: l.in.ledger, link: NewLink(l.addrs...)}
		defer coordinator.Close()
		defer input.link.Close()
		for notify.Sleep(ctx, pace, nil) {
			position, err := coordinator.committedOffset(l.group(), l.in.topic, l.in.partition, true)
			if err != nil {
				continue
			} else if position >= end {
				return nil
			}
			input.next = position
			records, _, _ := input.read() // after an error, the next read tries another broker
			// A fetch gives whole batches, and the last transaction may have ended inside one.
			if records = slices.DeleteFunc(records, func(r record) bool { return r.offset < position }); len(records) > 0 {
				if err := l.relay(ctx, cl, coordinator, records[:min(len(records), maxRelayedAtOnce)]); err != nil {
					return err
				}
			}
		}
		return ctx.Err()
	})
}

// relay is one transaction.
func (l *lane) relay(ctx context.Context, cl *kgo.Client, coordinator *Link, input []record) error {
	var ids []ID
	var output []*kgo.Record
	for _, r := range input {
		if id, ok := l.in.observe("a relay", r); ok {
			ids, output = append(ids, id), append(output, l.out.kgoRecord(id))
		}
	}
	l.out.mirror(l.in.ledger)
	if err := cl.BeginTransaction(); err != nil {
		return err
	}
	if err := cl.ProduceSync(ctx, output...).FirstErr(); err != nil {
		return err
	}
	if err := l.sendOffset(ctx, cl, coordinator, input[len(input)-1].offset+1); err != nil {
		return err
	}
	commit := rand.IntN(4) > 0
	if err := cl.EndTransaction(ctx, kgo.TransactionEndTry(commit)); err != nil || !commit {
		return err
	}
	l.commits++
	for i, id := range ids {
		l.out.finish([]ID{id}, Acknowledged, output[i].Offset)
	}
	return nil
}

// sendOffset adds the offset to the open transaction. An attempt that arrives after
// the transaction's end is harmless, since that raises the producer's epoch.
func (l *lane) sendOffset(ctx context.Context, cl *kgo.Client, coordinator *Link, offset int64) (err error) {
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.TransactionalID, req.Group = l.in.name, l.group()
	if req.ProducerID, req.ProducerEpoch, err = cl.ProducerID(ctx); err != nil {
		return err
	}
	at := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	at.Partition, at.Offset = l.in.partition, offset
	req.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: l.in.topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{at}}}
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	return Persist(ctx, func() error {
		resp, err := call[*kmsg.TxnOffsetCommitResponse](coordinator, req)
		if err != nil {
			return err
		}
		return coordinator.failFor(resp.Topics[0].Partitions[0].ErrorCode)
	})
}

// mirror gives l the ids that source has, with unknown outcomes.
func (l *ledger) mirror(source *ledger) {
	source.mu.Lock()
	defer source.mu.Unlock()
	for writer, w := range source.writers {
		if writer == len(l.writers) {
			l.addWriter(false)
		}
		l.begin(writer, len(w.writes)-len(l.writers[writer].writes))
	}
}

// Finish implements Workload.
func (w *Relay) Finish(ctx context.Context) error {
	return finishEach(w.lanes, func(l *lane) error {
		if err := directFeed(l.in.ledger, l.addrs).finish(ctx, w.cluster, l.in); err != nil {
			return err
		}
		end := l.in.final.records[len(l.in.final.records)-1].offset + 1
		if err := Persist(ctx, func() error { return l.relayUpTo(ctx, end) }); err != nil {
			return fmt.Errorf("%s is not relayed to its end: %w", l.in.name, err)
		}
		last, err := l.writeLast(ctx)
		if err != nil {
			return fmt.Errorf("%s takes no transaction: %w", l.out.name, err)
		}
		return l.out.finishCommitted(ctx, w.cluster, last)
	})
}

// writeLast commits a value of the output's own, whose marker follows all others.
func (l *lane) writeLast(ctx context.Context) (last ID, err error) {
	l.out.mirror(l.in.ledger)
	writer := l.out.addWriter(false)
	err = Persist(ctx, func() error {
		return transact(ctx, l.addrs, l.in.name, func(cl *kgo.Client) error {
			last = l.out.begin(writer, 1)[0]
			if err := cl.BeginTransaction(); err != nil {
				return err
			}
			if err := cl.ProduceSync(ctx, l.out.kgoRecord(last)).FirstErr(); err != nil {
				return err
			}
			return cl.EndTransaction(ctx, kgo.TryCommit)
		})
	})
	return last, err
}

// Judge implements Workload. Records that committed without their offset are Duplicated,
// and an offset that committed without its records has Skipped them.
func (w *Relay) Judge() (v Verdict) {
	for _, l := range w.lanes {
		v.Add(l.in.judge(l.in.copies()...))
		v.Add(l.out.judge(l.out.copies()...))
		v.Commits += l.commits
		if l.out.final == nil {
			continue
		}
		relayed := map[ID]int64{}
		for _, r := range l.out.final.records {
			id, _ := r.identify(l.out.name) // judge has reported a bad one
			relayed[id] = r.offset
		}
		previous := int64(noOffset)
		for _, r := range l.in.final.records {
			id, _ := r.identify(l.in.name)
			offset, ok := relayed[id]
			if !ok {
				v.flag(Skipped, "%s: the group has passed %v at offset %d, and %s lacks it", l.in.name, id, r.offset, l.out.name)
				continue
			}
			if offset < previous {
				v.flag(Reordered, "%s has %v at offset %d, before a record that it follows in %s", l.out.name, id, offset, l.in.name)
			}
			previous = offset
		}
	}
	return v
}
