package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// TransactionSummary is a transactional id, with the state of its latest transaction.
type TransactionSummary struct {
	ID          Name   `json:"id"`
	State       string `json:"state"` // as Kafka names it, such as "Ongoing" or "CompleteCommit"
	Producer    int64  `json:"producer"`
	Coordinator int32  `json:"coordinator"`
}

var openStates = []string{"Ongoing", "PrepareCommit", "PrepareAbort"}

// Open reports whether the transaction has not ended, and so holds back read_committed consumers.
func (t TransactionSummary) Open() bool { return slices.Contains(openStates, t.State) }

// TransactionReport describes a transactional id.
type TransactionReport struct {
	TransactionSummary
	Epoch         int16              `json:"epoch"`
	TimeoutMillis int32              `json:"timeoutMs"`
	Started       *time.Time         `json:"started"`
	Topics        []TransactionTopic `json:"topics"`
}

// TransactionTopic has the partitions of a topic that an open transaction writes to.
type TransactionTopic struct {
	Topic      Name    `json:"topic"`
	Partitions []int32 `json:"partitions"`
}

// Transactions lists the transactional ids in order. The error may be [ErrIncomplete].
func (c *Client) Transactions(ctx context.Context) ([]TransactionSummary, error) {
	return c.transactions(ctx, nil)
}

// OpenTransactions is Transactions for those that have not ended.
func (c *Client) OpenTransactions(ctx context.Context) ([]TransactionSummary, error) {
	return c.transactions(ctx, openStates)
}

func (c *Client) transactions(ctx context.Context, states []string) ([]TransactionSummary, error) {
	listed, err := gather(ctx, c.kafka, "transactions", func(ctx context.Context, broker int32) (map[string]TransactionSummary, error) {
		req := kmsg.NewPtrListTransactionsRequest()
		req.StateFilters = states
		resp, err := req.RequestWith(ctx, c.kafka.Broker(int(broker)))
		if err != nil {
			return nil, err
		}
		found := map[string]TransactionSummary{}
		for _, t := range resp.TransactionStates {
			found[t.TransactionalID] = TransactionSummary{Name(t.TransactionalID), t.TransactionState, t.ProducerID, broker}
		}
		return found, kerr.ErrorForCode(resp.ErrorCode)
	})
	all := []TransactionSummary{}
	for _, id := range slices.Sorted(maps.Keys(listed)) {
		all = append(all, listed[id])
	}
	return all, err
}

// Transaction describes a transactional id.
func (c *Client) Transaction(ctx context.Context, id string) (TransactionReport, error) {
	described, err := c.kadm.DescribeTransactions(ctx, id)
	d, message := described[id], ""
	if d.Err == kerr.TransactionalIDNotFound {
		message = "it does not exist"
	}
	if err := cmp.Or(err, d.Err); err != nil {
		return TransactionReport{}, inspect.Refusal(fmt.Sprintf("transactional id %q", id), err, message)
	}
	report := TransactionReport{
		TransactionSummary: TransactionSummary{Name(d.TxnID), d.State, d.ProducerID, d.Coordinator},
		Epoch:              d.ProducerEpoch, TimeoutMillis: d.TimeoutMillis, Topics: []TransactionTopic{},
	}
	if d.StartTimestamp >= 0 {
		report.Started = new(time.UnixMilli(d.StartTimestamp))
	}
	for _, t := range d.Topics.Sorted() {
		report.Topics = append(report.Topics, TransactionTopic{Name(t.Topic), t.Partitions})
	}
	return report, nil
}
