package release

import (
	"cmp"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const (
	retryTopic  = "retried"
	ledgerTopic = "ledger"
)

// retry is an idempotent producer's batch, which must not be stored again.
type retry struct {
	Producer int64
	Batch    []byte
	Offset   int64
}

type transaction struct {
	Producer int64
	State    string
}

func (c *cluster) producerID(cl *kgo.Client) int64 {
	id, _, err := cl.ProducerID(c.ctx)
	must(c.t, err)
	return id
}

// sendBatch returns the batch's offset in retryTopic.
func (c *cluster) sendBatch(b []byte) (offset int64) {
	req := kmsg.NewPtrProduceRequest()
	must(c.t, client.Retry(c.ctx, client.Transient, func() error {
		tp := c.metadata().Topics[retryTopic]
		req.Topics = []kmsg.ProduceRequestTopic{{Topic: retryTopic, TopicID: tp.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b}}}}
		if err := tp.Partitions[0].Err; err != nil {
			return err
		}
		resp, err := req.RequestWith(c.ctx, c.raw.Broker(int(tp.Partitions[0].Leader)))
		if err != nil {
			return err
		}
		offset = resp.Topics[0].Partitions[0].BaseOffset
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	}))
	return offset
}

func (c *cluster) writeRetry(want *contents, round int) {
	r, id := newRecord(retryTopic, 0, "round", fmt.Sprint(round)), c.producerID(c.client())
	b, err := batch.Build(batch.None, batch.Producer{ID: id}, batch.Record{Key: r.Key, Value: r.Value, Time: recordTime.UnixMilli()})
	must(c.t, err)
	r.Offset = c.sendBatch(b)
	want.note(r, false)
	want.Retries = append(want.Retries, retry{id, b, r.Offset})
}

// checkRetries holds at any age, since producers expire only as others write.
func (c *cluster) checkRetries(want *contents) {
	fresh := c.producerID(c.client())
	for _, r := range want.Retries {
		same(c.t, "the offset of a retried batch", c.sendBatch(r.Batch), r.Offset)
		if fresh <= r.Producer {
			c.t.Errorf("a new producer got id %d, after one had %d", fresh, r.Producer)
		}
	}
}

// transactionTimeout is the longest that every release allows.
const transactionTimeout = 15 * time.Minute

func (c *cluster) writeTransactions(want *contents, round int) {
	for _, outcome := range []string{"CompleteCommit", "CompleteAbort", "Ongoing"} {
		id := fmt.Sprint(outcome, "-", round)
		cl := c.client(kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout))
		must(c.t, cl.BeginTransaction())
		debit, credit := newRecord(ledgerTopic, 0, "debit", id), newRecord(ledgerTopic, 1, "credit", id)
		c.produce(cl, debit, credit)
		want.note(debit, outcome != "CompleteCommit")
		want.note(credit, outcome != "CompleteCommit")
		want.Transactions[id] = transaction{c.producerID(cl), outcome}
		if outcome != "Ongoing" {
			must(c.t, cl.EndTransaction(c.ctx, outcome == "CompleteCommit"))
		}
		wait.For(c.t, "the markers of "+id, func() bool { return c.transaction(id).State == outcome })
	}
}

// transaction returns the zero value for an id that is not known.
func (c *cluster) transaction(id string) transaction {
	described, err := c.admin.DescribeTransactions(c.ctx, id)
	if d := described[id]; d.Err != kerr.TransactionalIDNotFound {
		must(c.t, cmp.Or(err, d.Err))
		return transaction{d.ProducerID, d.State}
	}
	return transaction{}
}

// checkTransactions also aborts the open ones, if their timeout has not.
func (c *cluster) checkTransactions(want *contents) {
	for id, stated := range want.Transactions {
		got, age := c.transaction(id), time.Since(want.Written)
		timedOut := stated.State == "Ongoing" && age > transactionTimeout && (got.State == "PrepareAbort" || got.State == "CompleteAbort")
		if timedOut {
			same(c.t, "the producer of "+id, got.Producer, stated.Producer)
		} else {
			same(c.t, "transaction "+id, got, stated)
		}
		if stated.State == "Ongoing" {
			same(c.t, "the next producer of "+id, c.producerID(c.client(kgo.TransactionalID(id))), stated.Producer)
		}
	}
}
