package zeromq

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
)

const (
	// takePause is how long one broker is waited at before the next is asked.
	takePause = 20 * time.Millisecond

	// takerIdle is kgo's longest. A broker frees the records of a connection that closes.
	takerIdle = 15 * time.Minute

	leaveTimeout    = 2 * time.Second
	maxReceiptBytes = 64
)

func notHeld(receipt string) error {
	return codedError{"not-held", fmt.Errorf("the record %q is not held: its lock has run out, it is acknowledged already, or another connection took it", receipt)}
}

// A source is what a peer takes from, and how many records at a time.
type source struct {
	queue, topic string
	limit        int
}

// A taker is one worker's membership of a share group. It is not the SDK's worker,
// which fetches ahead and confirms no acknowledgement: a peer that leaves would
// use up attempts of records that it never saw.
type taker struct {
	source
	client *kgo.Client
	abort  context.CancelFunc
	tag    string                 // keeps a receipt from an earlier connection from matching
	held   map[string]*kgo.Record // by receipt
	fetch  *fetchWatch

	mu      sync.Mutex
	refusal error // of an acknowledgement
}

func newTaker(ctx context.Context, g *Gateway, from source) (*taker, error) {
	if _, err := g.cluster.partitionCount(ctx, from.topic, false, clusterTimeout); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	if err := client.PrepareQueue(ctx, g.cluster.raw, from.queue, nil); err != nil {
		return nil, err
	}
	lifetime, abort := context.WithCancel(context.Background())
	t := &taker{source: from, abort: abort, tag: rand.Text()[:8], held: map[string]*kgo.Record{}, fetch: new(fetchWatch)}
	var err error
	t.client, err = client.Connect(ctx, g.cfg.client(),
		kgo.WithContext(lifetime), kgo.ShareGroup(from.queue), kgo.ConsumeTopics(from.topic), kgo.ShareAckCallback(t.answered),
		// Strict, kgo fetches only during a poll.
		kgo.ShareMaxRecords(int32(from.limit)), kgo.ShareMaxRecordsStrict(), kgo.WithHooks(t.fetch),
		kgo.FetchMaxWait(takePause), kgo.FetchMaxBytes(fetchBytes), kgo.ConnIdleTimeout(takerIdle))
	if err != nil {
		abort()
		return nil, err
	}
	return t, nil
}

func (t *taker) answered(_ *kgo.Client, results kgo.ShareAckResults) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refusal = cmp.Or(t.refusal, results.Error())
}

// receipt names the attempt too, since a taker passes from session to session. A late
// acknowledgement from one session must not apply to the record that another holds by then.
func (t *taker) receipt(r *kgo.Record) string {
	return fmt.Sprintf("%d:%d:%d:%s", r.Partition, r.Offset, r.DeliveryCount(), t.tag)
}

func (t *taker) issued(receipt string) bool { return strings.HasSuffix(receipt, ":"+t.tag) }

func lapsed(r *kgo.Record) bool { return time.Now().After(r.AcquisitionDeadline()) }

// busy reports whether the peer still has the lock of a record.
func (t *taker) busy() bool {
	for _, r := range t.held {
		if !lapsed(r) {
			return true
		}
	}
	return false
}

// take must not be called while the taker is busy.
func (t *taker) take(ctx context.Context, wait time.Duration) ([]*kgo.Record, error) {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for waiting.Err() == nil {
		// A poll would accept the records of the one before.
		if len(t.held) > 0 {
			_ = t.confirm(ctx, kgo.AckRelease, slices.Collect(maps.Values(t.held))) // their locks have run out
			clear(t.held)
		}
		fetches := t.fetch.poll(waiting, t.client, t.limit)
		records := fetches.Records()
		for _, r := range records {
			t.held[t.receipt(r)] = r
		}
		// A fetch that outlasted the last take may have waited here for long.
		if records = slices.DeleteFunc(records, lapsed); len(records) > 0 {
			return records, nil
		}
		for _, f := range fetches.Errors() {
			if waiting.Err() == nil && !client.Transient(f.Err) {
				return nil, f.Err
			}
		}
	}
	return nil, ctx.Err()
}

// acknowledge changes nothing if a receipt is unknown.
func (t *taker) acknowledge(ctx context.Context, ackType kgo.AckStatus, receipts []string) error {
	records := make([]*kgo.Record, len(receipts))
	for i, receipt := range receipts {
		if records[i] = t.held[receipt]; records[i] == nil || lapsed(records[i]) {
			return notHeld(receipt)
		}
	}
	if ackType != kgo.AckRenew {
		for _, receipt := range receipts {
			delete(t.held, receipt)
		}
	}
	err := t.confirm(ctx, ackType, records)
	if err != nil && ackType == kgo.AckRenew {
		// The peer gives them up on this error, so they must not keep it from a take.
		t.client.MarkAcks(kgo.AckRelease, records...)
		for _, receipt := range receipts {
			delete(t.held, receipt)
		}
	}
	return err
}

// confirm returns once the brokers have answered the acknowledgement.
func (t *taker) confirm(ctx context.Context, ackType kgo.AckStatus, records []*kgo.Record) error {
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	_ = t.flush(ctx) // an earlier refusal is not of these records
	t.client.MarkAcks(ackType, records...)
	if err := t.flush(ctx); err != nil {
		return codedError{"not-held", fmt.Errorf("the cluster did not confirm it, so the records may be delivered again: %w", err)}
	}
	return nil
}

func (t *taker) flush(ctx context.Context) error {
	err := t.client.FlushAcks(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	err, t.refusal = cmp.Or(err, t.refusal), nil
	return err
}

// close releases what is held, and leaves the group.
func (t *taker) close() {
	defer t.abort()
	defer time.AfterFunc(leaveTimeout, t.abort).Stop()
	if len(t.held) > 0 {
		t.client.MarkAcks(kgo.AckRelease, slices.Collect(maps.Values(t.held))...)
	}
	t.client.Close()
}
