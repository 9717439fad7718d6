package producer_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func transactionConfig(topic string) producer.TransactionConfig {
	return producer.TransactionConfig{Config: producer.Config{Brokers: brokers, Topic: topic}, TransactionalID: topic}
}

func newTransactional(t *testing.T, cfg producer.TransactionConfig) *producer.Transactional {
	t.Helper()
	p, err := producer.NewTransactional(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { wantErrors(t, p.Close(), nil) })
	return p
}

func wantErrors(t *testing.T, err error, wants ...error) {
	t.Helper()
	for _, want := range wants {
		if !errors.Is(err, want) || errors.Is(err, producer.ErrAborted) && errors.Is(err, producer.ErrUnknown) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
}

func sending(value string, then func(*producer.Transaction) error) func(*producer.Transaction) error {
	return func(tx *producer.Transaction) error {
		if err := tx.Send(producer.Message{Key: []byte("key"), Value: []byte(value)}); err != nil || then == nil {
			return err
		}
		return then(tx)
	}
}

// awaitWritten waits until a topic holds a record, committed or not.
func awaitWritten(t *testing.T, topic string) error {
	c, err := consumer.New(t.Context(), consumer.Config{Brokers: brokers, Topics: []string{topic}, NoGroup: true, ReadUncommitted: true})
	if err != nil {
		return err
	}
	_, err = c.Poll(t.Context())
	return errors.Join(err, c.Close())
}

func wantFirst(t *testing.T, topic, want string) {
	t.Helper()
	if got := read(t, brokers, topic, 1)[0].Value; string(got) != want {
		t.Fatalf("the first committed record is %q, want %q", got, want)
	}
}

func TestEveryFailureAborts(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, map[string]string{"max.message.bytes": "2000"})
	p := newTransactional(t, transactionConfig(topic))
	refused := errors.New("refused")
	var leaked *producer.Transaction
	wantErrors(t, p.Transact(t.Context(), sending("error", func(tx *producer.Transaction) error {
		leaked = tx
		return errors.Join(awaitWritten(t, topic), refused)
	})), producer.ErrAborted, refused)

	wantErrors(t, p.Transact(t.Context(), sending("beside a bad one", func(tx *producer.Transaction) error {
		_ = tx.Send(producer.Message{Value: make([]byte, 4000)})
		return nil
	})), producer.ErrAborted, kerr.MessageTooLarge)

	ctx, cancel := context.WithCancel(t.Context())
	wantErrors(t, p.Transact(ctx, sending("cancelled", func(*producer.Transaction) error { cancel(); return nil })), producer.ErrAborted, context.Canceled)

	func() {
		defer func() { wantErrors(t, recover().(error), refused) }()
		_ = p.Transact(t.Context(), sending("panic", func(*producer.Transaction) error { panic(refused) }))
	}()

	wantErrors(t, p.Transact(t.Context(), func(*producer.Transaction) error { return nil }), nil)
	wantErrors(t, p.Transact(t.Context(), func(tx *producer.Transaction) error {
		if leaked.Send(producer.Message{Key: []byte("key"), Value: []byte("leaked")}) == nil {
			t.Error("an ended transaction took a message")
		}
		return sending("good", nil)(tx)
	}), nil)
	wantFirst(t, topic, "good")
	wantErrors(t, p.Close(), nil)
	wantErrors(t, p.Transact(t.Context(), nil), producer.ErrAborted, producer.ErrClosed)
}

func TestReplacedProducerStaysFenced(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	old := newTransactional(t, transactionConfig(topic))
	var successor *producer.Transactional
	wantErrors(t, old.Transact(t.Context(), sending("old", func(*producer.Transaction) error {
		err := awaitWritten(t, topic)
		successor = newTransactional(t, transactionConfig(topic))
		return err
	})), producer.ErrFenced)
	wantErrors(t, old.Transact(t.Context(), sending("old again", nil)), producer.ErrAborted, producer.ErrFenced)
	wantErrors(t, successor.Transact(t.Context(), sending("new", nil)), nil)
	wantFirst(t, topic, "new")
}

func TestBadTransactionConfigs(t *testing.T) {
	t.Parallel()
	for i, spoil := range []func(*producer.TransactionConfig){
		func(c *producer.TransactionConfig) { c.TransactionalID = "" },
		func(c *producer.TransactionConfig) { c.TransactionalID = string(make([]byte, 2000)) },
		func(c *producer.TransactionConfig) { c.Acks = producer.Ack1 },
		func(c *producer.TransactionConfig) { c.TransactionTimeout = time.Hour + time.Second },
	} {
		cfg := transactionConfig("bad")
		spoil(&cfg)
		if _, err := producer.NewTransactional(t.Context(), cfg); err == nil {
			t.Errorf("config %d was accepted", i)
		}
	}
}

// Two instances share the input, and keep failing and starting again.
func TestTransformIsExactlyOnce(t *testing.T) {
	t.Parallel()
	const records = 300
	in, out, group := newTopic(t, nil), newTopic(t, nil), rand.Text()
	var want []string
	wantErrors(t, newTransactional(t, transactionConfig(in)).Transact(t.Context(), func(tx *producer.Transaction) (err error) {
		for i := range records {
			if err = tx.Send(producer.Message{Partition: new(int32(i % 3)), Value: []byte(strconv.Itoa(i))}); i < records/2 {
				want = append(want, strconv.Itoa(i))
			}
		}
		return err
	}), nil)

	ctx, stop := context.WithCancel(t.Context())
	var instances sync.WaitGroup
	defer instances.Wait()
	defer stop()
	var calls atomic.Int32
	crash := errors.New("crash")
	for i := range 2 {
		cfg := producer.TransformConfig{TransactionConfig: transactionConfig(out), Group: group, Inputs: []string{in}, MaxRecords: 20}
		cfg.TransactionalID = fmt.Sprint(group, i)
		instances.Go(func() {
			err := crash
			for errors.Is(err, crash) {
				err = producer.Transform(ctx, cfg, func(r consumer.Record, tx *producer.Transaction) error {
					if n := calls.Add(1); n == 15 || n == 130 {
						return crash
					}
					if !slices.Contains(want, string(r.Value)) {
						return nil // so that some transactions hold only offsets
					}
					return tx.Send(producer.Message{Key: r.Value, Value: r.Value})
				})
			}
			if err != nil && ctx.Err() == nil {
				t.Error(err)
			}
		})
	}
	admin := kadm.NewClient(brokertest.Client(t, brokers))
	wait.For(t, "the group to pass every record and marker", func() bool {
		offsets, _ := admin.FetchOffsets(ctx, group)
		return t.Failed() || offsets[in][0].At+offsets[in][1].At+offsets[in][2].At == records+3
	})
	stop()
	instances.Wait()

	// A last record in each partition shows that no duplicate follows.
	for partition := range int32(3) {
		mustSend(t, newProducer(t, producer.Config{}), producer.Message{Topic: out, Partition: &partition, Value: []byte("end")})
		want = append(want, "end")
	}
	var got []string
	for _, r := range read(t, brokers, out, len(want)) {
		got = append(got, string(r.Value))
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("the output is %q", got)
	}
}
