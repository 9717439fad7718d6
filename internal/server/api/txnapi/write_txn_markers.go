package txnapi

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// abortTimeout limits one WriteTxnMarkers request, and is below the request timeout of Kafka's tools.
const abortTimeout = 20 * time.Second

// writeTxnMarkers serves an operator's abort. Coordinators do not use this request, so it never commits.
func (b Backend) writeTxnMarkers(ctx context.Context, c wire.Client, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, abortTimeout)
	defer cancel()
	denial := checkAbort(c.Rights)
	resp := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, m := range req.Markers {
		refusal := denial
		if refusal == nil && m.Committed {
			refusal = kerr.InvalidRequest
		}
		marker := kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID}
		for _, t := range m.Topics {
			topic := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
			for _, index := range wire.Distinct(t.Partitions) {
				err := refusal
				if err == nil {
					err = b.Abort(ctx, state.Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch}, t.Topic, index)
				}
				if err == nil {
					b.Logger.Warn("aborted a transaction on request", "producer", m.ProducerID, "topic", t.Topic, "partition", index, "user", c.Rights.User)
				}
				topic.Partitions = append(topic.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: kafkaerr.Code(err)})
			}
			marker.Topics = append(marker.Topics, topic)
		}
		resp.Markers = append(resp.Markers, marker)
	}
	return resp
}

// checkAbort asks for either of two rights, as Kafka does.
func checkAbort(rights *access.Rights) error {
	switch {
	case !rights.Enforced(): // everyone has both, so neither may outweigh a denial of the other
		return cmp.Or(rights.CheckCluster(access.Alter), rights.CheckCluster(kmsg.ACLOperationClusterAction))
	case rights.Allows(kmsg.ACLOperationClusterAction, access.Cluster, access.ClusterName):
		return nil
	}
	return rights.CheckCluster(access.Alter)
}
