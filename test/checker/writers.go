package checker

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/producer"
)

const (
	acksAll    = -1
	acksLeader = 1

	maxBatchRecords = 4
	window          = 4 // batches in flight; brokers remember five
)

var noProducer = batch.Producer{ID: -1, Epoch: -1, Sequence: -1}

// feed sends a ledger's values. A workload can put them through another topic.
type feed struct {
	*ledger
	addrs  []string
	via    string
	dress  func(ID, batch.Record) batch.Record
	report func([]ID, Outcome, int64)
}

func directFeed(l *ledger, addrs []string) feed {
	return feed{l, addrs, l.topic, func(_ ID, r batch.Record) batch.Record { return r }, l.finish}
}

func (f feed) request(ids []ID, from batch.Producer, acks int16) *kmsg.ProduceRequest {
	records := make([]batch.Record, len(ids))
	for i, id := range ids {
		records[i] = f.dress(id, batch.Record{Time: time.Now().UnixMilli(), Key: []byte(id.key()), Value: id.value(f.name)})
	}
	b, _ := batch.Build(batch.None, from, records...) // only compression can fail
	return ProduceRequest(f.via, f.partition, acks, b)
}

// writeOnce tries each batch once, without sequence numbers.
func (f feed) writeOnce(ctx context.Context, acks int16) {
	f.writeWhen(ctx, acks, func() bool { return true })
}

func (f feed) writeWhen(ctx context.Context, acks int16, wanted func() bool) {
	link, writer := NewLink(f.addrs...), f.addWriter(false)
	defer link.Close()
	for notify.Sleep(ctx, pace, nil) {
		if !wanted() {
			continue
		}
		ids := f.begin(writer, 1+rand.IntN(maxBatchRecords))
		offset, err := link.Produce(f.request(ids, noProducer, acks))
		outcome := outcomeOf(err)
		if outcome == Acknowledged && acks == acksLeader {
			outcome = Appended
		}
		f.report(ids, outcome, offset)
	}
}

// writeLast has one value acknowledged, and returns it.
func (f feed) writeLast(ctx context.Context) (last ID, err error) {
	link, writer := NewLink(f.addrs...), f.addWriter(false)
	defer link.Close()
	err = Persist(ctx, func() error {
		ids := f.begin(writer, 1)
		offset, err := link.Produce(f.request(ids, noProducer, acksAll))
		f.report(ids, outcomeOf(err), offset)
		last = ids[0]
		return err
	})
	return last, err
}

// idempotentWriter pipelines batches, and retries each until it is acknowledged.
type idempotentWriter struct {
	feed
	writer  int
	next    batch.Producer
	proven  bool // a batch is stored, so the broker knows which sequence comes next
	pending []pendingBatch
}

type pendingBatch struct {
	ids []ID
	req *kmsg.ProduceRequest
}

func newIdempotentWriter(f feed) *idempotentWriter {
	return &idempotentWriter{feed: f, writer: f.addWriter(true), next: noProducer}
}

func (w *idempotentWriter) run(ctx context.Context) {
	link := NewLink(w.addrs...)
	defer link.Close()
	for w.next.ID < 0 && notify.Sleep(ctx, pace, nil) {
		resp, err := call[*kmsg.InitProducerIDResponse](link, kmsg.NewPtrInitProducerIDRequest())
		if err == nil && link.failFor(resp.ErrorCode) == nil {
			w.next = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
		}
	}
	for notify.Sleep(ctx, pace, nil) {
		size := 1
		if w.proven {
			size += rand.IntN(window)
		}
		for len(w.pending) < size {
			ids := w.begin(w.writer, 1+rand.IntN(maxBatchRecords))
			w.pending = append(w.pending, pendingBatch{ids, w.request(ids, w.next, acksAll)})
			w.next.Sequence += int32(len(ids))
		}
		_ = w.sendPending(link) // what fails is sent again
	}
}

func (w *idempotentWriter) sendPending(link *Link) error {
	for _, p := range w.pending {
		if err := link.send(p.req); err != nil {
			return err
		}
	}
	for ; len(w.pending) > 0; w.pending = w.pending[1:] {
		offset, err := link.produced(w.pending[0].req)
		if err != nil {
			return err
		}
		w.report(w.pending[0].ids, Acknowledged, offset)
		w.proven = true
	}
	return nil
}

// flush fails if the brokers have forgotten the writer's place in its sequence.
func (w *idempotentWriter) flush(ctx context.Context) error {
	link := NewLink(w.addrs...)
	defer link.Close()
	return Persist(ctx, func() error { return w.sendPending(link) })
}

// writeWithSDK holds the Go producer to its word on what was not written. Its
// timeout is short, so that it often has to give up.
func writeWithSDK(ctx context.Context, addrs []string, ledgers []*ledger) {
	var p *producer.Producer
	if Persist(ctx, func() (err error) {
		p, err = producer.New(ctx, producer.Config{Brokers: addrs, Timeout: replyTimeout, NoAutoCreate: true})
		return err
	}) != nil {
		return
	}
	defer p.Close()
	writers := make([]int, len(ledgers))
	for i, l := range ledgers {
		writers[i] = l.addWriter(false)
	}
	for notify.Sleep(ctx, pace, nil) {
		for i, l := range ledgers {
			ids := l.begin(writers[i], 1)
			m := producer.Message{Topic: l.topic, Partition: &l.partition, Key: []byte(ids[0].key()), Value: ids[0].value(l.name)}
			p.SendAsync(ctx, m, func(r producer.Result, err error) {
				if err == nil {
					l.finish(ids, Acknowledged, r.Offset)
				} else if errors.Is(err, producer.ErrNotWritten) {
					l.finish(ids, Refused, noOffset)
				}
			})
		}
	}
}
