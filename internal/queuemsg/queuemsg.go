// Package queuemsg holds what brokers and clients must agree on about queues,
// beyond Kafka's protocol.
package queuemsg

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The settings of a group that bear on its queue.
const (
	Start       = "share.auto.offset.reset"
	Isolation   = "share.isolation.level"
	Lock        = "share.record.lock.duration.ms"
	MaxLocks    = "share.partition.max.record.locks"
	MaxAttempts = "share.delivery.count.limit"
	Backoff     = "queue.backoff.ms"
	MaxBackoff  = "queue.backoff.max.ms"
	DeadLetters = "queue.dead.letter.topic"
	Order       = "queue.order"
)

// The headers of a dead letter. Numbers are in decimal.
const (
	DeadPrefix    = "x-dead-"
	DeadQueue     = DeadPrefix + "queue"
	DeadTopic     = DeadPrefix + "topic"
	DeadPartition = DeadPrefix + "partition"
	DeadOffset    = DeadPrefix + "offset"
	DeadTime      = DeadPrefix + "timestamp" // the original's, in Unix milliseconds
	DeadAttempts  = DeadPrefix + "attempts"
	DeadCause     = DeadPrefix + "cause" // "rejected" or "attempts"
	// DeadOmitted says why the letter lacks the original's key, value and headers.
	DeadOmitted = DeadPrefix + "omitted"
)

// countsTag is far above the tags that Kafka hands out.
const countsTag = 10_000

// Counts go with each partition of a DescribeShareGroupOffsets response, in a
// tagged field that other clients pass over. Fields are only ever added.
type Counts struct{ InFlight, Retrying, Dead, Owed int64 }

// Put adds c to a partition's tags.
func (c Counts) Put(tags *kmsg.Tags) {
	data, _ := binary.Append(nil, binary.BigEndian, c) // its size is fixed
	tags.Set(countsTag, data)
}

// CountsOf returns what Put added, or zeros.
func CountsOf(tags *kmsg.Tags) (c Counts) {
	tags.Each(func(tag uint32, data []byte) {
		if tag == countsTag {
			_, _ = binary.Decode(data, binary.BigEndian, &c)
		}
	})
	return c
}
