package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/client"
)

// TransformConfig sets up Transform. Group and Inputs are required.
type TransformConfig struct {
	TransactionConfig

	// Group names the instances that share Inputs and their committed offsets.
	Group string

	// Inputs are the topics to read, from the oldest record if the group has no
	// offset. One that does not exist is read once it does.
	Inputs []string

	// MaxRecords limits the input of one transaction. Each takes what has arrived
	// during the one before, so they grow with the load. Default: 5,000.
	MaxRecords int

	// SessionTimeout is how long a crashed instance keeps its partitions.
	// Default: 10 s.
	SessionTimeout time.Duration
}

// Transform passes each committed record of the inputs to fn, and commits what
// fn sends together with the group's offsets. So each record's output appears
// exactly once, through crashes and rebalances. fn itself may see a record
// again, and its other effects are not undone.
//
// Transform returns nil when ctx ends, and otherwise the first error, as
// [Transactional.Transact] words it. It is always safe to run again.
func Transform(ctx context.Context, cfg TransformConfig, fn func(consumer.Record, *Transaction) error) (err error) {
	switch {
	case cfg.Group == "" || len(cfg.Inputs) == 0 || slices.Contains(cfg.Inputs, ""):
		return errors.New("producer: Transform needs a Group, and the names of its Inputs")
	case cfg.MaxRecords < 0 || cfg.SessionTimeout < 0:
		return errors.New("producer: MaxRecords or SessionTimeout is negative")
	}
	var session *kgo.GroupTransactSession
	t, err := newTransactional(ctx, cfg.TransactionConfig, func(opts ...kgo.Opt) (_ *kgo.Client, err error) {
		if session, err = kgo.NewGroupTransactSession(slices.Concat(opts, cfg.groupOptions())...); err != nil {
			return nil, err
		}
		return session.Client(), nil
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.Close()) }()
	// Only now is a predecessor fenced, and the offsets that it left settled.
	session.Client().AddConsumeTopics(cfg.Inputs...)

	// A rebalance makes the session abort and read again, which is no error.
	end := func(ctx context.Context, commit kgo.TransactionEndTry) error {
		_, err := session.End(ctx, commit)
		return err
	}
	for err == nil && ctx.Err() == nil {
		fetches := session.PollRecords(ctx, cmp.Or(cfg.MaxRecords, 5000))
		if err = fetchFailure(fetches); err == nil && fetches.NumRecords() > 0 {
			err = t.transact(ctx, func(tx *Transaction) error { return transformAll(fetches, tx, fn) }, end)
		}
	}
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		return nil
	}
	return err
}

func (cfg TransformConfig) groupOptions() []kgo.Opt {
	session := cmp.Or(cfg.SessionTimeout, 10*time.Second)
	return append(client.ConsumeOptions(),
		kgo.ConsumerGroup(cfg.Group),
		kgo.SessionTimeout(session),
		kgo.HeartbeatInterval(min(500*time.Millisecond, session/3)),
		kgo.KeepControlRecords(), // so that the offsets pass markers, and the lag reaches zero
	)
}

// fetchFailure returns the first error that kgo does not get over by itself.
func fetchFailure(fetches kgo.Fetches) error {
	for _, f := range fetches.Errors() {
		_, rejoining := errors.AsType[*kgo.ErrGroupSession](f.Err)
		switch {
		case client.Transient(f.Err), errors.Is(f.Err, kerr.RebalanceInProgress):
		case rejoining && (errors.Is(f.Err, kerr.IllegalGeneration) || errors.Is(f.Err, kerr.UnknownMemberID)):
		case f.Topic == "":
			return f.Err
		default:
			return fmt.Errorf("read %s-%d: %w", f.Topic, f.Partition, f.Err)
		}
	}
	return nil
}

func transformAll(fetches kgo.Fetches, tx *Transaction, fn func(consumer.Record, *Transaction) error) error {
	for r := range fetches.RecordsAll() {
		if r.Attrs.IsControl() {
			continue
		}
		record := consumer.Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value, Time: r.Timestamp}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, Header(h))
		}
		if err := cmp.Or(fn(record, tx), context.Cause(tx.ctx)); err != nil {
			return err
		}
	}
	return nil
}
