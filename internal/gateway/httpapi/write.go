package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

const (
	// batchBytes is what is put into one batch, if a topic takes that much.
	batchBytes = 768 << 10
	// parallelWrites is how many partitions one request writes to at once.
	parallelWrites = 32
)

// A failure is why some records have no offset.
type failure struct {
	cause       error
	maybeStored bool
}

// A share is a request's records for one partition. It makes its own batches, and not through
// the SDK, since an idempotency key must give the same ones on any broker.
type share struct {
	*caller
	client    *kgo.Client
	topic     layout
	partition int32
	drafts    []*draft
	numbering numbering
}

// write sets the outcome of each draft. After an error, nothing was stored.
func (c *caller) write(topic, idempotencyKey string, drafts []draft) error {
	ctx, cancel := c.api.bounded()
	defer cancel()
	cl, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer cl.Release()
	shares, err := c.divide(ctx, cl.Client, topic, idempotencyKey, drafts)
	if err != nil {
		return err
	}
	var writing errgroup.Group
	writing.SetLimit(parallelWrites)
	for _, s := range shares {
		writing.Go(func() error { s.write(ctx, idempotencyKey); return nil })
	}
	return writing.Wait()
}

// divide places keys as the SDK and Kafka's Java client do. The records without a key stay together.
func (c *caller) divide(ctx context.Context, cl *kgo.Client, topic, idempotencyKey string, drafts []draft) (shares []*share, err error) {
	target, err := find(ctx, cl, topic, creating)
	if err != nil {
		return nil, err
	}
	staging := target
	if _, named := delaymsg.Target(topic); !named && slices.ContainsFunc(drafts, func(d draft) bool { return d.delayed }) {
		if staging, err = find(ctx, cl, delaymsg.Staging(topic), fresh); err != nil {
			return nil, err
		}
	}
	var idPartitions int32
	if slices.ContainsFunc(drafts, func(d draft) bool { return d.delayID != nil }) {
		if idPartitions, err = client.IDPartitions(ctx, cl, staging.name); err != nil {
			return nil, err
		}
	}
	count := min(len(target.leaders), len(staging.leaders))
	keyless := c.pickPartition(target.leaders[:count], idempotencyKey)
	byKey, probe := kgo.StickyKeyPartitioner(nil).ForTopic(topic), new(kgo.Record)
	plain, delayed := make([]*share, count), make([]*share, count)
	for i := range drafts {
		d := &drafts[i]
		if d.partition < 0 && d.delayID != nil {
			d.partition = delaymsg.PartitionOf(d.delayID, idPartitions)
		}
		switch probe.Key = d.Key; {
		case int(d.partition) >= count:
			return nil, layout{name: topic, leaders: target.leaders[:count]}.check(d.partition)
		case d.partition >= 0:
		case d.Key != nil:
			d.partition = int32(byKey.Partition(probe, count))
		default:
			d.partition = keyless
		}
		to, s := target, &plain[d.partition]
		if d.delayed {
			to, s = staging, &delayed[d.partition]
		}
		if *s == nil {
			*s = &share{caller: c, client: cl, topic: to, partition: d.partition}
			shares = append(shares, *s)
		}
		(*s).drafts = append((*s).drafts, d)
	}
	return shares, nil
}

// pickPartition takes turns among those with a leader, unless a repeated request must find the same.
func (c *caller) pickPartition(leaders []int32, idempotencyKey string) (partition int32) {
	if idempotencyKey != "" {
		return int32(hashOf(idempotencyKey) % uint64(len(leaders)))
	}
	for range leaders {
		if partition = int32(c.account.turn.Add(1) % uint32(len(leaders))); leaders[partition] >= 0 {
			break
		}
	}
	return partition
}

// write stops at the first failure, so that what is stored is in order and has no hole.
func (s *share) write(ctx context.Context, idempotencyKey string) {
	if idempotencyKey != "" {
		s.numbering = keyed{s.rights, idempotencyKey}
	} else if l, err := s.account.takeLane(ctx, s.client); err != nil {
		s.fail(0, len(s.drafts), &failure{cause: err})
		return
	} else {
		s.numbering = l
		defer s.account.returnLane(l)
	}
	for from, to := 0, 0; from < len(s.drafts); from = to {
		for size := 0; to < len(s.drafts) && (to == from || size+s.drafts[to].BuiltBytes() <= batchBytes); to++ {
			size += s.drafts[to].BuiltBytes()
		}
		if !s.store(ctx, from, to) {
			return
		}
	}
}

// store writes some drafts as one batch, or in halves if the topic takes none so large.
func (s *share) store(ctx context.Context, from, to int) bool {
	records := make([]batch.Record, to-from)
	for i := range records {
		records[i] = s.drafts[from+i].Record
	}
	where := spot{s.topic.id, s.partition, int64(from)}
	b, err := batch.Build(batch.None, s.numbering.next(where, records), records...)
	offset, f := int64(0), &failure{cause: err}
	if err == nil {
		offset, f = s.produce(ctx, b)
	}
	f = s.numbering.done(where, len(records), f)
	switch half := (from + to) / 2; {
	case f == nil:
		for i, d := range s.drafts[from:to] {
			d.Offset = offset + int64(i)
		}
		return true
	case half > from && !f.maybeStored && errors.Is(f.cause, kerr.MessageTooLarge):
		return s.store(ctx, from, half) && s.store(ctx, half, to)
	}
	s.fail(from, to, f)
	return false
}

func (s *share) fail(from, to int, f *failure) {
	f.cause = fmt.Errorf("partition %d of topic %q: %w", s.partition, s.topic.name, f.cause)
	unsent := &failure{cause: f.cause}
	for i := from; i < len(s.drafts); i++ {
		if s.drafts[i].failure = f; i >= to {
			s.drafts[i].failure = unsent
		}
	}
}

// produce repeats a batch until it has a verdict, which its numbering makes safe.
func (s *share) produce(ctx context.Context, b batch.Batch) (offset int64, _ *failure) {
	var maybeStored, stale bool
	err := client.Retry(ctx, passing, func() (err error) {
		if stale {
			if err := s.refresh(ctx); err != nil {
				return err
			}
		}
		leader := s.topic.leaders[s.partition]
		if stale = true; leader < 0 {
			return kerr.LeaderNotAvailable
		}
		offset, err = s.request(ctx, leader, b)
		maybeStored = maybeStored || leavesDoubt(err)
		if err == nil && leader != s.api.cfg.ID { // or else this broker has counted it already
			s.api.cfg.Quotas.Charge(s.payer(), quota.Produce, float64(len(b)))
		}
		return err
	})
	if err != nil {
		return 0, &failure{err, maybeStored}
	}
	return offset, nil
}

func (s *share) refresh(ctx context.Context) error {
	l, err := describe(ctx, s.client, s.topic.name, fresh)
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && l.id != s.topic.id {
		if deleted, _ := client.Deleted(ctx, s.client, s.topic.id); deleted {
			return refuse(http.StatusServiceUnavailable, "topic %q has just been deleted; send again", s.topic.name)
		}
		return kerr.UnknownTopicID
	} else if err == nil && int(s.partition) < len(l.leaders) {
		s.topic = l
	}
	return err
}

func (s *share) request(ctx context.Context, leader int32, b batch.Batch) (offset int64, err error) {
	req := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 5000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: s.topic.name, TopicID: s.topic.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: s.partition, Records: b}},
	}}}
	resp, err := req.RequestWith(ctx, s.client.Broker(int(leader)))
	if err != nil {
		return 0, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return 0, kerr.UnknownServerError
	}
	p := resp.Topics[0].Partitions[0]
	return p.BaseOffset, client.Refusal(p.ErrorCode, p.ErrorMessage)
}

// leavesDoubt reports whether the batch of a request that failed so may be stored all the same.
func leavesDoubt(err error) bool {
	if code, coded := errors.AsType[*kerr.Error](err); coded {
		return code == kerr.UnknownServerError || code.Retriable && code != kerr.NotEnoughReplicas && code != kerr.UnknownTopicID
	}
	failed, _ := errors.AsType[*net.OpError](err)
	return err != nil && (failed == nil || failed.Op != "dial")
}
