// Package queuemsg holds what brokers and clients must agree on about queues,
// beyond Kafka's protocol.
package queuemsg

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
	Bindings    = "queue.bindings"
	JobIDWindow = "queue.job.id.window.ms"
)

// The headers of a dead letter. Numbers are in decimal.
const (
	DeadPrefix    = "x-dead-"
	DeadQueue     = DeadPrefix + "queue"
	DeadTopic     = DeadPrefix + "topic"
	DeadTopicID   = DeadPrefix + "topic-id" // in base64, as Kafka's tools print it
	DeadPartition = DeadPrefix + "partition"
	DeadOffset    = DeadPrefix + "offset"
	DeadTime      = DeadPrefix + "timestamp" // the original's, in Unix milliseconds
	DeadAttempts  = DeadPrefix + "attempts"
	DeadCause     = DeadPrefix + "cause" // "rejected" or "attempts"
	// DeadOmitted says why the letter lacks the original's key, value and headers.
	DeadOmitted = DeadPrefix + "omitted"
)
