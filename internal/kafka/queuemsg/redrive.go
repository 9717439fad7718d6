package queuemsg

import (
	"encoding/json"
	"fmt"
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// RedriveKey is the API key of RedriveRequest, far above Kafka's and its vendors'.
const RedriveKey = 21010

// Limits of one RedriveRequest.
const (
	MaxRedriveLetters = 10_000
	MaxRedriveBytes   = 11 << 20 // of its records; the largest dead letter fits
	maxRedriveJSON    = 256 << 10
)

// RedriveGroup names the group whose ACLs say who may redrive a queue. The first release's command
// committed its progress there, and those offsets still count.
func RedriveGroup(queue string) string { return "redrive." + queue }

// RedriveRequest goes to the leader of the partition that dead letters came from. It asks which of
// a queue's letters have been sent back there, and with Send it sends more. It is safe to repeat.
// Its body is JSON with a length before it, and then any records. The response's is JSON.
type RedriveRequest struct {
	api
	Queue     []byte   `json:"queue"`
	Topic     string   `json:"topic"`
	TopicID   [16]byte `json:"topicId"` // a namesake answers UNKNOWN_TOPIC_ID
	Partition int32    `json:"partition"`
	From      Mailbox  `json:"from"`
	Send      *Redrive `json:"send,omitempty"`
}

// Mailbox is a partition of a dead-letter topic.
type Mailbox struct {
	Topic     string   `json:"topic"`
	TopicID   [16]byte `json:"topicId"`
	Partition int32    `json:"partition"`
}

// Redrive holds letters by their offsets in the Mailbox. Those that were sent before are passed over.
type Redrive struct {
	// Range is marked as sent. Any letter in it that is not listed here has been sent, or cannot be.
	Range Range `json:"range"`
	// Earlier are the letters that the first release's command has sent. They are only counted.
	Earlier []int64 `json:"earlier,omitempty"`
	// Offsets ascend from after Earlier. Records is an uncompressed batch with a record for each.
	Offsets []int64 `json:"offsets,omitempty"`
	Records []byte  `json:"-"`
}

// RedriveResponse has an error, or the ranges that have been sent so far.
type RedriveResponse struct {
	api
	ErrorCode    int16   `json:"errorCode,omitempty"`
	ErrorMessage *string `json:"errorMessage,omitempty"`
	Sent         Ranges  `json:"sent,omitempty"`
	Added        int     `json:"added,omitempty"` // the records that this request appended
	// FormerIDs are those that the topic had before it was restored. Its older dead letters name them.
	FormerIDs [][16]byte `json:"formerIds,omitempty"`
}

// Range is the offsets from First up to End, which is not included.
type Range struct {
	First int64 `json:"f"`
	End   int64 `json:"e"`
}

// Ranges ascend, and do not touch.
type Ranges []Range

// Contains reports whether any range has the offset.
func (rs Ranges) Contains(offset int64) bool {
	i := sort.Search(len(rs), func(i int) bool { return rs[i].End > offset })
	return i < len(rs) && rs[i].First <= offset
}

// With returns the union with a range that is not empty, and may overwrite rs.
func (rs Ranges) With(r Range) Ranges {
	from := sort.Search(len(rs), func(i int) bool { return rs[i].End >= r.First })
	to := sort.Search(len(rs), func(i int) bool { return rs[i].First > r.End })
	if from < to {
		r = Range{min(r.First, rs[from].First), max(r.End, rs[to-1].End)}
	}
	return slices.Replace(rs, from, to, r)
}

// api is what kmsg asks of both messages.
type api struct{ version int16 }

func (*api) MaxVersion() int16          { return 0 }
func (*api) IsFlexible() bool           { return false }
func (a *api) GetVersion() int16        { return a.version }
func (a *api) SetVersion(version int16) { a.version = version }

func (*RedriveRequest) Key() int16                    { return RedriveKey }
func (r *RedriveRequest) ResponseKind() kmsg.Response { return &RedriveResponse{api: r.api} }

func (r *RedriveRequest) AppendTo(to []byte) []byte {
	if to = kbin.AppendBytes(to, appendJSON(nil, r)); r.Send != nil {
		to = append(to, r.Send.Records...)
	}
	return to
}

func (r *RedriveRequest) ReadFrom(body []byte) error {
	in := kbin.Reader{Src: body}
	fields := in.Bytes()
	if len(fields) > maxRedriveJSON {
		return fmt.Errorf("a redrive request has %d bytes of JSON, and the limit is %d", len(fields), maxRedriveJSON)
	}
	err := json.Unmarshal(fields, r)
	if r.Send != nil {
		r.Send.Records = in.Src
	}
	return err
}

func (*RedriveResponse) Key() int16                   { return RedriveKey }
func (r *RedriveResponse) AppendTo(to []byte) []byte  { return appendJSON(to, r) }
func (r *RedriveResponse) ReadFrom(body []byte) error { return json.Unmarshal(body, r) }
func (r *RedriveResponse) RequestKind() kmsg.Request  { return &RedriveRequest{api: r.api} }

func appendJSON(to []byte, message any) []byte {
	encoded, _ := json.Marshal(message) // these types cannot fail
	return append(to, encoded...)
}
