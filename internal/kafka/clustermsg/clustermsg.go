// Package clustermsg holds Raftwood's own requests about the brokers of a cluster.
// Their bodies are JSON, and any broker answers them.
package clustermsg

import (
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/tiermsg"
)

// The API keys, far above Kafka's and its vendors'.
const (
	LayoutKey       = 21001
	DecommissionKey = 21002
	RecoverKey      = 21003
)

// LevelFeature is the name under which ApiVersions gives the cluster's feature level.
const LevelFeature = "raftwood.level"

// MaxListed is the most moves that one response lists, and the most diverged replicas of a broker.
const MaxListed = 64

// LayoutRequest asks for the brokers' roles and the moves under way.
type LayoutRequest struct{ versioned }

// DecommissionRequest begins to drain a broker, or with Cancel stops. It is
// answered once that is recorded.
type DecommissionRequest struct {
	versioned
	Broker *int32 `json:"broker"`
	Cancel bool   `json:"cancel,omitempty"`
}

// Response has an error, or the layout, or the plan of a recovery.
type Response struct {
	versioned
	ErrorCode    int16   `json:"errorCode,omitempty"`
	ErrorMessage *string `json:"errorMessage,omitempty"`
	Layout
	Plan *Plan `json:"plan,omitempty"`
	key  int16
}

// Layout is the controller's record of the cluster.
type Layout struct {
	// Current says that the answering broker has just heard from the controller's leader.
	Current bool     `json:"current,omitempty"`
	Leader  int32    `json:"leader"` // of the controller; -1 for none
	Brokers []Broker `json:"brokers"`
	Removed []int32  `json:"removed,omitempty"`
	// Recovering has the lost brokers of a recovery that has not finished.
	Recovering []int32 `json:"recovering,omitempty"`
	// Restoring counts the topics that a restore from a backup has yet to finish.
	Restoring int `json:"restoring,omitempty"`
	Health
	// Balancing says that the balancer has not finished after a change of brokers.
	Balancing bool `json:"balancing,omitempty"`
	// Moving counts the partitions that are moving or wait their turn, and Moves
	// lists some, those that are being copied first.
	Moving int    `json:"moving,omitempty"`
	Moves  []Move `json:"moves,omitempty"`
	// Diverged lists some of the replicas that the live brokers have set aside.
	Diverged []Diverged `json:"diverged,omitempty"`
	// Tiering is nil for a cluster that has nothing to do with tiered storage.
	Tiering *tiermsg.Cluster `json:"tiering,omitempty"`
}

// Diverged is a replica that holds committed records which its partition lacks.
type Diverged struct {
	Broker    int32  `json:"broker"`
	Partition string `json:"partition"` // as TOPIC-INDEX, or "controller"
	From      int64  `json:"from"`
	To        int64  `json:"to"` // the offset after the last
	Folder    string `json:"folder"`
}

// Health counts partitions by their state, as the answering broker sees them.
type Health struct {
	Topics          int `json:"topics"`
	Partitions      int `json:"partitions"`
	Leaderless      int `json:"leaderless"`
	UnderReplicated int `json:"under_replicated"`
}

// Broker is a member of the cluster.
type Broker struct {
	ID       int32  `json:"id"`
	Rack     string `json:"rack,omitempty"`
	Raft     string `json:"raft,omitempty"`
	Up       bool   `json:"up,omitempty"`      // as the answering broker sees it
	Version  string `json:"version,omitempty"` // empty if it is down, or of feature level 1
	Voter    bool   `json:"voter,omitempty"`
	Draining bool   `json:"draining,omitempty"`
	Leads    int    `json:"leads"`
	Replicas int    `json:"replicas"`
	// Listeners are the names of those that it has beside the default one.
	Listeners []string `json:"listeners,omitempty"`
}

// Move is a partition on its way to other replicas.
type Move struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	From      []int32 `json:"from"`
	To        []int32 `json:"to"`
	// Bytes is the size of the leader's log, and Copied how much of it the new
	// replica that is furthest behind has. Both are 0 if unknown.
	Bytes  int64 `json:"bytes"`
	Copied int64 `json:"copied"`
}

// versioned is what kmsg asks of every message.
type versioned struct{ version int16 }

func (v *versioned) SetVersion(version int16) { v.version = version }
func (v *versioned) GetVersion() int16        { return v.version }
func (*versioned) IsFlexible() bool           { return false }
func (*versioned) MaxVersion() int16          { return 0 }

func (*LayoutRequest) Key() int16                  { return LayoutKey }
func (*LayoutRequest) AppendTo(to []byte) []byte   { return append(to, "{}"...) }
func (*LayoutRequest) ReadFrom(b []byte) error     { return json.Unmarshal(b, new(struct{})) }
func (*LayoutRequest) ResponseKind() kmsg.Response { return &Response{key: LayoutKey} }

func (*DecommissionRequest) Key() int16                  { return DecommissionKey }
func (r *DecommissionRequest) AppendTo(to []byte) []byte { return append(to, encode(r)...) }
func (r *DecommissionRequest) ReadFrom(b []byte) error   { return json.Unmarshal(b, r) }
func (*DecommissionRequest) ResponseKind() kmsg.Response { return &Response{key: DecommissionKey} }

func (r *Response) Key() int16                { return r.key }
func (r *Response) AppendTo(to []byte) []byte { return append(to, encode(r)...) }
func (r *Response) ReadFrom(b []byte) error   { return json.Unmarshal(b, r) }

func (r *Response) RequestKind() kmsg.Request {
	switch r.key {
	case DecommissionKey:
		return new(DecommissionRequest)
	case RecoverKey:
		return new(RecoverRequest)
	case ReclaimKey:
		return new(ReclaimRequest)
	}
	return new(LayoutRequest)
}

func encode(message any) []byte {
	encoded, _ := json.Marshal(message) // these types cannot fail
	return encoded
}
