package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
)

// TransactionSummary is a transactional id, with the state of its latest transaction.
type TransactionSummary struct {
	ID          Name   `json:"id"`
	State       string `json:"state"` // TransactionPrepared, or as Kafka names it, such as "Ongoing" or "CompleteCommit"
	Producer    int64  `json:"producer"`
	Coordinator int32  `json:"coordinator"`
}

// TransactionPrepared is the State of an open two-phase transaction, which never times out.
// Brokers cannot tell whether its producer has finished writing it.
const TransactionPrepared = "Prepared"

// openStates are Kafka's, in which a prepared transaction is Ongoing.
var openStates = []string{"Ongoing", "PrepareCommit", "PrepareAbort"}

// Open reports whether the transaction has not ended, and so holds back read_committed consumers.
func (t TransactionSummary) Open() bool {
	return t.State == TransactionPrepared || slices.Contains(openStates, t.State)
}

func transactionState(kafkas string, tags *kmsg.Tags) string {
	if _, prepared := txnmsg.Prepared.Get(tags); prepared && kafkas == "Ongoing" {
		return TransactionPrepared
	}
	return kafkas
}

// TransactionReport describes a transactional id.
type TransactionReport struct {
	TransactionSummary
	Epoch         int16              `json:"epoch"`
	TimeoutMillis int32              `json:"timeoutMs"`
	Started       *time.Time         `json:"started"`
	Topics        []TransactionTopic `json:"topics"`
	// Token is what the producer's Prepare returns for a prepared transaction, and otherwise empty.
	Token string `json:"token,omitempty"`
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
			found[t.TransactionalID] = TransactionSummary{Name(t.TransactionalID), transactionState(t.TransactionState, &t.UnknownTags), t.ProducerID, broker}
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
	subject := fmt.Sprintf("transactional id %q", id)
	shard := c.kafka.RequestSharded(ctx, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})[0]
	if shard.Err != nil {
		return TransactionReport{}, inspect.Refusal(subject, shard.Err, "")
	}
	described := shard.Resp.(*kmsg.DescribeTransactionsResponse).TransactionStates
	if len(described) != 1 {
		return TransactionReport{}, fmt.Errorf("%s: its coordinator gave %d descriptions", subject, len(described))
	}
	d, message := described[0], ""
	if d.ErrorCode == kerr.TransactionalIDNotFound.Code {
		message = "it does not exist"
	}
	if err := inspect.ResponseError(subject, d.ErrorCode, &message); err != nil {
		return TransactionReport{}, err
	}
	report := TransactionReport{
		TransactionSummary: TransactionSummary{Name(id), transactionState(d.State, &d.UnknownTags), d.ProducerID, shard.Meta.NodeID},
		Epoch:              d.ProducerEpoch, TimeoutMillis: d.TimeoutMillis, Topics: []TransactionTopic{},
	}
	if d.StartTimestamp >= 0 {
		report.Started = new(time.UnixMilli(d.StartTimestamp))
	}
	if report.State == TransactionPrepared {
		report.Token = txnmsg.Token(d.ProducerID, d.ProducerEpoch)
	}
	for _, t := range d.Topics { // which brokers sort
		report.Topics = append(report.Topics, TransactionTopic{Name(t.Topic), t.Partitions})
	}
	return report, nil
}

// CommitTransaction commits the prepared transaction of an id, in place of its producer. Take the token
// from the transaction's manager, since only that knows whether the transaction is whole and should commit.
// If the token is another transaction's, nothing changes and the error matches [ErrInvalid].
func (c *Client) CommitTransaction(ctx context.Context, id, token string) error {
	producer, epoch, err := txnmsg.ParseToken(token)
	if err != nil {
		return invalid("%w", err)
	}
	// Only a broker that has two-phase commit checks the request, and only such a one reports this state.
	switch t, err := c.Transaction(ctx, id); {
	case err != nil:
		return err
	case t.State != TransactionPrepared:
		return invalid("transactional id %q has no prepared transaction: its state is %s", id, t.State)
	case t.Producer != producer || t.Epoch != epoch:
		return invalid("the prepared transaction of %q does not have the token %s", id, txnmsg.Token(producer, epoch))
	}
	return c.endTransaction(ctx, id, producer, epoch, true)
}

// AbortTransaction aborts the open transaction of an id, prepared or not, and fences its producer.
// If none is open and undecided, the error matches [ErrInvalid].
func (c *Client) AbortTransaction(ctx context.Context, id string) error {
	t, err := c.Transaction(ctx, id)
	if err != nil {
		return err
	}
	if t.State != TransactionPrepared && t.State != "Ongoing" {
		return invalid("transactional id %q has no transaction to abort: its state is %s", id, t.State)
	}
	return c.endTransaction(ctx, id, t.Producer, t.Epoch, false)
}

func (c *Client) endTransaction(ctx context.Context, id string, producer int64, epoch int16, commit bool) error {
	req := kmsg.EndTxnRequest{TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Commit: commit}
	txnmsg.Forced.Set(&req.UnknownTags, "")
	var cause string
	err := client.Retry(ctx, func(err error) bool { return errors.Is(err, kerr.ConcurrentTransactions) }, func() error {
		resp, err := req.RequestWith(ctx, c.kafka)
		if err != nil {
			return err
		}
		cause, _ = txnmsg.Cause.Get(&resp.UnknownTags)
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if err = inspect.Refusal(fmt.Sprintf("transactional id %q", id), err, cause); errors.Is(err, kerr.InvalidTxnState) {
		return inspect.Mark(ErrInvalid, err)
	}
	return err
}
