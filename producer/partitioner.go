package producer

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// stickyBytes of keyless messages go to one partition before the next is
// picked, so that they form batches.
const stickyBytes = 64 << 10

var errNoPartition = errors.New("there is no partition")

func checkPartition(partition int32, count int) error {
	if partition < 0 || int(partition) >= count {
		return fmt.Errorf("%w %d: the topic has %d partitions", errNoPartition, partition, count)
	}
	return nil
}

// partitioner is the Java client's default, except where a message names its
// partition.
type partitioner struct {
	resends bool // a route takes back the sends whose partitions kgo lacks
}

func (p partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	standard := kgo.UniformBytesPartitioner(stickyBytes, true, true, nil).ForTopic(topic)
	return topicPartitioner{standard.(kgo.TopicBackupPartitioner), p.resends}
}

type topicPartitioner struct {
	kgo.TopicBackupPartitioner
	resends bool
}

func (t topicPartitioner) RequiresConsistency(r *kgo.Record) bool {
	return sendOf(r).placed || t.TopicBackupPartitioner.RequiresConsistency(r)
}

func (t topicPartitioner) PartitionByBackup(r *kgo.Record, n int, backlog kgo.TopicBackupIter) int {
	if s := sendOf(r); s.placed {
		if s.misplaced = checkPartition(r.Partition, n); s.misplaced == nil && s.route.lacking.Load() {
			s.misplaced = errNoPartition
		}
		if s.misplaced != nil {
			s.route.lacking.Store(t.resends)
			return -1
		}
		return int(r.Partition)
	}
	return t.TopicBackupPartitioner.PartitionByBackup(r, n, backlog)
}
