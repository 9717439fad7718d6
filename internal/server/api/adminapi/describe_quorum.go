package adminapi

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/replication"
)

const (
	// metadataTopic is Kafka's name for the controller's log, which is its partition 0.
	metadataTopic = "__cluster_metadata"
	// quorumTimeout outlasts an election.
	quorumTimeout = 3 * time.Second
)

var quorumRPC = rpc.JSON[rpc.None, replication.Description]("admin.quorum")

func (b Backend) registerQuorum(m *wire.Mux) {
	quorumRPC.Handle(b.Host, func(context.Context, rpc.None) (replication.Description, error) {
		return b.Host.Describe(b.Controller.Image().Quorum().Group)
	})
	wire.Handle(m, 0, 2, b.describeQuorum)
}

// describeQuorum gives Raft indexes as offsets. As in Kafka, a request names the controller's log and nothing else.
func (b Backend) describeQuorum(ctx context.Context, _ wire.Client, req *kmsg.DescribeQuorumRequest) kmsg.Response {
	var d replication.Description
	var err error = kerr.UnknownTopicOrPartition
	if t := req.Topics; len(t) == 1 && t[0].Topic == metadataTopic && len(t[0].Partitions) == 1 && t[0].Partitions[0].Partition == 0 {
		d, err = b.askQuorum(ctx)
	}
	resp := kmsg.NewPtrDescribeQuorumResponse()
	out := kmsg.DescribeQuorumResponseTopicPartition{ErrorCode: kafkaerr.Code(err), ErrorMessage: kafkaerr.Message(err), LeaderID: -1, LeaderEpoch: -1, HighWatermark: -1}
	if err == nil {
		out.LeaderID, out.LeaderEpoch, out.HighWatermark = d.Leader, int32(d.Term), int64(d.CommitIndex)+1
	}
	img := b.Controller.Image()
	for _, m := range d.Members {
		broker, _ := img.Broker(m.Node)
		replica := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID: m.Node, LogEndOffset: -1, LastFetchTimestamp: millisOrUnknown(m.Heard), LastCaughtUpTimestamp: millisOrUnknown(m.CaughtUp),
		}
		replica.ReplicaDirectoryID, _ = uuid.Parse(broker.Folder) // zero until the broker has registered
		if m.LastIndex > 0 {
			replica.LogEndOffset = int64(m.LastIndex) + 1
		}
		if !m.Voter {
			out.Observers = append(out.Observers, replica)
			continue
		}
		out.CurrentVoters = append(out.CurrentVoters, replica)
		resp.Nodes = append(resp.Nodes, kmsg.DescribeQuorumResponseNode{NodeID: m.Node, Listeners: raftListeners(broker.Raft)})
	}
	for _, t := range req.Topics {
		topic := kmsg.DescribeQuorumResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partition = p.Partition
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (b Backend) askQuorum(ctx context.Context) (d replication.Description, err error) {
	if err := kafkaerr.RequireLevel(b.Host.FeatureLevel(), formats.Level2, "describing the quorum"); err != nil {
		return d, err
	}
	ctx, cancel := context.WithTimeout(ctx, b.Host.Timeout(quorumTimeout, 1))
	defer cancel()
	if d, err = quorumRPC.RetryLeader(ctx, b.Host, b.Controller.Image().Quorum().Group, rpc.None{}); err != nil {
		return d, kafkaerr.New(kerr.NotLeaderForPartition, "the controller cannot be described: %v", err)
	}
	return d, nil
}

func millisOrUnknown(t time.Time) int64 {
	if t.IsZero() {
		return -1
	}
	return t.UnixMilli()
}

// raftListeners returns none for a broker alone, which has no such address.
func raftListeners(addr string) []kmsg.DescribeQuorumResponseNodeListener {
	host, digits, _ := net.SplitHostPort(addr)
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil
	}
	return []kmsg.DescribeQuorumResponseNodeListener{{Name: "RAFT", Host: host, Port: uint16(port)}}
}
