package topic

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/routing"
)

// QueueSettings are a group's settings, as they bear on its queue.
type QueueSettings struct {
	// A new queue starts at the oldest record, or FromAgo before the newest.
	FromEarliest bool
	FromAgo      time.Duration

	ReadCommitted       bool
	Lock, MaxHold       time.Duration
	MaxLocks            int
	MaxAttempts         int16
	Backoff, MaxBackoff time.Duration
	DeadLetters         string
	OrderByKey          bool
	Bindings            string // as routing.Format gives them
	JobIDWindow         time.Duration
}

const (
	day              = 24 * 60 * 60 * 1000
	ignoredHeartbeat = "No effect. The coordinator tells each member how often to send a heartbeat, which is often enough for its session."
	fixedSession     = "A silent member is always removed after 45 s."
)

// GroupTable lists every group setting. Callers must not change it.
var GroupTable = []Setting{
	{Name: queuemsg.Start, Default: "latest", Values: starts, Doc: "Where a queue starts in a partition that is new to it."},
	{Name: queuemsg.Isolation, Default: "read_uncommitted", Values: oneOf("read_committed", "read_uncommitted"),
		Doc: "With read_committed, a transaction's records are handed out only once it has committed."},
	{Name: queuemsg.Lock, Default: "30000", Values: ints(100, day), Doc: "How long a worker holds a record, unless it renews the lock."},
	{Name: queuemsg.MaxHold, Default: "0", Values: fromLevel2(ints(0, 7*day)),
		Doc: "How long a worker may hold a record in one attempt, however often it renews the lock. With 0 there is no limit."},
	{Name: queuemsg.MaxLocks, Default: "2000", Values: ints(1, 20_000), Doc: "How many records of one partition workers may hold."},
	{Name: queuemsg.MaxAttempts, Default: "5", Values: ints(1, 10_000), Doc: "After how many attempts a record is dead."},
	{Name: queuemsg.Backoff, Default: "0", Values: ints(0, 7*day), Doc: "The wait after a first failed attempt. It doubles with each further one."},
	{Name: queuemsg.MaxBackoff, Default: "300000", Values: ints(0, 7*day), Doc: "Where the wait stops growing."},
	{Name: queuemsg.DeadLetters, Values: userTopics, Doc: "The topic that gets dead records. Without one they are only counted."},
	{Name: queuemsg.Order, Default: "none", Values: oneOf("none", "key"), Doc: "With key, records that share a key go out one at a time, in order."},
	{Name: queuemsg.Priority, Values: fromLevel2(rankings),
		Doc: "Ranks topics strictly, as in urgent,bulk, or by weight, as in urgent:9,bulk:1. Those that it leaves out come last, or share a weight of 1."},
	{Name: queuemsg.Bindings, Values: fromLevel2(bindings),
		Doc: "The records that the queue takes, by routing key and headers. It takes all of a topic to which no binding applies."},
	{Name: queuemsg.JobIDWindow, Default: "300000", Values: fromLevel2(ints(0, 7*day)),
		Doc: "For how long after a job with an x-job-id has finished the queue still skips others with that id. With 0 it skips none."},
	{Name: "share.heartbeat.interval.ms", Default: "1000", Values: ints(1, math.MaxInt32), Doc: ignoredHeartbeat},
	{Name: "share.session.timeout.ms", Default: "45000", Values: only("45000", ints(1, math.MaxInt32)), Doc: fixedSession},
	{Name: "consumer.heartbeat.interval.ms", Default: "1000", Values: ints(1, math.MaxInt32), Doc: ignoredHeartbeat},
	{Name: "consumer.session.timeout.ms", Default: "45000", Values: only("45000", ints(1, math.MaxInt32)), Doc: fixedSession},
}

// EditedGroup is Edited for a group's settings.
func (o Overrides) EditedGroup(edits []Edit) (Overrides, error) {
	return o.each("group", GroupTable, edits)
}

// QueueSettings reads a group's settings.
func (o Overrides) QueueSettings() QueueSettings {
	value := func(name string) string {
		s, _ := find(GroupTable, name)
		v, _ := o.Value(s)
		return v
	}
	ago, _ := parseAgo(value(queuemsg.Start))
	return QueueSettings{
		FromEarliest: value(queuemsg.Start) == "earliest", FromAgo: ago,
		ReadCommitted: value(queuemsg.Isolation) == "read_committed",
		Lock:          millis(value(queuemsg.Lock)), MaxLocks: int(number(value(queuemsg.MaxLocks))),
		MaxAttempts: int16(number(value(queuemsg.MaxAttempts))),
		Backoff:     millis(value(queuemsg.Backoff)), MaxBackoff: millis(value(queuemsg.MaxBackoff)),
		DeadLetters: value(queuemsg.DeadLetters), OrderByKey: value(queuemsg.Order) == "key",
		Bindings: value(queuemsg.Bindings), JobIDWindow: millis(value(queuemsg.JobIDWindow)),
		MaxHold: millis(value(queuemsg.MaxHold)),
	}
}

var (
	starts = Values{Type: kmsg.ConfigTypeString, Text: "earliest, latest or by_duration:PnDTnHnMnS", canonical: func(value string) (string, bool) {
		if _, ok := parseAgo(value); ok {
			return value, true
		}
		return oneOf("earliest", "latest").canonical(value)
	}}

	userTopics = Values{Type: kmsg.ConfigTypeString, Text: "empty, or a topic name that does not start with __", canonical: func(value string) (string, bool) {
		return value, value == "" || CheckName(value) == nil && !strings.HasPrefix(value, "__")
	}}

	bindings = Values{Type: kmsg.ConfigTypeList, Text: "a list of bindings", parse: func(value string) (string, error) {
		parsed, err := routing.Parse(value)
		return routing.Format(parsed), err
	}}

	rankings = Values{Type: kmsg.ConfigTypeList, Text: "up to 32 topics, all or none with a weight of 1 to 10000", parse: func(value string) (string, error) {
		ranking, err := queuemsg.ParseRanking(value)
		return ranking.String(), err
	}}

	// byDuration has the part of ISO 8601 that Java's Duration reads.
	byDuration = regexp.MustCompile(`(?i)^by_duration:P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?$`)
)

func parseAgo(value string) (ago time.Duration, ok bool) {
	parts := byDuration.FindStringSubmatch(value)
	if parts == nil {
		return 0, false
	}
	var seconds float64
	for i, unit := range []float64{24 * 3600, 3600, 60, 1} {
		if n, err := strconv.ParseFloat(parts[i+1], 64); err == nil {
			seconds, ok = seconds+n*unit, true
		}
	}
	const century = 100 * 365 * 24 * 3600
	return time.Duration(min(seconds, century) * float64(time.Second)), ok
}
