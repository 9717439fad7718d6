package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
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
)

// MissedError says that records were deleted, by retention or by request, before
// the consumer read them. It is returned once, and the consumer goes on from To.
type MissedError struct {
	Topic     string
	Partition int32
	From      int64 // the first offset missed
	To        int64 // the oldest offset that remains
}

// Count returns how many offsets were missed. Each held one record, unless
// compaction had removed it.
func (e *MissedError) Count() int64 { return e.To - e.From }

func (e *MissedError) Error() string {
	return fmt.Sprintf("missed %d records of %v: offsets %d to %d were deleted before they were read",
		e.Count(), TopicPartition{e.Topic, e.Partition}, e.From, e.To-1)
}

// nested is the shape in which kgo takes a value per partition.
type nested[V any] map[string]map[int32]V

func (n nested[V]) set(tp TopicPartition, v V) {
	if n[tp.Topic] == nil {
		n[tp.Topic] = map[int32]V{}
	}
	n[tp.Topic][tp.Partition] = v
}

func byTopic(partitions []TopicPartition) map[string][]int32 {
	topics := map[string][]int32{}
	for _, tp := range partitions {
		topics[tp.Topic] = append(topics[tp.Topic], tp.Partition)
	}
	return topics
}
