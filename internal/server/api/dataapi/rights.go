package dataapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
)

// partitionFor refuses a topic to which the client may not do op, whether or not it exists.
func (b Backend) partitionFor(rights *access.Rights, op access.Operation, topic string, index int32) (*partition.Partition, error) {
	if err := rights.Check(op, access.Topic, topic); err != nil {
		return nil, err
	}
	return b.Partition(topic, index)
}

var errNoTransactionalID = kafkaerr.New(kerr.TransactionalIDAuthorizationFailed, "a transactional batch came in a request without a transactional id")

// destination is find for a batch that is to be written.
func (b Backend) destination(rights *access.Rights, req *kmsg.ProduceRequest, t kmsg.ProduceRequestTopic, in kmsg.ProduceRequestTopicPartition) (string, *partition.Partition, error) {
	if rights.Restricted() {
		if err := checkProducer(rights, req.TransactionID, in.Records); err != nil {
			return "", nil, err
		}
	}
	return b.find(topicRef{t.Topic, t.TopicID, req.Version >= produceTopicIDs}, func(name string) (*partition.Partition, error) {
		return b.partitionFor(rights, access.Write, name, in.Partition)
	})
}

func checkProducer(rights *access.Rights, transactionalID *string, b batch.Batch) error {
	if transactionalID != nil {
		if err := rights.Check(access.Write, access.TransactionalID, *transactionalID); err != nil {
			return err
		}
	}
	switch {
	case len(b) < batch.HeaderBytes: // which the partition refuses
		return nil
	case b.IsTransactional() && transactionalID == nil:
		return errNoTransactionalID
	}
	return rights.CheckProducer(b.Producer().ID, transactionalID)
}

// recheck keeps what arrived during a long poll from a client that has lost the
// right to it meanwhile.
func (f *fetch) recheck(rights *access.Rights) {
	for _, s := range f.sources {
		if s.partition != nil {
			s.err = rights.Check(access.Read, access.Topic, s.topic)
		}
	}
}
