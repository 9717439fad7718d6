// Package dataapi answers the requests that write and read records.
package dataapi

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/capacity"
	"github.com/raftwood/raftwood/internal/coordinator/txn/relay"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/tiermsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/partition"
)

// maxWait caps every timeout and long poll that a client asks for.
const maxWait = time.Minute

const readCommitted = 1

// Backend is what the handlers need from a broker.
type Backend struct {
	// Partition returns the local replica, or an error for the client. It must be cheap.
	Partition func(topic string, partition int32) (*partition.Partition, error)
	// TopicName must be cheap too.
	TopicName    func(id [16]byte) (name string, exists bool)
	Leader       func(topic string, partition int32) (leader Leader, known bool)
	Transactions *relay.Relay
	Racks        *Racks  // optional
	Traffic      Traffic // optional
	// Tiered describes the local replica of a tiered partition. It is optional.
	Tiered func(topic string, partition int32) (tiermsg.Partition, bool)

	sessions *sessionCache
}

// Register adds Produce, Fetch, ListOffsets, OffsetForLeaderEpoch,
// DescribeProducers and DeleteRecords to m.
func Register(m *wire.Mux, b Backend) {
	batch.FitBudget(capacity.Process().Buffers)
	b.sessions = newSessionCache(maxSessions, int(capacity.Process().Buffers(maxSessionsBytes)))
	if b.Racks != nil {
		inviteRPC.Handle(b.Racks.Host, b.serveInvites)
	}
	wire.HandleProduce(m, 0, 13, b.produce)
	wire.HandleBody(m, 4, 18, b.fetch)
	wire.Handle(m, 1, 11, b.listOffsets)
	wire.Handle(m, 2, 4, b.offsetForLeaderEpoch)
	wire.Handle(m, 0, 0, b.describeProducers)
	wire.Handle(m, 0, 2, b.deleteRecords)
}

type topicPartition struct {
	topic     string
	partition int32
}

// timeout turns a request's timeout into the one that is applied.
func timeout(millis int32) time.Duration {
	if millis <= 0 {
		return maxWait
	}
	return min(time.Duration(millis)*time.Millisecond, maxWait)
}

// errorCode gives a client that predates KAFKA_STORAGE_ERROR another code that
// it will retry.
func errorCode(err error, knowsStorageError bool) int16 {
	code := kafkaerr.Code(err)
	if code == kerr.KafkaStorageError.Code && !knowsStorageError {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}
