// Package backupmsg holds Raftwood's own requests for backing a cluster up and restoring it.
package backupmsg

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// The API keys of the requests about records, far above Kafka's and its vendors'.
const (
	PinKey    = 21020
	ExportKey = 21021
	LoadKey   = 21022
)

const (
	// MaxPins is the most partitions in one PinRequest.
	MaxPins = 500
	// MaxPinLife is the longest that a pin lasts without being renewed.
	MaxPinLife = 5 * time.Minute
	// MaxHeadBytes limits the JSON of a message that carries entries.
	MaxHeadBytes = 256 << 10
	// KeepNothing is the Pin.Keep that holds no retention back.
	KeepNothing = math.MaxInt64
)

// PartitionID names a partition. A topic that is deleted and made again has another id.
type PartitionID struct {
	TopicID   [16]byte `json:"topicId"`
	Partition int32    `json:"partition"`
}

// Result is the outcome of a request, or of one partition in it.
type Result struct {
	ErrorCode    int16   `json:"errorCode,omitempty"`
	ErrorMessage *string `json:"errorMessage,omitempty"`
}

// ResultOf describes err, which may be nil.
func ResultOf(err error) Result {
	if err == nil {
		return Result{}
	}
	return Result{kafkaerr.Code(err), kafkaerr.Message(err)}
}

// PinRequest asks the leaders of partitions not to compact them, and to keep their records from an
// offset on. A pin is held in the leader's memory, and replaces the same owner's earlier one.
type PinRequest struct {
	plain
	Owner      uint64 `json:"owner"`
	LifeMillis int64  `json:"lifeMillis"` // 0 removes the pins
	// Cut makes each End cover all that was acknowledged before the request, and takes a snapshot of
	// each staging partition's pending records.
	Cut  bool  `json:"cut,omitempty"`
	Pins []Pin `json:"pins"`
}

// Pin is one partition of a PinRequest.
type Pin struct {
	PartitionID
	Keep int64 `json:"keep"`
}

// PinResponse answers for each Pin in order, unless it has an error of its own.
type PinResponse struct {
	plain
	Result
	Partitions []Pinned `json:"partitions,omitempty"`
}

// Pinned is the answer to a Pin.
type Pinned struct {
	Result
	View
}

// View describes a partition at one moment.
type View struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`   // after the last committed record, whatever delay.ms hides
	Epoch int32 `json:"epoch"` // the leader's
	// Compaction names the last compaction that was planned, and is empty if there has been none.
	Compaction string `json:"compaction,omitempty"`

	// Only a cut has the rest.

	// Delivered has the cursors that say which delayed records lie below End, by Snapshot.Source.
	Delivered map[uint64][]byte `json:"delivered,omitempty"`
	Snapshot  *Snapshot         `json:"snapshot,omitempty"`
}

// Snapshot names the pending records of a staging partition at a cut. It lasts as long as the pin.
type Snapshot struct {
	ID     uint64 `json:"id"`
	Source uint64 `json:"source"`
}

// ExportRequest asks a leader for the entries from an offset on, as they were in a View.
type ExportRequest struct {
	plain
	PartitionID
	From int64 `json:"from"`
	View View  `json:"view"`
	// After, if set, is an entry that the caller has. The leader must have the same one.
	After *Anchor `json:"after,omitempty"`

	// A staging partition needs these: the owner of its pin, and its target's cursor at the cut.
	Owner     uint64 `json:"owner,omitempty"`
	Delivered []byte `json:"delivered,omitempty"`
}

// Loss says why a partition can no longer be read as it was in a View.
type Loss string

// The losses.
const (
	Deleted   Loss = "records were deleted"
	Compacted Loss = "it was compacted"
	Rewritten Loss = "its log was rolled back"
	Unpinned  Loss = "its leader changed, or its pin lapsed"
)

func (l Loss) Error() string { return string(l) }

// ExportResponse has an error, a loss, or all the entries in [ExportRequest.From, Next).
type ExportResponse struct {
	plain
	Result
	Loss Loss  `json:"loss,omitempty"`
	Next int64 `json:"next"`
	// Delays comes from a staging partition, with the response that reaches the view's end.
	Delays  *Delays `json:"delays,omitempty"`
	Entries Entries `json:"-"`
}

// Delays is what a staging partition knows beyond its pending records.
type Delays struct {
	// NamedFrom is the offset from which the headers of ids and schedules have a meaning.
	NamedFrom int64      `json:"namedFrom"`
	Schedules []Schedule `json:"schedules,omitempty"`
}

// Schedule says how far a recurring schedule has got. Its times are Unix milliseconds.
type Schedule struct {
	Offset int64 `json:"offset"` // of the record that declares it
	Anchor int64 `json:"anchor"` // from which an interval counts
	After  int64 `json:"after"`  // the ticks up to here have been delivered
	Last   int64 `json:"last,omitempty"`
}

// LoadRequest appends entries at their own offsets, to a partition whose topic is being restored. Those
// that the log has already are skipped.
type LoadRequest struct {
	plain
	PartitionID
	// From says that no entry lies between it and the first of Entries. If the log ends before From,
	// nothing is appended.
	From int64 `json:"from"`
	// NamedFrom is Delays.NamedFrom, for a staging partition.
	NamedFrom int64   `json:"namedFrom,omitempty"`
	Finish    *Finish `json:"finish,omitempty"`
	Entries   Entries `json:"-"`
}

// Finish ends a load, after the request's entries.
type Finish struct {
	Start     int64      `json:"start"`
	End       int64      `json:"end"`
	Schedules []Schedule `json:"schedules,omitempty"`
}

// LoadResponse says where the leader's log ends. That is committed only if Finished is set, so a later
// response can have a lower Next.
type LoadResponse struct {
	plain
	Result
	Next     int64 `json:"next"`
	Finished bool  `json:"finished,omitempty"`
}

// plain is what kmsg asks of every message.
type plain struct{ version int16 }

func (*plain) MaxVersion() int16          { return 0 }
func (*plain) IsFlexible() bool           { return false }
func (p *plain) GetVersion() int16        { return p.version }
func (p *plain) SetVersion(version int16) { p.version = version }

func (*PinRequest) Key() int16                   { return PinKey }
func (r *PinRequest) AppendTo(to []byte) []byte  { return append(to, marshal(r)...) }
func (r *PinRequest) ReadFrom(body []byte) error { return json.Unmarshal(body, r) }
func (*PinRequest) ResponseKind() kmsg.Response  { return new(PinResponse) }

func (*PinResponse) Key() int16                   { return PinKey }
func (r *PinResponse) AppendTo(to []byte) []byte  { return append(to, marshal(r)...) }
func (r *PinResponse) ReadFrom(body []byte) error { return json.Unmarshal(body, r) }
func (*PinResponse) RequestKind() kmsg.Request    { return new(PinRequest) }

func (*ExportRequest) Key() int16                   { return ExportKey }
func (r *ExportRequest) AppendTo(to []byte) []byte  { return append(to, marshal(r)...) }
func (r *ExportRequest) ReadFrom(body []byte) error { return json.Unmarshal(body, r) }
func (*ExportRequest) ResponseKind() kmsg.Response  { return new(ExportResponse) }

func (*ExportResponse) Key() int16                   { return ExportKey }
func (r *ExportResponse) AppendTo(to []byte) []byte  { return appendWithEntries(to, r, r.Entries) }
func (r *ExportResponse) ReadFrom(body []byte) error { return readWithEntries(body, r, &r.Entries) }
func (*ExportResponse) RequestKind() kmsg.Request    { return new(ExportRequest) }

func (*LoadRequest) Key() int16                   { return LoadKey }
func (r *LoadRequest) AppendTo(to []byte) []byte  { return appendWithEntries(to, r, r.Entries) }
func (r *LoadRequest) ReadFrom(body []byte) error { return readWithEntries(body, r, &r.Entries) }
func (*LoadRequest) ResponseKind() kmsg.Response  { return new(LoadResponse) }

func (*LoadResponse) Key() int16                   { return LoadKey }
func (r *LoadResponse) AppendTo(to []byte) []byte  { return append(to, marshal(r)...) }
func (r *LoadResponse) ReadFrom(body []byte) error { return json.Unmarshal(body, r) }
func (*LoadResponse) RequestKind() kmsg.Request    { return new(LoadRequest) }

func marshal(message any) []byte {
	encoded, _ := json.Marshal(message) // these types cannot fail
	return encoded
}

// appendWithEntries writes a message's JSON with its length, and then its entries as they are.
func appendWithEntries(to []byte, message any, entries Entries) []byte {
	return append(codec.AppendBytes(to, marshal(message)), entries...)
}

// readWithEntries leaves entries pointing into body.
func readWithEntries(body []byte, message any, entries *Entries) error {
	in := codec.NewReader(body)
	head := in.Bytes()
	if *entries = in.Rest(); in.Err() != nil {
		return in.Err()
	} else if len(head) > MaxHeadBytes {
		return fmt.Errorf("the message has %d bytes before its entries, over the limit of %d", len(head), MaxHeadBytes)
	}
	return json.Unmarshal(head, message)
}
