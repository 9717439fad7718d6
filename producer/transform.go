package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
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
// [Transactional.Transact] words it. It is always safe to run again. A
// *consumer.MissedError, a *consumer.TruncatedError or ErrTopicRecreated comes
// once, and the next run goes on beyond its cause.
func Transform(ctx context.Context, cfg TransformConfig, fn func(consumer.Record, *Transaction) error) (err error) {
	switch {
	case cfg.Group == "" || len(cfg.Inputs) == 0 || slices.Contains(cfg.Inputs, ""):
		return errors.New("producer: Transform needs a Group, and the names of its Inputs")
	case cfg.TwoPhase:
		return errors.New("producer: Transform decides its own transactions, so it cannot have TwoPhase")
	case cfg.MaxRecords < 0 || cfg.SessionTimeout < 0:
		return errors.New("producer: MaxRecords or SessionTimeout is negative")
	}
	if err := topicname.Check(cfg.Inputs...); err != nil {
		return fmt.Errorf("producer: %w", err)
	}
	if cfg.Observer != nil {
		fn = observeInputs(cfg.Observer, cfg.Group, fn)
	}
	cfg.ClientID = client.ReaderID(cfg.ClientID, cfg.Inputs)
	in := newInputs(cfg.Inputs)
	var session *kgo.GroupTransactSession
	t, err := newTransactional(ctx, cfg.TransactionConfig, func(opts ...kgo.Opt) (_ *kgo.Client, err error) {
		if session, err = kgo.NewGroupTransactSession(slices.Concat(opts, cfg.groupOptions(in))...); err != nil {
			return nil, err
		}
		return session.Client(), nil
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.Close()) }()
	// Only now is a predecessor fenced, and the offsets that it left final.
	if err = in.subscribe(ctx, session.Client(), t.producer.cfg.Timeout); err == nil {
		err = transformer{t, session, in, fn}.run(ctx, cmp.Or(cfg.MaxRecords, 5000))
	}
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		return nil
	}
	return err
}

func (cfg TransformConfig) groupOptions(in *inputs) []kgo.Opt {
	session := cmp.Or(cfg.SessionTimeout, 10*time.Second)
	return append(client.ConsumeOptions(),
		kgo.ConsumerGroup(cfg.Group),
		kgo.SessionTimeout(session),
		kgo.HeartbeatInterval(min(500*time.Millisecond, session/3)),
		kgo.KeepControlRecords(), // so that the offsets pass markers, and the lag reaches zero
		kgo.OnOffsetsFetched(in.checkMarks),
		kgo.AdjustFetchOffsetsFn(in.dropForeign),
	)
}

// transformer is a running Transform.
type transformer struct {
	*Transactional
	session *kgo.GroupTransactSession
	inputs  *inputs
	fn      func(consumer.Record, *Transaction) error
}

// run steps until ctx ends, a step fails, or the inputs can no longer be followed.
func (t transformer) run(ctx context.Context, maxRecords int) (err error) {
	running, stop := context.WithCancel(ctx)
	followed := make(chan error)
	go func() {
		err := t.inputs.follow(running, t.session.Client(), t.producer.cfg.Timeout)
		stop()
		followed <- err
	}()
	for err == nil && running.Err() == nil {
		err = t.step(running, maxRecords)
	}
	stop()
	if cause := <-followed; cause != nil && (err == nil || errors.Is(err, context.Canceled)) {
		return cause
	}
	return err
}

// step polls once, and makes a transaction of what it gets.
func (t transformer) step(ctx context.Context, maxRecords int) error {
	fetches := t.session.PollRecords(ctx, maxRecords)
	stranded, err := t.inputs.check(fetches)
	if err != nil || len(stranded) == 0 && fetches.NumRecords() == 0 {
		return err
	}
	var moved relocation
	if len(stranded) > 0 {
		asking, cancel := context.WithTimeout(ctx, t.producer.cfg.Timeout)
		defer cancel()
		if moved, err = t.inputs.relocate(asking, t.session.Client(), stranded, fetches); err != nil {
			return err
		}
	}
	// A move commits with the transaction, so a member that has lost the partition
	// cannot make it. A rebalance has the session abort and read again, which is no error.
	committed := false
	err = t.transact(ctx, func(tx *Transaction) error {
		t.session.Client().SetOffsets(moved.offsets)
		return transformAll(fetches, moved, tx, t.fn)
	}, func(ctx context.Context, commit kgo.TransactionEndTry) error {
		done, err := t.session.End(kgo.PreTxnCommitFnContext(ctx, t.inputs.mark), commit)
		committed = committed || done
		return err
	})
	if committed || errors.Is(err, ErrUnknown) {
		return errors.Join(append(moved.causes, err)...)
	}
	return err
}

func transformAll(fetches kgo.Fetches, moved relocation, tx *Transaction, fn func(consumer.Record, *Transaction) error) error {
	for r := range fetches.RecordsAll() {
		if _, stale := moved.offsets[r.Topic][r.Partition]; stale || r.Attrs.IsControl() {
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
