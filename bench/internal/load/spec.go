// Package load generates a load, measures it, and audits its records. It is the
// same code for every system under test, which comes in as a [System].
package load

import (
	"context"
	"slices"
	"time"
)

// MaxDuration is the longest run, and the Duration of one that only its count ends.
const MaxDuration = 7 * 24 * time.Hour

// Spec is the load of one run. Its JSON is part of the agent protocol.
type Spec struct {
	Pattern       string            `json:"pattern"`
	Size          int               `json:"size"`           // bytes in a record's value
	Payload       string            `json:"payload"`        // random or text
	Keys          int               `json:"keys,omitempty"` // how many different keys; 0 for records without one
	Rate          int               `json:"rate"`           // records a second over all producers; 0 for no limit
	Count         int64             `json:"count"`          // records to measure; 0 for no limit
	MaxBytes      int64             `json:"max_bytes"`      // of the warm-up, and again of the measured part; 0 for no limit
	Warmup        time.Duration     `json:"warmup_ns"`
	Duration      time.Duration     `json:"duration_ns"`
	Producers     int               `json:"producers"`
	Consumers     int               `json:"consumers"` // in each group
	Groups        int               `json:"groups"`
	Partitions    int               `json:"partitions"`
	Replicas      int               `json:"replicas"` // 0 for 3, or as many as there are brokers
	Acks          string            `json:"acks"`     // 0, 1 or all
	Batch         int               `json:"batch"`    // most bytes in a batch
	Linger        time.Duration     `json:"linger_ns"`
	Window        int               `json:"window"` // most bytes that a producer has unanswered
	Compression   string            `json:"compression"`
	Delay         time.Duration     `json:"delay_ns"`
	DelayBy       string            `json:"delay_by"`               // record or topic
	Client        string            `json:"client"`                 // one of the agent's clients; empty for its choice
	Mechanism     string            `json:"mechanism,omitempty"`    // of ZeroMQ
	HighWaterMark int               `json:"hwm,omitempty"`          // of ZeroMQ, in messages; 0 for the server's default
	SyncCost      time.Duration     `json:"sync_cost_ns,omitempty"` // which the driver adds from outside
	FloodQuota    int64             `json:"flood_quota,omitempty"`  // bytes a second, of a tenant that floods meanwhile; 0 for no such tenant
	Settings      map[string]string `json:"settings,omitempty"`     // of the topic
}

// Default returns a few seconds of 1 KiB records at full speed.
func Default() Spec {
	return Spec{
		Pattern: EndToEnd, Size: 1 << 10, Payload: "random", Warmup: time.Second, Duration: 3 * time.Second,
		Producers: 1, Consumers: 1, Groups: 1, Partitions: 6, Acks: "all", Batch: 1_000_000, Window: 16 << 20,
		Compression: "none", Delay: time.Second, DelayBy: "record",
	}
}

// ZeroMQ's security mechanisms.
const (
	Null  = "null"
	Plain = "plain"
	Curve = "curve"
)

// Echoed reports whether the pattern runs on an echo server, with no log.
func (s Spec) Echoed() bool { return slices.Contains(EchoPatterns, s.Pattern) }

// ZeroMQ reports whether the pattern sends by ZeroMQ.
func (s Spec) ZeroMQ() bool { return s.Echoed() || s.Pattern == Ingest || s.Pattern == PushSub }

// Lossy reports whether the pattern ends at SUB sockets, for which a server may drop records.
func (s Spec) Lossy() bool { return s.Pattern == PubSub || s.Pattern == PushSub }

// Ordered reports whether the pattern keeps the order of a producer's records in a partition.
func (s Spec) Ordered() bool {
	return s.Pattern != Queue && (s.Pattern != PushPull || s.Consumers == 1) && (s.Pattern != Delay || s.DelayBy != "record")
}

// Most returns how many records the measured part may have, or 0 for any number.
func (s Spec) Most() int64 {
	if fit := s.fit(); s.Count == 0 || fit > 0 && fit < s.Count {
		return fit
	}
	return s.Count
}

func (s Spec) fit() int64 { return (s.MaxBytes + int64(s.Size) - 1) / int64(s.Size) }

// KeySize returns the bytes in a record's key.
func (s Spec) KeySize() int {
	if s.Keys == 0 {
		return 0
	}
	return keySize
}

// WindowRecords returns how many records a producer may have unanswered.
func (s Spec) WindowRecords() int { return min(max(s.Window/s.Size, 2), 1<<18) }

// A System is what a load runs on.
type System interface {
	// Open makes a new, empty topic, and fills in what s leaves to the system.
	Open(ctx context.Context, s *Spec) (Topic, error)
}

// A Topic is the partitioned stream of one run. A pattern that needs more of it
// asks for a further interface, as failover does for [Killer].
type Topic interface {
	Sender(ctx context.Context) (Sender, error)
	// Receiver connects one of a group's Spec.Consumers members, which share the
	// partitions and read them from the start.
	Receiver(ctx context.Context, group, member int) (Receiver, error)
	// Ends returns for each partition the position that [Tap.Done] is given once
	// all is read, or nil if the system has no positions.
	Ends(ctx context.Context) ([]int64, error)
	Delete(ctx context.Context) error
}

// A Sender is one producer. One goroutine calls Send.
type Sender interface {
	// Send starts to send b. Each of its records must be answered in the end,
	// unless the sender is closed first.
	Send(b *Burst)
	Close()
}

// A Receiver is one consumer.
type Receiver interface {
	// Receive passes records on until ctx ends, which is no error. Each of its
	// goroutines takes a tap of its own.
	Receive(ctx context.Context, newTap func() *Tap) error
	Close()
}

// A Fencer is a topic whose receivers are not ready as soon as they are connected.
type Fencer interface {
	// Fence returns once every receiver has confirmed that it is ready. In a lossy
	// pattern, all that was sent before has by then been read or dropped.
	Fence(ctx context.Context) error
}

// A Killer is a topic whose brokers can be killed.
type Killer interface {
	// KillLeader kills the broker that leads the first partition.
	KillLeader(ctx context.Context) (restart func(context.Context) error, err error)
}
