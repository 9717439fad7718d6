// Package statemsg holds the requests by which a backup reads, and a restore writes, all of a cluster
// but its partitions' records. Any broker answers them. Their bodies are JSON, which a broker parses
// only once it has checked the client's rights.
package statemsg

import (
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The API keys, far above Kafka's and its vendors'.
const (
	HoldKey   = 21030
	ExportKey = 21031
	ImportKey = 21032
)

// Timeout is how long a broker works on one request.
const Timeout = 20 * time.Second

// HoldRequest carries a Hold.
type HoldRequest struct{ Request }

// ExportRequest carries an Export.
type ExportRequest struct{ Request }

// ImportRequest carries an Import.
type ImportRequest struct{ Request }

func (*HoldRequest) Key() int16   { return HoldKey }
func (*ExportRequest) Key() int16 { return ExportKey }
func (*ImportRequest) Key() int16 { return ImportKey }

func (*HoldRequest) ResponseKind() kmsg.Response   { return &Response{key: HoldKey} }
func (*ExportRequest) ResponseKind() kmsg.Response { return &Response{key: ExportKey} }
func (*ImportRequest) ResponseKind() kmsg.Response { return &Response{key: ImportKey} }

// Request is what the three have in common.
type Request struct {
	versioned
	Body []byte
}

// With returns the Request that carries a Hold, an Export or an Import.
func With(body any) Request { return Request{Body: Encode(body)} }

func (r *Request) AppendTo(to []byte) []byte  { return append(to, r.Body...) }
func (r *Request) ReadFrom(body []byte) error { r.Body = body; return nil }

// Timeout and SetTimeout make a kmsg.TimeoutRequest, so that kgo waits for the answer.
func (*Request) Timeout() int32   { return int32(Timeout.Milliseconds()) }
func (*Request) SetTimeout(int32) {}

// Response has an error, or the answer that the request's body calls for.
type Response struct {
	versioned
	ErrorCode    int16           `json:"errorCode,omitempty"`
	ErrorMessage *string         `json:"errorMessage,omitempty"`
	Answer       json.RawMessage `json:"answer,omitempty"`
	key          int16
}

func (r *Response) Key() int16                 { return r.key }
func (r *Response) AppendTo(to []byte) []byte  { return append(to, Encode(r)...) }
func (r *Response) ReadFrom(body []byte) error { return json.Unmarshal(body, r) }

func (r *Response) RequestKind() kmsg.Request {
	switch r.key {
	case HoldKey:
		return new(HoldRequest)
	case ExportKey:
		return new(ExportRequest)
	}
	return new(ImportRequest)
}

// versioned is what kmsg asks of every message.
type versioned struct{ version int16 }

func (v *versioned) SetVersion(version int16) { v.version = version }
func (v *versioned) GetVersion() int16        { return v.version }
func (*versioned) IsFlexible() bool           { return false }
func (*versioned) MaxVersion() int16          { return 0 }

// Encode returns the JSON of one of this package's types, none of which can fail to have it.
func Encode(v any) []byte {
	encoded, _ := json.Marshal(v)
	return encoded
}
