package txnapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

func (b Backend) describeTransactions(ctx context.Context, c wire.Client, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeTransactionsResponse()
	for _, id := range wire.Distinct(req.TransactionalIDs) {
		resp.TransactionStates = append(resp.TransactionStates, b.describe(ctx, c.Rights, id))
	}
	return resp
}

func (b Backend) describe(ctx context.Context, rights *access.Rights, id string) kmsg.DescribeTransactionsResponseTransactionState {
	s, err := state.State{}, rights.Check(access.Describe, access.TransactionalID, id)
	if err == nil {
		s, err = b.Coordinator.Describe(ctx, id)
	}
	if err != nil {
		return kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: kafkaerr.Code(err)}
	}
	name, partitions := s.Describe()
	d := kmsg.DescribeTransactionsResponseTransactionState{
		TransactionalID: id, State: name, TimeoutMillis: s.Timeout, StartTimestamp: s.Started,
		ProducerID: s.Writer().ID, ProducerEpoch: s.Writer().Epoch,
	}
	if s.Prepared() {
		txnmsg.Prepared.Set(&d.UnknownTags, "")
	}
	for _, p := range partitions {
		if !rights.Allows(access.Describe, access.Topic, p.Topic) {
			continue
		}
		if n := len(d.Topics); n == 0 || p.Topic != d.Topics[n-1].Topic {
			d.Topics = append(d.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: p.Topic})
		}
		t := &d.Topics[len(d.Topics)-1]
		t.Partitions = append(t.Partitions, p.Index)
	}
	return d
}
