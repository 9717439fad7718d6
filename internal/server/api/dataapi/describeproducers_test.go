package dataapi_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// kafka-transactions find-hanging asks a broker about every replica that it has.
func TestEveryReplicaDescribesProducers(t *testing.T) {
	t.Parallel()
	const id = 1 << 41
	tp := newTopic(t, trio, 1, nil)
	tp.write(0, build(t, batch.None, batch.Producer{ID: id}, batch.Record{}, batch.Record{}))
	req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: tp.name, Partitions: []int32{0}}}}
	for _, node := range tp.replicas {
		conn := tp.at(trio, node).conn
		wait.For(t, "a replica to list the producer", func() bool {
			active := wiretest.Ask[*kmsg.DescribeProducersResponse](conn, req).Topics[0].Partitions[0].ActiveProducers
			return len(active) == 1 && active[0].ProducerID == id && active[0].LastSequence == 1
		})
	}
}
