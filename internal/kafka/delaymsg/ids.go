package delaymsg

import (
	"bytes"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The headers that name a pending record or a recurring schedule. Ids and the names of schedules
// do not clash with each other.
const (
	ID             = "x-delay-id"        // beside Delay or DeliverAt
	CancelID       = "x-cancel-id"       // the id of a pending record
	Schedule       = "x-schedule"        // a name, beside Cron or Every
	Cron           = "x-schedule-cron"   // five fields, or a word such as @daily
	Zone           = "x-schedule-zone"   // of Cron, such as Europe/Berlin; UTC if absent
	Every          = "x-schedule-every"  // milliseconds
	CancelSchedule = "x-cancel-schedule" // the name of a schedule
)

// NameHeaders are those whose value is an id or a schedule's name, and so decides the partition.
var NameHeaders = [...]string{ID, CancelID, Schedule, CancelSchedule}

const (
	// MaxIDBytes limits an id, and the name of a schedule.
	MaxIDBytes = 255
	// MinEvery is the shortest interval of a schedule.
	MinEvery = time.Second
)

// ParseID returns an id or a schedule's name without the spaces around it, or says what is wrong
// with it.
func ParseID(text []byte) ([]byte, error) {
	switch id := bytes.TrimSpace(text); {
	case len(id) == 0:
		return nil, errors.New("is empty")
	case len(id) > MaxIDBytes:
		return nil, fmt.Errorf("has %d bytes, over the limit of %d", len(id), MaxIDBytes)
	case !utf8.Valid(id):
		return nil, errors.New("is not UTF-8")
	default:
		return id, nil
	}
}

// byKey keeps no state for records that have keys.
var byKey = kgo.StickyKeyPartitioner(nil).ForTopic("")

// PartitionOf returns the partition to which an id or a schedule's name belongs: the one that
// Kafka's Java client would pick for it as a key, among Response.IDPartitions.
func PartitionOf(id []byte, idPartitions int32) int32 {
	return int32(byKey.Partition(&kgo.Record{Key: id}, int(idPartitions)))
}
