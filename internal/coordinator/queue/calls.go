package queue

import (
	"time"

	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
)

// The calls between brokers. Each is safe to repeat.
var (
	// These go to the leader of a shard of the queues. A command is refused if it has an
	// unknown field, which the shard would otherwise drop when it writes the entry.
	commandRPC           = method[store.Command, *store.State]("queue.command", store.DecodeExactly)
	summaryRPC           = method[store.Command, []store.Summary]("queue.summary", store.Decode)
	storedIncarnationRPC = method[[]byte, int64]("queue.kept", store.Decode)
	fencedRPC            = method[fencedRequest, []int]("queue.vouch", store.Decode)
	goneRPC              = method[sender, bool]("queue.gone", store.Decode)
	holdsRPC             = method[holdsRequest, []store.Holds]("queue.holds", store.Decode)

	incarnationRPC = method[[]byte, int64]("queue.life", store.Decode)                   // to a shard of the groups
	inspectRPC     = method[inspectRequest, inspectReply]("queue.inspect", store.Decode) // to a queue's partition
	publishRPC     = method[deadLetterBatch, int64]("queue.post", store.Decode)          // to a dead-letter partition
)

// callTimeout outlasts an election.
const callTimeout = 3 * time.Second

func method[Request, Reply any](name string, decode func([]byte, any) error) rpc.Method[Request, Reply] {
	return rpc.Method[Request, Reply]{
		Name: name, Encode: store.Encode, Decode: decode, Timeout: callTimeout,
		Envelope: func(value *Reply, status *rpc.Status) any {
			return &struct {
				Value *Reply `json:"value"`
				*rpc.Status
			}{value, status}
		},
	}
}
