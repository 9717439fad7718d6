package producer

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Message is a record to be written. A send copies it, so its slices are free
// for reuse as soon as the call returns.
type Message struct {
	// Topic defaults to Config.Topic.
	Topic string

	// Key picks the partition, as in Kafka's Java client, so messages with equal
	// keys stay in order. Messages with a nil key are spread over the partitions.
	Key []byte

	// Value is the payload. Nil deletes the key from a compacted topic.
	Value []byte

	Headers []Header

	// RoutingKey is what queues' bindings match, such as "order.paid.eu". It has up to 255 bytes.
	RoutingKey string

	// JobID makes each queue run only one of the messages that have it, within the queue's
	// JobIDWindow. It has up to 255 bytes.
	JobID string

	// ExpiresAt, or else TTL, is when queues stop handing the message out, and make it a dead letter.
	// TTL counts from Time, or for a delayed message from its release. These and JobID need Raftwood.
	ExpiresAt time.Time
	TTL       time.Duration

	// Time is the record's timestamp, kept to the millisecond. Default: now.
	// time.UnixMilli(-1) writes none, and is what a consumer gets for such a record.
	Time time.Time

	// Partition, if set, overrides the choice by key.
	Partition *int32

	// Delay, counted from the broker's append, or else DeliverAt keeps the message
	// out of its topic until then, for up to 10 years. A past DeliverAt means now.
	// The record's timestamp is then the time of its release. Both need Raftwood.
	Delay     time.Duration
	DeliverAt time.Time

	// DelayID is your own name for a delayed message, such as an order number, of up
	// to 255 bytes. The message replaces the topic's pending one with that id, and
	// CancelID and Lookup find it. The id picks the partition, in place of Key. With no
	// delay, the message is due at once. A topic's first such send waits for a broker.
	DelayID string
}

// Header is the same type as consumer.Header, so headers can be passed on.
type Header = struct {
	Key   string
	Value []byte
}

// Result says where a message was written. For a delayed one that is the staging
// topic, and Cancel takes the Result.
type Result struct {
	Topic     string
	Partition int32
	Offset    int64 // -1 with Ack0, and after an error

	// TopicID is set for a delayed message. It keeps Cancel from reaching another
	// message, in a topic that is made again with the same name: keep it with the rest.
	TopicID string
}

// maxYear is the last that kgo can encode, as it counts in nanoseconds.
const maxYear = 2261

var noTimestamp = time.UnixMilli(-1)

// What a buffered message and each of its headers cost beside their bytes.
const (
	messageOverhead = 320
	headerOverhead  = 40
)

func (m *Message) size() int {
	size := len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

// copyTo fills r with a copy of m's content, in which nil stays distinct from
// empty.
func (m *Message) copyTo(r *kgo.Record) {
	arena := make([]byte, 0, m.size())
	clone := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		arena = append(arena, b...)
		return arena[len(arena)-len(b):]
	}
	r.Topic, r.Timestamp = m.Topic, m.Time
	r.Key, r.Value = clone(m.Key), clone(m.Value)
	r.Headers = make([]kgo.RecordHeader, len(m.Headers))
	for i, h := range m.Headers {
		r.Headers[i] = kgo.RecordHeader{Key: h.Key, Value: clone(h.Value)}
	}
}
