package partition

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// Acks says what a write waits for.
type Acks int16

const (
	// AckNone is AckLeader, for a client that wants no reply.
	AckNone Acks = 0
	// AckLeader waits for the leader's log, before any sync or replication.
	// With an Extension it waits for a majority.
	AckLeader Acks = 1
	// AckAll waits for a majority, or for Settings.MinInSync replicas if that is more.
	AckAll Acks = -1
)

// Write is a batch on its way into the log.
type Write struct {
	leader    *leader
	proposal  *replication.Proposal
	from      batch.Producer
	acks      Acks
	minInSync int
	stored    batchMetadata
	retry     bool
}

// Written says where a batch went. For an idempotent producer's retry, that is
// where the original went. With an error, every field is -1.
type Written struct {
	Offset      int64 // of the first record
	AppendTime  int64 // Unix milliseconds; -1 without Settings.LogAppendTime
	StartOffset int64 // of the partition
}

// Append validates one encoded batch, recompresses it if the settings ask for that, writes its base
// offset and leader epoch in place, and queues it in call order. It blocks only while too much is
// uncommitted, or is being decompressed or recompressed. After an error nothing was written and
// the caller may reuse data. Otherwise the caller must call Wait.
func (p *Partition) Append(ctx context.Context, data []byte, acks Acks) (*Write, error) {
	return p.AppendVerified(ctx, data, acks, Verification{})
}

// AppendVerified is Append for a batch of which NeedsVerification is true.
func (p *Partition) AppendVerified(ctx context.Context, data []byte, acks Acks, c Verification) (*Write, error) {
	w, err := p.queue(ctx, data, acks, c)
	if err != nil && len(data) >= batch.HeaderBytes {
		p.noteRefusal(batch.Batch(data).Producer(), err)
	}
	return w, err
}

func (p *Partition) queue(ctx context.Context, data []byte, acks Acks, c Verification) (queued *Write, err error) {
	if acks < AckAll || acks > AckLeader {
		return nil, kafkaerr.New(kerr.InvalidRequiredAcks, "acks is %d, and must be 0, 1 or -1", acks)
	}
	l, err := p.serving(-1)
	if err != nil {
		return nil, err
	}
	if c.Err != nil {
		return nil, c.Err
	}
	settings := p.settings.Load()
	b, errUnlessRetry, err := p.validate(data, settings)
	if err != nil {
		return nil, err
	}

	w := &Write{leader: l, from: b.Producer(), acks: acks}
	if acks == AckAll {
		w.minInSync = settings.MinInSync
		if err := w.shortOfReplicas(kerr.NotEnoughReplicas); err != nil {
			return nil, err
		}
	}
	ready := prepared{Batch: b, err: errUnlessRetry}
	switch {
	case errUnlessRetry == nil:
		ready, err = l.acquireFor(ctx, b, settings)
	case w.from.ID < 0:
		return nil, errUnlessRetry
	default:
		err = l.acquire(ctx, len(b))
	}
	switch {
	case errors.Is(err, errBacklogFull):
		return nil, kafkaerr.New(kerr.RequestTimedOut, "the batch was not written to %s: %v", p.name, err)
	case err != nil:
		return nil, p.writeError(err)
	}
	defer l.release()
	defer func() { ready.memory.releaseAfter(queued) }()
	if ready.err != nil { // it does not refuse a retry, whose original may have been stored under other settings
		if w.from.ID < 0 {
			return nil, ready.err
		} else if _, retry, _ := l.producerState(w.from.ID).check(b); !retry {
			return nil, ready.err
		}
	}
	if err := l.write(ready.Batch, w, c.Began); err != nil {
		return nil, err
	}
	return w, nil
}

// Wait returns once the write has its acknowledgements. The caller may then reuse the batch's
// memory, unless the error is REQUEST_TIMED_OUT or NOT_ENOUGH_REPLICAS_AFTER_APPEND, after which
// the write may yet commit.
func (w *Write) Wait(ctx context.Context) (Written, error) {
	var err error
	// With an extension, acks=1 also waits for the commit. Its clients refer to records by offset,
	// and the offset of an uncommitted record can still go to another.
	if w.acks == AckAll || w.retry || w.acks == AckLeader && w.leader.p.extension != nil {
		_, err = w.proposal.Committed(ctx, w.minInSync)
	} else {
		err = w.proposal.Appended(ctx)
	}
	if err != nil {
		err = w.explain(err)
		w.leader.p.noteRefusal(w.from, err)
		return Written{Offset: -1, AppendTime: -1, StartOffset: -1}, err
	}
	start, _ := w.leader.p.bounds()
	return Written{Offset: w.stored.offset, AppendTime: w.stored.appendTime, StartOffset: start}, nil
}

// explain turns a failed proposal into the error that a Kafka client expects.
func (w *Write) explain(err error) error {
	if errors.Is(err, replication.ErrUnknown) && w.leader.session.Serving() {
		if short := w.shortOfReplicas(kerr.NotEnoughReplicasAfterAppend); short != nil {
			return short
		}
	}
	if w.retry {
		return w.leader.p.outcomeUnknown(err)
	}
	return w.leader.p.writeError(err)
}

func (w *Write) shortOfReplicas(code *kerr.Error) error {
	if w.minInSync <= 1 {
		return nil
	}
	if inSync := len(w.leader.session.InSync()); inSync < w.minInSync {
		return kafkaerr.New(code, "%s has %d replicas in sync, and min.insync.replicas is %d", w.leader.p.name, inSync, w.minInSync)
	}
	return nil
}
