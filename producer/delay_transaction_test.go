package producer_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func delayed(value string, delay time.Duration) producer.Message {
	return producer.Message{Value: []byte(value), Delay: delay, Partition: new(int32(0))}
}

func wantValues(t *testing.T, topic, want string) {
	t.Helper()
	var got []string
	for _, r := range read(t, brokers, topic, len(strings.Fields(want))) {
		got = append(got, string(r.Value))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

var errChangedMind = errors.New("changed my mind")

func TestDelayedMessagesFollowTheirTransaction(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	plain, p := newProducer(t, producer.Config{Topic: topic}), newTransactional(t, transactionConfig(topic))

	// This is also the first use of the staging topic.
	err := p.Transact(t.Context(), func(tx *producer.Transaction) error {
		return errors.Join(tx.Send(delayed("aborted", time.Millisecond)), awaitWritten(t, "__delay."+topic), errChangedMind)
	})
	wantErrors(t, err, producer.ErrAborted, errChangedMind)

	due := time.Now().Add(100 * time.Millisecond)
	wantErrors(t, p.Transact(t.Context(), func(tx *producer.Transaction) error {
		err := tx.Send(delayed("committed", time.Millisecond))
		mustSend(t, plain, producer.Message{Value: []byte("plain"), DeliverAt: due, Partition: new(int32(0))})
		wantValues(t, topic, "plain") // passes the open transaction, which was due first
		due = time.Now().Add(300 * time.Millisecond)
		return errors.Join(err, tx.Send(delayed("later", 300*time.Millisecond)))
	}), nil)
	wantValues(t, topic, "plain committed later")
	if at := read(t, brokers, topic, 3)[2].Time; at.Before(due) {
		t.Errorf("released at %v, and due from %v", at, due)
	}
}

func TestCancelsFollowTheirTransaction(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	plain, p := newProducer(t, producer.Config{Topic: topic}), newTransactional(t, transactionConfig(topic))
	cancel := func(sent producer.Result, then func() error) error {
		return p.Transact(t.Context(), func(tx *producer.Transaction) error { return errors.Join(tx.Cancel(sent), then()) })
	}
	commit := func() error { return nil }

	far := mustSend(t, plain, delayed("far", time.Hour))
	pending := func(want int64) func() bool { return func() bool { return pendingIn(t, far) == want } }
	wantErrors(t, cancel(far, func() error { awaitStaged(t, far, 1); return errChangedMind }), producer.ErrAborted, errChangedMind)
	if awaitStaged(t, far, 2); !pending(1)() {
		t.Fatal("an aborted cancel took effect")
	}
	wantErrors(t, cancel(far, commit), nil)
	wait.For(t, "the committed cancel to take effect", pending(0))
	wantErrors(t, plain.Cancel(t.Context(), far), nil)

	// The release does not wait for the commit, and a cancel that lost aborts nothing.
	near := mustSend(t, plain, delayed("near", 300*time.Millisecond))
	wantErrors(t, cancel(near, func() error { wantValues(t, topic, "near"); return nil }), nil)
	wantErrors(t, plain.Cancel(t.Context(), near), producer.ErrNotPending)

	// Nor does a plain cancel wait for a transaction that has one of the same message.
	both := mustSend(t, plain, delayed("both", time.Hour))
	wantErrors(t, cancel(both, func() error { awaitStaged(t, both, 1); return plain.Cancel(t.Context(), both) }), nil)

	// A cancel that cannot be sent fails the transaction, even if fn ignores that.
	err := p.Transact(t.Context(), func(tx *producer.Transaction) error { _ = tx.Cancel(producer.Result{Topic: topic}); return nil })
	if wantErrors(t, err, producer.ErrAborted); !strings.Contains(err.Error(), "not delayed") {
		t.Errorf("cancelling a plain message: %v", err)
	}
}

// awaitStaged waits until n records or markers follow a delayed message.
func awaitStaged(t *testing.T, sent producer.Result, n int64) {
	t.Helper()
	admin := kadm.NewClient(brokertest.Client(t, brokers, kgo.ClientID("test"+delaymsg.ReaderSuffix)))
	wait.For(t, "the staging topic to grow", func() bool {
		ends, _ := admin.ListEndOffsets(t.Context(), sent.Topic)
		end, _ := ends.Lookup(sent.Topic, sent.Partition)
		return end.Offset > sent.Offset+n
	})
}

// pendingIn counts the pending records in the partition of a delayed message.
func pendingIn(t *testing.T, sent producer.Result) int64 {
	t.Helper()
	cl, err := client.Connect(t.Context(), client.Config{Brokers: brokers}, client.OwnRequests())
	wantErrors(t, err, nil)
	defer cl.Close()
	resp, err := client.AskDelays(t.Context(), cl, delaymsg.Request{Topic: sent.Topic, Partition: sent.Partition})
	wantErrors(t, err, nil)
	return resp.Stats.Pending
}
