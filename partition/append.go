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
	leader   *leader
	proposal *replication.Proposal
	from     batch.Producer
	acks     Acks
	copies   int
	stored   stored
	retry    bool
}

// Written says where a batch went. For an idempotent producer's retry, that is
// where the original went. With an error, every field is -1.
type Written struct {
	Offset      int64 // of the first record
	AppendTime  int64 // Unix milliseconds; -1 without Settings.LogAppendTime
	StartOffset int64 // of the partition
}

// Append validates one encoded batch, stamps it in place, and queues it in call
// order. It blocks only while too much is uncommitted. After an error nothing
// was written and data is free; otherwise the caller must call Wait.
func (p *Partition) Append(ctx context.Context, data []byte, acks Acks) (*Write, error) {
	return p.AppendConfirmed(ctx, data, acks, Confirmation{})
}

// AppendConfirmed is Append for a batch of which NeedsConfirmation is true.
func (p *Partition) AppendConfirmed(ctx context.Context, data []byte, acks Acks, c Confirmation) (*Write, error) {
	w, err := p.queue(ctx, data, acks, c)
	if err != nil && len(data) >= batch.HeaderBytes {
		p.noteRefusal(batch.Batch(data).Producer(), err)
	}
	return w, err
}

func (p *Partition) queue(ctx context.Context, data []byte, acks Acks, c Confirmation) (*Write, error) {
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
	b, unlessRetry, err := p.validate(data, settings)
	if err != nil {
		return nil, err
	}

	w := &Write{leader: l, from: b.Producer(), acks: acks}
	if acks == AckAll {
		w.copies = settings.MinInSync
		if err := w.shortOfReplicas(kerr.NotEnoughReplicas); err != nil {
			return nil, err
		}
	}
	switch err := l.enter(ctx, len(b)); {
	case errors.Is(err, errNoTurn):
		return nil, kafkaerr.New(kerr.RequestTimedOut, "the batch was not written to %s: %v", p.name, err)
	case err != nil:
		return nil, p.writeError(err)
	}
	defer l.leave()
	if unlessRetry != nil {
		if _, retry, _ := l.history(w.from.ID).check(b); !retry {
			return nil, unlessRetry
		}
	}
	if err := l.write(b, w, c.Began); err != nil {
		return nil, err
	}
	return w, nil
}

// Wait returns once the write has its acknowledgements. The batch's memory is
// then free, unless the error is REQUEST_TIMED_OUT or
// NOT_ENOUGH_REPLICAS_AFTER_APPEND, after which the write may yet commit.
func (w *Write) Wait(ctx context.Context) (Written, error) {
	var err error
	// An extension's clients name records by offset, which until the commit may yet
	// go to another record.
	if w.acks == AckAll || w.retry || w.acks == AckLeader && w.leader.p.extension != nil {
		_, err = w.proposal.Committed(ctx, w.copies)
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

func (w *Write) explain(err error) error {
	if errors.Is(err, replication.ErrUnknown) && w.leader.lead.Serving() {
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
	if w.copies <= 1 {
		return nil
	}
	if inSync := len(w.leader.lead.InSync()); inSync < w.copies {
		return kafkaerr.New(code, "%s has %d replicas in sync, and min.insync.replicas is %d", w.leader.p.name, inSync, w.copies)
	}
	return nil
}
