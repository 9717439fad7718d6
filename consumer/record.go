package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
)

// Record is a record read from a partition. Its slices belong to the caller,
// but share memory with the records fetched beside it: copy what is kept long.
type Record struct {
	Topic     string
	Partition int32
	Offset    int64
	Key       []byte
	Value     []byte // nil in a tombstone
	Headers   []Header
	Time      time.Time
}

// Header is the same type as producer.Header, so headers can be passed on.
type Header = struct {
	Key   string
	Value []byte
}

func recordOf(r *kgo.Record) Record {
	record := Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value, Time: r.Timestamp}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, Header(h))
	}
	return record
}

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String returns the name in the form "orders-3".
func (tp TopicPartition) String() string { return fmt.Sprintf("%s-%d", tp.Topic, tp.Partition) }

func comparePartitions(a, b TopicPartition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

var (
	// ErrClosed is returned by calls on a closed consumer.
	ErrClosed = errors.New("the consumer is closed")

	// ErrNotAssigned is returned by Seek for a partition that the consumer
	// does not hold.
	ErrNotAssigned = errors.New("not assigned to this consumer")

	// ErrTopicRecreated is returned once by a poll when a topic has been deleted
	// and made again. The consumer goes on from the new topic's first record.
	ErrTopicRecreated = client.ErrTopicRecreated
)

// MissedError says that records were deleted, by retention or by request, before
// the consumer read them. It is returned once, and the consumer goes on from To.
type MissedError struct {
	Topic     string
	Partition int32
	From      int64 // the first offset missed
	To        int64 // the oldest offset that remains
}

// Count returns how many offsets were missed. That is the most records that
// they held: transactions, compaction and power cuts leave offsets without one.
func (e *MissedError) Count() int64 { return e.To - e.From }

func (e *MissedError) Error() string {
	return fmt.Sprintf("missed %d records of %v: offsets %d to %d were deleted before they were read",
		e.Count(), TopicPartition{e.Topic, e.Partition}, e.From, e.To-1)
}

// TruncatedError says that a partition has lost records that the consumer or its
// group had read, as a power cut under write.caching can cause. It is returned
// once, and the consumer goes on from To.
type TruncatedError struct {
	Topic     string
	Partition int32
	From      int64 // where the consumer was
	To        int64 // the first offset lost, or the log's end if that is not known
}

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("%v no longer has offsets %d to %d, which had been read: going on from offset %d",
		TopicPartition{e.Topic, e.Partition}, e.To, e.From-1, e.To)
}

func byTopic(partitions []TopicPartition) map[string][]int32 {
	topics := map[string][]int32{}
	for _, tp := range partitions {
		topics[tp.Topic] = append(topics[tp.Topic], tp.Partition)
	}
	return topics
}
