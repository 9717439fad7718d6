package producer_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func deleteTopic(t *testing.T, topic string) {
	t.Helper()
	_, err := kadm.NewClient(brokertest.Client(t, brokers)).DeleteTopic(t.Context(), topic)
	wantErrors(t, err, nil)
}

func recreate(t *testing.T, topic string, partitions int32) {
	t.Helper()
	deleteTopic(t, topic)
	brokertest.CreateTopic(t, brokers, topic, partitions, nil)
}

// sendNumbers sends from up to to, each with a key of its own, without waiting in between.
func sendNumbers(t *testing.T, p *producer.Producer, from, to int) {
	t.Helper()
	for n := from; n < to; n++ {
		p.SendAsync(t.Context(), producer.Message{Key: []byte(strconv.Itoa(n)), Value: []byte(strconv.Itoa(n))}, nil)
	}
	wantErrors(t, p.Flush(t.Context()), nil)
}

func readNumbers(t *testing.T, topic string, count int) (numbers []int) {
	t.Helper()
	for _, r := range read(t, brokers, topic, count) {
		n, err := strconv.Atoi(string(r.Value))
		wantErrors(t, err, nil)
		numbers = append(numbers, n)
	}
	return numbers
}

func numbers(from, to int) (all []int) {
	for n := from; n < to; n++ {
		all = append(all, n)
	}
	return all
}

func TestSendsFollowATopicThatIsMadeAgain(t *testing.T) {
	t.Parallel()
	for name, acks := range map[string]producer.Acks{"all": producer.AckAll, "1": producer.Ack1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic := newTopic(t, nil)
			p := newProducer(t, producer.Config{Topic: topic, Acks: acks, BufferBytes: 1 << 20})
			sendNumbers(t, p, 0, 10)
			for _, count := range []int{25, 10_000} { // the second is more than the buffer holds
				recreate(t, topic, 1)
				sendNumbers(t, p, 0, count)
				if got := readNumbers(t, topic, count); !slices.Equal(got, numbers(0, count)) {
					t.Fatalf("the new topic does not hold 0 to %d in order: it begins %v", count-1, got[:25])
				}
			}
		})
	}
}

func TestUnacknowledgedSendsFollowATopicThatIsMadeAgain(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	p := newProducer(t, producer.Config{Topic: topic, Acks: producer.Ack0, NoAutoCreate: true})
	sendNumbers(t, p, 0, 10)
	read(t, brokers, topic, 10)
	recreate(t, topic, 1)
	// A first send to another topic has the metadata of all of them asked for.
	mustSend(t, p, producer.Message{Topic: newTopic(t, nil)})
	sendNumbers(t, p, 0, 25)
	if got := readNumbers(t, topic, 25); !slices.Equal(got, numbers(0, 25)) {
		t.Fatalf("the new topic holds %v", got)
	}
}

func TestSendToAPartitionThatWasJustAdded(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	p := newProducer(t, producer.Config{Topic: topic, NoAutoCreate: true})
	mustSend(t, p, producer.Message{})
	recreate(t, topic, 4)
	mustSend(t, p, producer.Message{Value: []byte("0"), Partition: new(int32(3))})

	grown, err := kadm.NewClient(brokertest.Client(t, brokers)).UpdatePartitions(t.Context(), 5, topic)
	wantErrors(t, errors.Join(err, grown.Error()), nil)
	const count = 5000
	for n := range int64(count) {
		p.SendAsync(t.Context(), producer.Message{Partition: new(int32(4))}, func(r producer.Result, err error) {
			if err != nil || r.Offset != n {
				t.Errorf("message %d: got %+v and %v", n, r, err)
			}
		})
	}
	wantErrors(t, p.Flush(t.Context()), nil)
}

func TestSendToADeletedTopic(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	strict, creating := newProducer(t, producer.Config{Topic: topic, NoAutoCreate: true}), newProducer(t, producer.Config{Topic: topic})
	mustSend(t, strict, producer.Message{})
	deleteTopic(t, topic)
	if _, err := strict.Send(t.Context(), producer.Message{}); !errors.Is(err, kerr.UnknownTopicOrPartition) && !errors.Is(err, kerr.UnknownTopicID) {
		t.Fatalf("got %v", err)
	}
	for range 2 {
		mustSend(t, creating, producer.Message{})
		mustSend(t, strict, producer.Message{})
		deleteTopic(t, topic)
	}
}

func TestOnlyASendCreatesATopic(t *testing.T) {
	t.Parallel()
	deleted := newTopic(t, nil)
	p := newProducer(t, producer.Config{})
	mustSend(t, p, producer.Message{Topic: deleted})
	deleteTopic(t, deleted)
	// A first send to another topic has the metadata of all of them asked for.
	mustSend(t, p, producer.Message{Topic: deleted + "-other"})
	brokertest.CreateTopic(t, brokers, deleted, 1, nil)
}

func TestTransactionAbortsOnceForATopicThatIsMadeAgain(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	p := newTransactional(t, transactionConfig(topic))
	wantErrors(t, p.Transact(t.Context(), sending("old", nil)), nil)
	recreate(t, topic, 1)
	wantErrors(t, p.Transact(t.Context(), sending("aborted", nil)), producer.ErrAborted, producer.ErrTopicRecreated)
	wantErrors(t, p.Transact(t.Context(), sending("new", nil)), nil)
	wantFirst(t, topic, "new")

	deleteTopic(t, topic)
	wantErrors(t, p.Transact(t.Context(), sending("aborted", nil)), producer.ErrAborted)
	wantErrors(t, p.Transact(t.Context(), sending("created", nil)), nil)
	wantFirst(t, topic, "created")
}

func TestResultFromAnOldTopicCancelsNothing(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	p := newProducer(t, producer.Config{Topic: topic, NoAutoCreate: true})
	delayed := producer.Message{Delay: time.Hour, Partition: new(int32(0))}
	old := mustSend(t, p, delayed)
	recreate(t, topic, 3)
	namesake := mustSend(t, p, delayed)
	if namesake.Offset != old.Offset || namesake.TopicID == old.TopicID {
		t.Fatalf("got %+v and %+v, want one offset in two topics", old, namesake)
	}

	wantErrors(t, p.Cancel(t.Context(), old), producer.ErrNotPending, producer.ErrTopicRecreated)
	err := newTransactional(t, transactionConfig(topic)).Transact(t.Context(), func(tx *producer.Transaction) error { return tx.Cancel(old) })
	wantErrors(t, err, producer.ErrAborted, producer.ErrTopicRecreated)
	awaitStaged(t, namesake, 2) // the cancel and its abort
	if pending := pendingIn(t, namesake); pending != 1 {
		t.Fatalf("%d messages are pending, want 1", pending)
	}

	// Each broker refuses the old id too, whatever the client took it for.
	cl := brokertest.Client(t, brokers, client.OwnRequests())
	for id := range brokers {
		wait.For(t, "a refusal of the old id", func() bool {
			resp, err := cl.Broker(id+1).Request(t.Context(), &delaymsg.Request{Topic: old.Topic, TopicID: old.TopicID, Outcome: &delaymsg.OutcomeQuery{}})
			return err == nil && resp.(*delaymsg.Response).ErrorCode == kerr.UnknownTopicID.Code
		})
	}
	wantErrors(t, p.Cancel(t.Context(), namesake), nil)
}

func TestBadTopicNamesAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	_, creating := producer.New(t.Context(), producer.Config{Brokers: brokers, Topic: "a,b"})
	_, sending := newProducer(t, producer.Config{Acks: producer.Ack0}).Send(t.Context(), producer.Message{Topic: "a,b"})
	wantVerdict(t, sending, producer.ErrNotWritten)
	transforming := producer.Transform(t.Context(), producer.TransformConfig{TransactionConfig: transactionConfig("bad-name"), Group: "g", Inputs: []string{"a,b"}}, nil)
	for _, err := range []error{creating, sending, transforming} {
		if !errors.Is(err, kerr.InvalidTopicException) || !strings.Contains(err.Error(), `"a,b" may hold only`) {
			t.Errorf("got %v", err)
		}
	}
}
