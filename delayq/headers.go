package delayq

import (
	"bytes"
	"errors"
	"math"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

var maxDelayMillis = delaymsg.MaxDelay.Milliseconds()

// instruction is the one header that says what to do with a staged record.
type instruction struct {
	header string
	value  int64 // not negative
}

func invalid(format string, args ...any) error {
	return kafkaerr.New(kerr.InvalidRecord, format, args...)
}

// instructionOf depends on the record alone, so every replica agrees on it.
func instructionOf(r batch.Record) (instruction, error) {
	var found instruction
	var text []byte
	for name, value := range r.Headers() {
		for _, header := range [...]string{delaymsg.Delay, delaymsg.DeliverAt, delaymsg.Cancel} {
			switch {
			case !delaymsg.Is(name, header):
			case found.header == header:
				return found, invalid("it has the header %s twice", header)
			case found.header != "":
				return found, invalid("it has both %s and %s, and may have only one", found.header, header)
			default:
				found.header, text = header, bytes.TrimSpace(value)
			}
		}
	}
	if found.header == "" {
		return found, invalid("it needs one of the headers %s, %s and %s", delaymsg.Delay, delaymsg.DeliverAt, delaymsg.Cancel)
	}
	var err error
	found.value, err = strconv.ParseInt(string(text), 10, 64)
	switch {
	case err != nil && !errors.Is(err, strconv.ErrRange):
		return found, invalid("%s is %.40q, which is not a whole number in decimal digits", found.header, text)
	case found.value < 0:
		return found, invalid("%s is %.40s, and cannot be negative", found.header, text)
	case found.header == delaymsg.Delay && found.value > maxDelayMillis:
		return found, invalid("%s is %.40s, over the limit of 10 years (%d ms)", found.header, text, maxDelayMillis)
	case found.value == math.MaxInt64:
		return found, invalid("%s is %.40s, which is too large", found.header, text)
	}
	return found, nil
}

// due returns a record's due time, given its append time.
func (i instruction) due(appended int64) int64 {
	if i.header == delaymsg.Delay {
		return appended + i.value
	}
	return max(i.value, appended)
}

// addedBytes bounds the size of the two headers that a release adds: each has a name, up to 19
// digits, and two lengths.
const addedBytes = len(delaymsg.DueAt) + len(delaymsg.StagedOffset) + 2*(19+2)

// firstSeconds is the least number of ten digits. As Unix seconds those are the years
// 2001 to 2286, and as milliseconds the first months of 1970.
const firstSeconds = 1_000_000_000

// admission is what a record must satisfy to be staged.
type admission struct {
	maxBytes    int
	requireKeys bool
	minInSync   int // how many of the target's replicas must hold a record before it is deleted here
}

// usage is what a partition has in memory already.
type usage struct{ held, openCancels int64 }

// check returns an error if r cannot be staged at the time now.
func (a admission) check(r batch.Record, now int64, used usage) error {
	i, err := instructionOf(r)
	size := batch.HeaderBytes + r.BuiltBytes() + addedBytes
	switch {
	case err != nil:
		return err
	case i.header == delaymsg.Cancel && used.openCancels >= maxOpenCancels:
		return kafkaerr.New(kerr.PolicyViolation, "open transactions hold the partition's limit of %d cancels", maxOpenCancels)
	case i.header == delaymsg.Cancel:
		return nil
	case i.due(now)-now > maxDelayMillis:
		return invalid("%s is %d, more than 10 years from now; it must be in Unix milliseconds", i.header, i.value)
	case i.header == delaymsg.DeliverAt && i.value >= firstSeconds && i.value < 10*firstSeconds:
		return invalid("%s is %d, which looks like seconds and would be due at once; it must be in Unix milliseconds", i.header, i.value)
	case a.requireKeys && r.Key == nil:
		return invalid("it has no key, and the topic that it is for is compacted")
	case size > a.maxBytes:
		return kafkaerr.New(kerr.MessageTooLarge, "once released it takes up to %d bytes, and the topic's max.message.bytes is %d", size, a.maxBytes)
	case used.held >= maxPending:
		return kafkaerr.New(kerr.PolicyViolation, "the partition holds its limit of %d pending records", maxPending)
	}
	return nil
}
