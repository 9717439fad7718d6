package delaymsg

import (
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Key is the API key of Request, far above Kafka's and its vendors'.
const Key = 21000

// MaxListed is the most records that one response lists.
const MaxListed = 1000

// Request asks the leader of a staging partition for its statistics, unless List,
// Outcome or IDPartitions is set. Its body and the response's are JSON.
type Request struct {
	api
	Topic     string        `json:"topic"`             // the staging topic
	TopicID   string        `json:"topicId,omitempty"` // its id in base64; if set, a namesake answers UNKNOWN_TOPIC_ID
	Partition int32         `json:"partition"`
	List      *ListQuery    `json:"list,omitempty"`
	Outcome   *OutcomeQuery `json:"outcome,omitempty"`
	// IDPartitions asks for the Response's field of that name. Any broker answers.
	IDPartitions bool `json:"idPartitions,omitempty"`
}

// ListQuery asks for the pending records after a due time and offset, unless ID or Schedules
// is set.
type ListQuery struct {
	AfterDue    int64 `json:"afterDue"`
	AfterOffset int64 `json:"afterOffset"`
	Limit       int   `json:"limit"` // 1 to MaxListed

	ID        string `json:"id,omitempty"`        // asks for the one with this id or name, if there is one
	Schedules bool   `json:"schedules,omitempty"` // asks for schedules in place of records
}

// OutcomeQuery asks what the cancel at one offset did to the record at another. For a cancel
// by id or name, both are the cancel's offset.
type OutcomeQuery struct {
	Record int64 `json:"record"`
	Cancel int64 `json:"cancel"`
}

// The outcomes of a cancel.
const (
	Undecided  = "undecided"
	Cancelled  = "cancelled"
	NotPending = "not-pending"
	Forgotten  = "forgotten"
)

// Response has an error, or the field that was asked for.
type Response struct {
	api
	ErrorCode    int16     `json:"errorCode,omitempty"`
	ErrorMessage *string   `json:"errorMessage,omitempty"`
	Stats        Stats     `json:"stats,omitzero"`
	Pending      []Pending `json:"pending,omitempty"`
	Outcome      string    `json:"outcome,omitempty"`
	// IDPartitions is how many of the staging topic's first partitions take ids and schedules. It
	// stays the same however the topic grows.
	IDPartitions int32 `json:"idPartitions,omitempty"`
}

// Stats counts the records of one partition.
type Stats struct {
	Pending   int64 `json:"pending"`
	Overdue   int64 `json:"overdue"`
	Released  int64 `json:"released"`
	Cancelled int64 `json:"cancelled"`
	NextDue   int64 `json:"nextDue,omitempty"` // Unix milliseconds
}

// Pending is a record that awaits its release, or a schedule that awaits its next tick.
type Pending struct {
	Due        int64  `json:"due"` // Unix milliseconds
	Offset     int64  `json:"offset"`
	Key        []byte `json:"key"` // cut short if long
	ValueBytes int    `json:"valueBytes"`
	ID         string `json:"id,omitempty"` // or the schedule's name

	// Only a schedule has these. Its Due is 0 if the broker cannot tell the next tick.
	Cron    string `json:"cron,omitempty"`
	Zone    string `json:"zone,omitempty"`
	Every   int64  `json:"every,omitempty"`   // milliseconds
	LastDue int64  `json:"lastDue,omitempty"` // of the latest tick, if any
}

// Time converts a time of a Response, in which 0 stands for none.
func Time(millis int64) time.Time {
	if millis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

// api is what kmsg asks of both messages.
type api struct{ version int16 }

func (*api) MaxVersion() int16          { return 0 }
func (*api) IsFlexible() bool           { return false }
func (a *api) GetVersion() int16        { return a.version }
func (a *api) SetVersion(version int16) { a.version = version }

func (*Request) Key() int16                    { return Key }
func (r *Request) AppendTo(to []byte) []byte   { return appendJSON(to, r) }
func (r *Request) ReadFrom(body []byte) error  { return json.Unmarshal(body, r) }
func (r *Request) ResponseKind() kmsg.Response { return &Response{api: r.api} }

func (*Response) Key() int16                   { return Key }
func (r *Response) AppendTo(to []byte) []byte  { return appendJSON(to, r) }
func (r *Response) ReadFrom(body []byte) error { return json.Unmarshal(body, r) }
func (r *Response) RequestKind() kmsg.Request  { return &Request{api: r.api} }

func appendJSON(to []byte, message any) []byte {
	encoded, _ := json.Marshal(message) // these types cannot fail
	return append(to, encoded...)
}
