package producer_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// A copier is a Transform from one topic to another.
type copier struct {
	*testing.T
	in, out string // in also names the group
	writer  *producer.Producer
	admin   *kadm.Client
}

func newCopier(t *testing.T) copier {
	t.Parallel()
	c := copier{T: t, in: newTopic(t, nil), out: newTopic(t, nil), admin: kadm.NewClient(brokertest.Client(t, brokers))}
	c.writer = newProducer(t, producer.Config{Topic: c.in, NoAutoCreate: true})
	return c
}

// start runs the Transform in the background. stop ends it, and returns its error.
func (c copier) start(each func()) (ended <-chan error, stop func() error) {
	ctx, cancel := context.WithTimeout(c.Context(), 30*time.Second)
	cfg := producer.TransformConfig{TransactionConfig: transactionConfig(c.out), Group: c.in, Inputs: []string{c.in}}
	result := make(chan error, 1)
	go func() {
		result <- producer.Transform(ctx, cfg, func(r consumer.Record, tx *producer.Transaction) error {
			each()
			return tx.Send(producer.Message{Value: r.Value})
		})
	}()
	c.Cleanup(cancel)
	return result, func() error {
		cancel()
		return <-result
	}
}

// copyUntil runs the Transform until the output is these numbers, in any order.
func (c copier) copyUntil(want []int) {
	c.Helper()
	_, stop := c.start(func() {})
	got := readNumbers(c.T, c.out, len(want))
	wantErrors(c.T, stop(), nil)
	if slices.Sort(got); !slices.Equal(got, want) {
		c.Fatalf("the output is %v, want %v", got, want)
	}
}

func (c copier) failure() error {
	ended, _ := c.start(func() {})
	return <-ended
}

func TestTransformReportsDeletedInputOnce(t *testing.T) {
	c := newCopier(t)
	sendNumbers(t, c.writer, 0, 20)
	c.copyUntil(numbers(0, 20))
	sendNumbers(t, c.writer, 100, 120)
	ends, err := c.admin.ListEndOffsets(t.Context(), c.in)
	wantErrors(t, err, nil)
	deleted, err := c.admin.DeleteRecords(t.Context(), ends.Offsets())
	wantErrors(t, errors.Join(err, deleted.Error()), nil)
	sendNumbers(t, c.writer, 20, 40)

	err = c.failure()
	var count func(error) int64
	count = func(err error) (missed int64) {
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			for _, err := range joined.Unwrap() {
				missed += count(err)
			}
		} else if m, ok := errors.AsType[*consumer.MissedError](err); ok {
			missed = m.Count()
		}
		return missed
	}
	if count(err) != 20 {
		t.Fatalf("got %v, want 20 records missed", err)
	}
	c.copyUntil(numbers(0, 40))
}

func TestTransformReportsAShorterLogOnce(t *testing.T) {
	c := newCopier(t)
	offsets := kadm.Offsets{}
	offsets.AddOffset(c.in, 0, 8, -1)
	wantErrors(t, c.admin.CommitAllOffsets(t.Context(), c.in, offsets), nil)
	err := c.failure()
	if truncated, ok := errors.AsType[*consumer.TruncatedError](err); !ok || truncated.From != 8 || truncated.To != 0 {
		t.Fatalf("got %v", err)
	}
	sendNumbers(t, c.writer, 0, 20)
	c.copyUntil(numbers(0, 20))
}

func TestTransformReadsATopicMadeAgainWhole(t *testing.T) {
	c := newCopier(t)
	sendNumbers(t, c.writer, 0, 10)
	c.copyUntil(numbers(0, 10))

	// The topic is replaced in mid-transaction, so the old one's offset is committed by its name.
	mustSend(t, c.writer, producer.Message{Value: []byte("10"), Partition: new(int32(0))})
	begun, replaced := make(chan struct{}, 100), make(chan struct{})
	ended, _ := c.start(func() {
		begun <- struct{}{}
		<-replaced
	})
	<-begun
	recreate(t, c.in, 1)
	sendNumbers(t, c.writer, 100, 125)
	close(replaced)
	wantErrors(t, <-ended, producer.ErrTopicRecreated)

	_, stop := c.start(func() {})
	defer func() { wantErrors(t, stop(), nil) }()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	out, err := consumer.New(ctx, consumer.Config{Brokers: brokers, Topics: []string{c.out}, NoGroup: true})
	wantErrors(t, err, nil)
	defer func() { wantErrors(t, out.Close(), nil) }()
	// Whether the last record of the old topic was copied depends on when the run ended.
	for seen := map[string]bool{}; len(seen) < 25; {
		records, err := out.Poll(ctx)
		wantErrors(t, err, nil)
		for _, r := range records {
			if value := string(r.Value); seen[value] {
				t.Fatalf("%s was copied twice", value)
			} else if len(value) == 3 {
				seen[value] = true
			}
		}
	}
}
