package dataapi

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/partition"
)

// The first version of Produce with each feature.
const (
	// Older ones are advertised only because librdkafka will not compress otherwise.
	produceFormat2      = 3
	produceStorageError = 4
	produceZstd         = 7
	produceLeaderHints  = 10
	produceAbortable    = 11
	produceAdds         = 12 // a write puts its partition into the transaction
	produceTopicIDs     = 13
)

// One response names at most maxNamed bad records, and gives the causes of the first
// maxExplained. For the others, clients fall back on the partition's message.
const (
	maxNamed     = batch.MaxBadRecords
	maxExplained = 100
)

// expired makes a wait return at once.
var expired = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// production is a produce request whose batches have been queued.
type production struct {
	backend  *Backend
	deadline context.Context
	cancel   context.CancelFunc
	acks     partition.Acks
	listener string

	response kmsg.ProduceResponse
	waiting  []queuedBatch
	failure  error               // the first
	leaders  []controller.Broker // to which failures point
	named    int                 // bad records in the response
	retained bool
}

type queuedBatch struct {
	write  *partition.Write
	topic  string
	batch  batch.Batch
	answer *kmsg.ProduceResponseTopicPartition
}

func (b *Backend) produce(ctx context.Context, c wire.Client, req *kmsg.ProduceRequest) wire.Pending {
	p := &production{backend: b, acks: partition.Acks(req.Acks), listener: c.Listener}
	limit := maxWait
	if p.acks == partition.AckAll { // as in Kafka, the timeout is for replication
		limit = timeout(req.TimeoutMillis)
	}
	p.deadline, p.cancel = context.WithTimeout(ctx, limit)

	confirmed := b.verify(p.deadline, c.Rights, req)
	batches := 0
	for _, t := range req.Topics {
		batches += len(t.Partitions)
	}
	p.waiting = make([]queuedBatch, 0, batches)
	p.response.Version = req.Version
	p.response.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	for i, t := range req.Topics {
		answers := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		p.response.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: answers}
		for j, in := range t.Partitions {
			answer := &answers[j]
			answer.Default()
			answer.Partition = in.Partition
			q := queuedBatch{answer: answer, batch: in.Records}
			name, part, err := b.destination(c.Rights, req, t, in)
			if q.topic = name; err == nil {
				q.write, err = p.append(part, in.Records, confirmed.of(part, in.Records))
			}
			if err != nil {
				p.fail(q, err)
			} else {
				p.waiting = append(p.waiting, q)
			}
		}
	}
	return p
}

func (p *production) append(part *partition.Partition, data []byte, c partition.Verification) (*partition.Write, error) {
	version := p.response.Version
	if version < produceFormat2 {
		return nil, kafkaerr.New(kerr.UnsupportedVersion, "Produce version %d predates record format 2", version)
	}
	if version < produceZstd && isZstd(data) {
		return nil, kafkaerr.New(kerr.UnsupportedCompressionType, "zstd needs Produce version %d", produceZstd)
	}
	if p.deadline.Err() != nil && c.Err == nil {
		// The partition must hear of the refusal, or the producer's next batch could overtake this one.
		c.Err = kafkaerr.New(kerr.RequestTimedOut, "the batch was not written: earlier ones in the request used up its time")
	}
	return part.AppendVerified(p.deadline, data, p.acks, c)
}

func isZstd(data []byte) bool {
	return len(data) >= batch.HeaderBytes && batch.Batch(data).Codec() == batch.Zstd
}

// Ready collects the writes that have already succeeded. A failure is left for
// Wait, since here it cannot be told from a write that is still under way.
func (p *production) Ready() bool {
	for ; len(p.waiting) > 0; p.waiting = p.waiting[1:] {
		written, err := p.waiting[0].write.Wait(expired)
		if err != nil {
			return false
		}
		p.succeed(p.waiting[0], written)
	}
	return true
}

// Wait needs no context of its own: the deadline descends from the connection's.
func (p *production) Wait(context.Context) wire.Outcome {
	defer p.cancel()
	for _, q := range p.waiting {
		written, err := q.write.Wait(p.deadline)
		if err == nil {
			p.succeed(q, written)
			continue
		}
		p.fail(q, err)
		if errors.Is(err, kerr.RequestTimedOut) || errors.Is(err, kerr.NotEnoughReplicasAfterAppend) {
			p.retained = true
		}
	}
	for _, b := range p.leaders {
		p.response.Brokers = append(p.response.Brokers, kmsg.ProduceResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: b.RackOrNull()})
	}
	outcome := wire.Outcome{Retained: p.retained}
	switch {
	case p.acks != partition.AckNone:
		outcome.Response = &p.response
	case p.failure != nil: // closing is the only way to make the client refresh its metadata
		outcome.Err = fmt.Errorf("a write at acks=0 failed: %q", *kafkaerr.Message(p.failure))
	}
	return outcome
}

func (p *production) succeed(q queuedBatch, w partition.Written) {
	p.countWritten(q)
	q.answer.BaseOffset, q.answer.LogAppendTime, q.answer.LogStartOffset = w.Offset, w.AppendTime, w.StartOffset
}

func (p *production) fail(q queuedBatch, err error) {
	answer := q.answer
	if p.response.Version >= produceLeaderHints {
		if leader := p.backend.redirect(err, p.listener, q.topic, answer.Partition, &p.leaders); leader != nil {
			answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = leader.ID, leader.Epoch
		}
	}
	answer.BaseOffset = -1
	answer.ErrorCode = errorCode(err, p.response.Version >= produceStorageError)
	answer.ErrorMessage = kafkaerr.Message(err)
	if bad, ok := errors.AsType[*batch.BadRecords](err); ok {
		p.name(answer, bad.Records)
	}
	if p.failure == nil {
		p.failure = err
	}
}

// name lists a batch's bad records in the response, so that the client can send the others again.
func (p *production) name(answer *kmsg.ProduceResponseTopicPartition, bad []batch.BadRecord) {
	for _, r := range bad[:min(len(bad), maxNamed-p.named)] {
		named := kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index}
		if p.named++; p.named <= maxExplained {
			named.ErrorMessage = kafkaerr.Message(r.Err)
		}
		answer.ErrorRecords = append(answer.ErrorRecords, named)
	}
}
