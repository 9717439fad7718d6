package txnapi

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/txnmsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

const maxPatternBytes = 1024

func (b Backend) listTransactions(ctx context.Context, c wire.Client, req *kmsg.ListTransactionsRequest) kmsg.Response {
	matches, err := idMatcher(req.TransactionalIDPattern)
	if err != nil {
		return &kmsg.ListTransactionsResponse{ErrorCode: kerr.InvalidRegularExpression.Code}
	}
	states, err := b.Coordinator.List(ctx)
	resp := &kmsg.ListTransactionsResponse{ErrorCode: kafkaerr.Code(err)}
	wanted := map[string]bool{}
	for _, name := range req.StateFilters {
		if !wanted[name] && !slices.Contains(state.Names, name) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, name)
		}
		wanted[name] = true
	}
	slices.Sort(req.ProducerIDFilters)
	now := time.Now().UnixMilli()
	for _, id := range slices.Sorted(maps.Keys(states)) {
		s := states[id]
		name, _ := s.Describe()
		_, producerWanted := slices.BinarySearch(req.ProducerIDFilters, s.Writer().ID)
		switch {
		case ctx.Err() != nil:
			return nil
		case !c.Rights.Allows(access.Describe, access.TransactionalID, id):
		case len(wanted) > 0 && !wanted[name]:
		case len(req.ProducerIDFilters) > 0 && !producerWanted:
		case req.DurationFilterMillis >= 0 && now-s.Started <= req.DurationFilterMillis:
		case matches(id):
			listed := kmsg.ListTransactionsResponseTransactionState{TransactionalID: id, ProducerID: s.Writer().ID, TransactionState: name}
			if s.Prepared() {
				txnmsg.Prepared.Set(&listed.UnknownTags, "")
			}
			resp.TransactionStates = append(resp.TransactionStates, listed)
		}
	}
	return resp
}

// idMatcher matches a pattern against the whole id, as Kafka does.
func idMatcher(pattern *string) (func(id string) bool, error) {
	if pattern == nil || *pattern == "" {
		return func(string) bool { return true }, nil
	}
	if len(*pattern) > maxPatternBytes {
		return nil, kerr.InvalidRegularExpression
	}
	re, err := regexp.Compile(*pattern)
	if err != nil {
		return nil, err
	}
	re.Longest()
	return func(id string) bool { return re.FindString(id) == id }, nil
}
