package state

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// writer commits transactions that each write a record to both partitions of the topic of its name,
// and their number as the offset of the group of its name.
type writer struct {
	name    string
	cl      *kgo.Client
	commits atomic.Int64
}

func (r *rig) writer(name string, opts ...kgo.Opt) *writer {
	r.createTopic(name, 2, nil)
	return &writer{name: name, cl: r.client(append(opts, kgo.TransactionalID(name), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)}
}

func (w *writer) write(ctx context.Context) error {
	if err := w.cl.BeginTransaction(); err != nil {
		return err
	}
	if err := w.cl.ProduceSync(ctx, &kgo.Record{Topic: w.name}, &kgo.Record{Topic: w.name, Partition: 1}).FirstErr(); err != nil {
		return err
	}
	id, epoch, err := w.cl.ProducerID(ctx)
	if err != nil {
		return err
	}
	offset := kmsg.TxnOffsetCommitRequestTopicPartition{Offset: w.commits.Load() + 1, LeaderEpoch: -1}
	return client.Retry(ctx, client.Transient, func() error {
		resp, err := (&kmsg.TxnOffsetCommitRequest{
			TransactionalID: w.name, Group: w.name, ProducerID: id, ProducerEpoch: epoch, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: w.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{offset}}},
		}).RequestWith(ctx, w.cl)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	})
}

func (w *writer) commit(ctx context.Context) error {
	err := w.cl.EndTransaction(ctx, kgo.TryCommit)
	if err == nil {
		w.commits.Add(1)
	}
	return err
}

func (r *rig) hold(h statemsg.Hold) (statemsg.Tickets, error) {
	return ask[statemsg.Tickets](r.ctx, r.cl, &statemsg.HoldRequest{Request: statemsg.With(h)})
}

func (r *rig) release(token uint64, tickets statemsg.Tickets) bool {
	r.Helper()
	released, err := ask[statemsg.Released](r.ctx, r.cl, &statemsg.HoldRequest{Request: statemsg.With(statemsg.Hold{Token: token, Release: tickets})})
	r.must(err)
	return released.Held
}

func TestACutHasWholeTransactionsThroughAFailover(t *testing.T) {
	t.Parallel()
	r := newRig(t, brokertest.Start(t))
	writers := []*writer{r.writer("w1"), r.writer("w2"), r.writer("w3")}
	var stop atomic.Bool
	var running sync.WaitGroup
	defer func() { stop.Store(true); running.Wait() }()
	for _, w := range writers {
		running.Go(func() {
			for !stop.Load() {
				if err := cmp.Or(w.write(r.ctx), w.commit(r.ctx)); err != nil {
					t.Errorf("%s: %v", w.name, err)
					return
				}
			}
		})
	}
	const failover = 5
	for round := range 10 {
		var acknowledged []int64
		for _, w := range writers {
			before := w.commits.Load()
			wait.For(t, "a commit", func() bool { return w.commits.Load() > before || t.Failed() })
			acknowledged = append(acknowledged, w.commits.Load())
		}
		calls, committed := 0, map[string][]int64{}
		s, err := Cut(r.ctx, r.cl, CutOptions{}, func(ctx context.Context, _ []Topic) error {
			if calls++; round == failover && calls == 1 {
				coordinator := r.adm.FindTxnCoordinators(ctx, "w1")["w1"]
				return cmp.Or(coordinator.Err, r.cluster.StopNode(coordinator.NodeID))
			}
			return client.Retry(ctx, client.Transient, func() error {
				stable, err := r.adm.ListCommittedOffsets(ctx, "w1", "w2", "w3")
				for _, w := range writers { // a transaction is a record and a marker
					committed[w.name] = []int64{stable[w.name][0].Offset / 2, stable[w.name][1].Offset / 2}
				}
				return cmp.Or(err, stable.Error())
			})
		})
		r.must(err)
		if round == failover && calls < 2 {
			t.Fatal("the hold passed for unbroken through a failover of its coordinator")
		}
		for i, w := range writers {
			offset := s.Groups[i].Offsets[0].Offset
			if !slices.Equal(committed[w.name], []int64{offset, offset}) || offset < acknowledged[i] {
				t.Fatalf("cut %d has %v transactions of %s in its partitions and %d in its group, after %d were acknowledged", round, committed[w.name], w.name, offset, acknowledged[i])
			}
		}
	}
}

func TestHolds(t *testing.T) {
	t.Parallel()
	r := newRig(t, oneBroker(t))

	t.Run("a commit outwaits a hold that lapses, and its own timeout", func(t *testing.T) {
		r := newRig(t, r.cluster)
		w := r.writer("lapse", kgo.TransactionTimeout(2*time.Second))
		r.must(w.write(r.ctx))
		const lasts = 2500 * time.Millisecond // longer than a request waits, too
		began := time.Now()
		tickets, err := r.hold(statemsg.Hold{Token: 1, Millis: lasts.Milliseconds()})
		r.must(err)
		r.must(w.commit(r.ctx))
		if waited := time.Since(began); waited < lasts {
			t.Fatalf("the commit went through after %v of a hold of %v", waited, lasts)
		}
		// A late copy of the request must not revive the hold.
		again, err := r.hold(statemsg.Hold{Token: 1, Millis: 30_000})
		r.must(err)
		if r.release(1, tickets) {
			t.Fatal("a hold that lapsed passed for unbroken")
		}
		r.release(1, again)
	})

	t.Run("an abort does not wait, and holds are independent", func(t *testing.T) {
		r := newRig(t, r.cluster)
		w := r.writer("abort")
		first, err1 := r.hold(statemsg.Hold{Token: 2, Millis: 30_000})
		second, err2 := r.hold(statemsg.Hold{Token: 3, Millis: 30_000})
		r.must(cmp.Or(err1, err2, w.write(r.ctx), w.cl.EndTransaction(r.ctx, kgo.TryAbort), w.write(r.ctx)))
		done := make(chan error, 1)
		go func() { done <- w.commit(r.ctx) }()
		if !r.release(2, first) || r.release(2, first) {
			t.Fatal("the first release did not tell of the hold, or the second did")
		}
		described, err := r.adm.DescribeTransactions(r.ctx, "abort")
		if r.must(err); described["abort"].State != "Ongoing" || !r.release(3, second) {
			t.Fatalf("under the second hold the transaction is %s", described["abort"].State)
		}
		r.must(<-done)
	})

	t.Run("a prepared transaction is named", func(t *testing.T) {
		r := newRig(t, r.cluster)
		r.createTopic("prepared", 1, nil)
		versions := client.OwnVersions()
		versions.SetMaxKeyVersion(kmsg.InitProducerID.Int16(), 6)
		versions.SetMaxKeyVersion(kmsg.AddPartitionsToTxn.Int16(), 3)
		only := brokertest.Client(t, r.cluster.Addrs(), kgo.MaxVersions(versions)).SeedBrokers()[0]
		init := &txnmsg.InitRequest{Enable2PC: true}
		init.TransactionalID, init.ProducerID, init.ProducerEpoch = new("xa"), -1, -1
		got, err := only.Request(r.ctx, init)
		r.must(err)
		producer := got.(*txnmsg.InitResponse)
		_, err = only.Request(r.ctx, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: "xa", ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "prepared", Partitions: []int32{0}}},
		})
		r.must(err)
		notes := r.restore(r.cut(CutOptions{}), Options{Topics: map[string]string{"prepared": "prepared2"}}, 0)
		expectText(t, notes, fmt.Sprintf(`two-phase transaction %d:%d of "xa"`, producer.ProducerID, producer.ProducerEpoch))
	})

	t.Run("bad requests", func(t *testing.T) {
		r := newRig(t, r.cluster)
		for _, h := range []statemsg.Hold{{}, {Millis: -1}, {Millis: 30_001}, {Release: statemsg.Tickets{1}}} {
			_, err := r.hold(h)
			r.refused(err, kerr.InvalidRequest)
		}
	})
}
