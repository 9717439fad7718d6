package queuemsg

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ownTag is far above the tags that Kafka hands out. Other clients pass over it.
// What it holds depends on the structure that has it.
const ownTag = 10_000

func put(tags *kmsg.Tags, fixedSize any) {
	data, _ := binary.Append(nil, binary.BigEndian, fixedSize)
	tags.Set(ownTag, data)
}

// get returns zeros for what the sender has left out.
func get[T any](tags *kmsg.Tags) (value T) {
	tags.Each(func(tag uint32, data []byte) {
		if tag == ownTag {
			padded := make([]byte, binary.Size(value))
			copy(padded, data)
			_, _ = binary.Decode(padded, binary.BigEndian, &value) // it has the right size
		}
	})
	return value
}

// Counts go with each partition of a DescribeShareGroupOffsets response. Fields
// are only ever added.
type Counts struct {
	InFlight, Retrying, Dead, Owed int64
	// Lost counts the offsets that were deleted before the queue had finished them.
	Lost int64
	// Held counts the offsets past retention.ms that are kept for the queue.
	Held int64
	// Duplicates counts the records that were skipped for their job id.
	Duplicates int64
	// Unread counts the offsets in the lag that have not been compared with the queue's bindings yet.
	Unread int64
	// Of the Dead, Dropped got no dead letter, and Redriven have been sent back.
	Dropped, Redriven int64
}

// Outstanding counts the dead letters that have not been sent back.
func (c Counts) Outstanding() int64 { return c.Dead - c.Dropped - c.Redriven }

// Put adds c to a partition's tags.
func (c Counts) Put(tags *kmsg.Tags) { put(tags, c) }

// CountsOf returns what Put added, or zeros.
func CountsOf(tags *kmsg.Tags) Counts { return get[Counts](tags) }

// Stage goes with a batch of acknowledgements, and says how far the worker has
// got with its records. The zero value says nothing.
type Stage int8

const (
	// Unstarted goes with a release, which then costs no attempt.
	Unstarted Stage = iota + 1
	// Started goes with a renewal: a handler is about to run.
	Started
	// StartedAlone is Started for a handler beside which no other runs.
	StartedAlone
)

// Put adds s to a batch's tags.
func (s Stage) Put(tags *kmsg.Tags) {
	if s != 0 {
		put(tags, s)
	}
}

// StageOf returns what Put added.
func StageOf(tags *kmsg.Tags) Stage { return get[Stage](tags) }

// PromiseStages marks the ShareFetch that opens a session. Its worker will report
// the start of each record that has Crashes, and in the end run that record alone.
func PromiseStages(tags *kmsg.Tags) { put(tags, true) }

// PromisesStages reports whether PromiseStages was called.
func PromisesStages(tags *kmsg.Tags) bool { return get[bool](tags) }

// Crashes goes with acquired records, and counts the workers that vanished while
// they may have been running them.
type Crashes int16

// Put adds c to the tags of a range of acquired records.
func (c Crashes) Put(tags *kmsg.Tags) {
	if c != 0 {
		put(tags, c)
	}
}

// CrashesOf returns what Put added.
func CrashesOf(tags *kmsg.Tags) Crashes { return get[Crashes](tags) }
