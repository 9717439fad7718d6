package delayq

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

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

func (i instruction) isDelay() bool {
	return i.header == delaymsg.Delay || i.header == delaymsg.DeliverAt
}

func (i instruction) isCancel() bool { return !i.isDelay() && i.header != delaymsg.Schedule }

// directive is all that the headers of a staged record say.
type directive struct {
	instruction
	name   []byte // an id or a schedule's name, or nil; it points into the record
	timing timing // of a schedule
}

// These are indexes into knownHeaders. The first release knew those below cancelIDAt, and those below
// idAt are instructions.
const (
	cancelIDAt = iota + 3
	_
	_
	idAt
	cronAt
	zoneAt
	everyAt
)

var knownHeaders = [...]string{
	delaymsg.Delay, delaymsg.DeliverAt, delaymsg.Cancel,
	cancelIDAt: delaymsg.CancelID, delaymsg.Schedule, delaymsg.CancelSchedule,
	idAt: delaymsg.ID, cronAt: delaymsg.Cron, zoneAt: delaymsg.Zone, everyAt: delaymsg.Every,
}

// headerValues has the value of each of knownHeaders without the spaces around it, or nil if the
// header is absent.
type headerValues [len(knownHeaders)][]byte

// directiveOf depends on its arguments alone, so every replica agrees on it. Unless named is true,
// the headers of ids and schedules mean nothing, as in the first release.
func directiveOf(r batch.Record, named bool) (d directive, err error) {
	known := knownHeaders[:]
	if !named {
		known = known[:cancelIDAt]
	}
	var values headerValues
	var text []byte
	for name, value := range r.Headers() {
		i := slices.IndexFunc(known, func(header string) bool { return delaymsg.Is(name, header) })
		switch {
		case i < 0:
			continue
		case values[i] != nil:
			return d, invalid("it has the header %s twice", known[i])
		case i < idAt && d.header != "":
			return d, invalid("it has both %s and %s, and may have only one", d.header, known[i])
		}
		if values[i] = bytes.TrimSpace(value); values[i] == nil {
			values[i] = []byte{}
		}
		if i < idAt {
			d.header, text = known[i], values[i]
		}
	}
	switch {
	case values[idAt] != nil && !d.isDelay():
		return d, invalid("%s goes only with %s or %s", delaymsg.ID, delaymsg.Delay, delaymsg.DeliverAt)
	case d.header != delaymsg.Schedule && (values[cronAt] != nil || values[zoneAt] != nil || values[everyAt] != nil):
		return d, invalid("it has the timing of a schedule, and no name in %s", delaymsg.Schedule)
	case d.header == "":
		return d, invalid("it needs one of the headers %s", strings.Join(knownHeaders[:idAt], ", "))
	case d.isDelay() || d.header == delaymsg.Cancel:
		if d.value, err = parseNumber(d.header, text); err == nil && values[idAt] != nil {
			d.name, err = parseName(delaymsg.ID, values[idAt])
		}
	default:
		if d.name, err = parseName(d.header, text); err == nil && d.header == delaymsg.Schedule {
			d.timing, err = parseTiming(values[cronAt], values[zoneAt], values[everyAt])
		}
	}
	return d, err
}

func parseNumber(header string, text []byte) (int64, error) {
	value, err := strconv.ParseInt(string(text), 10, 64)
	switch {
	case err != nil && !errors.Is(err, strconv.ErrRange):
		return 0, invalid("%s is %.40q, which is not a whole number in decimal digits", header, text)
	case value < 0:
		return 0, invalid("%s is %.40s, and cannot be negative", header, text)
	case (header == delaymsg.Delay || header == delaymsg.Every) && value > maxDelayMillis:
		return 0, invalid("%s is %.40s, over the limit of 10 years (%d ms)", header, text, maxDelayMillis)
	case value == math.MaxInt64:
		return 0, invalid("%s is %.40s, which is too large", header, text)
	}
	return value, nil
}

func parseName(header string, text []byte) ([]byte, error) {
	name, err := delaymsg.ParseID(text)
	if err != nil {
		return nil, invalid("%s %v", header, err)
	}
	return name, nil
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

// check returns r's directive, and an error if r cannot be staged at the time now.
func (a admission) check(r batch.Record, now int64, used usage) (directive, error) {
	d, err := directiveOf(r, true)
	size := batch.HeaderBytes + r.BuiltBytes() + addedBytes
	switch {
	case err != nil:
	case (d.isCancel() || d.name != nil) && used.openCancels >= maxOpenCancels:
		err = kafkaerr.New(kerr.PolicyViolation, "open transactions hold the partition's limit of %d cancels and records with ids", maxOpenCancels)
	case d.isCancel():
	case d.due(now)-now > maxDelayMillis:
		err = invalid("%s is %d, more than 10 years from now; it must be in Unix milliseconds", d.header, d.value)
	case d.header == delaymsg.DeliverAt && d.value >= firstSeconds && d.value < 10*firstSeconds:
		err = invalid("%s is %d, which looks like seconds and would be due at once; it must be in Unix milliseconds", d.header, d.value)
	case a.requireKeys && r.Key == nil:
		err = invalid("it has no key, and the topic that it is for is compacted")
	case a.requireKeys && d.name != nil && !bytes.Equal(r.Key, d.name):
		err = invalid("its key differs from %.40q, which decides its partition, and the topic that it is for is compacted", d.name)
	case size > a.maxBytes:
		err = kafkaerr.New(kerr.MessageTooLarge, "once released it takes up to %d bytes, and the topic's max.message.bytes is %d", size, a.maxBytes)
	case used.held >= maxPending:
		err = kafkaerr.New(kerr.PolicyViolation, "the partition holds its limit of %d pending records", maxPending)
	case d.header == delaymsg.Schedule:
		err = d.timing.check(now)
	}
	return d, err
}
