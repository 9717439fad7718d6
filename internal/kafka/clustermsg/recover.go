package clustermsg

import (
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// OperatorClient is the client id that a broker answers while it waits for the controller. It
// then serves only LayoutRequest, RecoverRequest, and Metadata without topics.
const OperatorClient = "raftwood-operator"

// RecoverTimeout is how long a broker works on one RecoverRequest.
const RecoverTimeout = 15 * time.Second

// RecoverRequest has the cluster go on without brokers that are lost for good. With DryRun it
// only asks for the Plan. After a retriable error, the same request goes on with the work.
type RecoverRequest struct {
	versioned
	Lost   []int32 `json:"lost"`
	DryRun bool    `json:"dryRun,omitempty"`
}

// Plan says what a recovery keeps, and what it may lose.
type Plan struct {
	Cluster string  `json:"cluster"`
	Lost    []int32 `json:"lost"`
	// LostAt has the addresses at which the lost brokers last served clients.
	LostAt    []string `json:"lost_at"`
	Survivors []int32  `json:"survivors"`
	// Begun says that this recovery was cut short, and Done that nothing is left to do.
	Begun      bool      `json:"begun"`
	Done       bool      `json:"done"`
	Controller GroupPlan `json:"controller"`
	// Unharmed counts the partitions that need no help, and Partitions lists all others.
	Unharmed   int             `json:"unharmed"`
	Partitions []PartitionPlan `json:"partitions"`
	Strays     []Stray         `json:"strays"`
}

// Outcome is what becomes of the controller or of a partition.
type Outcome string

const (
	// Unharmed has a majority among the survivors.
	Unharmed Outcome = "unharmed"
	// Whole has none, but all that was committed is on a survivor.
	Whole Outcome = "whole"
	// MayLose goes on from a replica that may lack the last commits.
	MayLose Outcome = "may-lose"
	// Empty has no surviving replica, and begins again with nothing.
	Empty Outcome = "empty"
)

// GroupPlan is for the controller or a partition.
type GroupPlan struct {
	Outcome Outcome `json:"outcome"`
	// From is the broker whose replica is taken, and LastWrite the time of its last entry.
	From      *int32     `json:"from"`
	LastWrite *time.Time `json:"last_write"`
}

// PartitionPlan is for a partition that has lost its majority.
type PartitionPlan struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Internal  bool    `json:"internal"`
	Replicas  []int32 `json:"replicas"`
	GroupPlan
	// End is the offset after the last that is kept, and Next that of the next record.
	End  *int64 `json:"end"`
	Next *int64 `json:"next"`
}

// Stray is a replica that the surviving controller does not know, and that is kept in Folder.
type Stray struct {
	Broker int32  `json:"broker"`
	Folder string `json:"folder"`
}

// Timeout and SetTimeout make a kmsg.TimeoutRequest, so that kgo waits for the answer.
func (*RecoverRequest) Timeout() int32   { return int32(RecoverTimeout.Milliseconds()) }
func (*RecoverRequest) SetTimeout(int32) {}

func (*RecoverRequest) Key() int16                  { return RecoverKey }
func (r *RecoverRequest) AppendTo(to []byte) []byte { return append(to, encode(r)...) }
func (r *RecoverRequest) ReadFrom(b []byte) error   { return json.Unmarshal(b, r) }
func (*RecoverRequest) ResponseKind() kmsg.Response { return &Response{key: RecoverKey} }
