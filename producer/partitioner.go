package producer

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// stickyBytes of keyless messages go to one partition before the next is
// picked, so that they form batches.
const stickyBytes = 64 << 10

// partitioner is the Java client's default, except where a message names its
// partition.
type partitioner struct{}

func (partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	standard := kgo.UniformBytesPartitioner(stickyBytes, true, true, nil).ForTopic(topic)
	return topicPartitioner{standard.(kgo.TopicBackupPartitioner)}
}

type topicPartitioner struct{ kgo.TopicBackupPartitioner }

func (t topicPartitioner) RequiresConsistency(r *kgo.Record) bool {
	return sendOf(r).placed || t.TopicBackupPartitioner.RequiresConsistency(r)
}

func (t topicPartitioner) PartitionByBackup(r *kgo.Record, n int, backlog kgo.TopicBackupIter) int {
	if s := sendOf(r); s.placed {
		if r.Partition < 0 || int(r.Partition) >= n {
			s.misplaced = fmt.Errorf("there is no partition %d: the topic has %d partitions", r.Partition, n)
		}
		return int(r.Partition)
	}
	return t.TopicBackupPartitioner.PartitionByBackup(r, n, backlog)
}
