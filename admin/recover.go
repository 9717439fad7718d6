package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

// OperatorID, as Config.ClientID, reaches even a broker that has started without a majority.
// Such a broker serves only [Client.Cluster], [Client.PlanRecovery] and [Client.Recover].
const OperatorID = "raftwood-operator"

// RecoveryPlan says what going on without some brokers keeps, and what it may lose.
type RecoveryPlan struct {
	Cluster string  `json:"cluster"`
	Lost    []int32 `json:"lost"`
	// LostAt has the addresses at which the lost brokers last served clients.
	LostAt    []string `json:"lost_at"`
	Survivors []int32  `json:"survivors"`
	// Begun says that this recovery was cut short, and Done that nothing is left to do.
	Begun      bool     `json:"begun"`
	Done       bool     `json:"done"`
	Controller Recovery `json:"controller"`
	// Unharmed counts the partitions that need no help, and Partitions lists all others.
	Unharmed   int                 `json:"unharmed"`
	Partitions []PartitionRecovery `json:"partitions"`
	Strays     []StrayReplica      `json:"strays"`
}

// RecoveryOutcome is what a recovery makes of the controller or of a partition.
type RecoveryOutcome string

// The outcomes.
const (
	Unharmed     RecoveryOutcome = "unharmed" // it has a majority among the survivors
	LosesNothing RecoveryOutcome = "whole"    // all that was committed is on a survivor
	MayLose      RecoveryOutcome = "may-lose" // its best replica may lack the last commits
	LosesAll     RecoveryOutcome = "empty"    // no replica survives
)

// Recovery is the plan for the controller or a partition.
type Recovery struct {
	Outcome RecoveryOutcome `json:"outcome"`
	// From is the broker whose replica is taken, and LastWrite the time of its last entry.
	From      *int32     `json:"from"`
	LastWrite *time.Time `json:"last_write"`
}

// PartitionRecovery is the plan for a partition that has lost its majority.
type PartitionRecovery struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Internal  bool    `json:"internal"`
	Replicas  []int32 `json:"replicas"`
	Recovery
	// End is the offset after the last that is kept, and Next that of the next record.
	End  *int64 `json:"end"`
	Next *int64 `json:"next"`
}

// StrayReplica is one that the surviving controller does not know, and that is kept in Folder.
type StrayReplica struct {
	Broker int32  `json:"broker"`
	Folder string `json:"folder"`
}

// PlanRecovery plans to go on without brokers whose loss has cost the cluster a majority,
// and changes nothing. All other brokers must be up. It fails if a lost broker still answers.
func (c *Client) PlanRecovery(ctx context.Context, lost ...int32) (plan RecoveryPlan, err error) {
	sent, err := inspect.PlanRecovery(ctx, c.kafka, lost)
	if err != nil {
		return plan, err
	}
	// The plan has the same JSON between brokers, but a type that is free to change.
	text, err := json.Marshal(sent)
	if err := cmp.Or(err, json.Unmarshal(text, &plan)); err != nil {
		return RecoveryPlan{}, err
	}
	var probes errgroup.Group
	for _, addr := range plan.LostAt {
		probes.Go(func() error { return c.checkLost(ctx, plan, addr) })
	}
	if err := cmp.Or(probes.Wait(), ctx.Err()); err != nil {
		return RecoveryPlan{}, err
	}
	return plan, nil
}

// checkLost dials a lost broker's last client address. One that answers is only cut off
// from the survivors, and may be part of a majority that still takes writes.
func (c *Client) checkLost(ctx context.Context, plan RecoveryPlan, addr string) error {
	cl, err := kgo.NewClient(append(slices.Clone(c.kafka.Opts()), kgo.SeedBrokers(addr))...)
	if err != nil {
		return fmt.Errorf("cannot recover: cannot probe %s: %w", addr, err)
	}
	defer cl.Close()
	brief, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if client.Reach(brief, cl) != nil {
		return nil
	}
	found, _ := kadm.NewClient(cl).BrokerMetadata(ctx) // empty if the broker has just died
	for _, b := range found.Brokers {
		if found.Cluster == plan.Cluster && slices.Contains(plan.Lost, b.NodeID) {
			return invalid("cannot recover: %s says that broker %d is running, though the survivors cannot reach it; mend the network, or stop it", addr, b.NodeID)
		}
	}
	return nil
}

// Recover carries a plan out, which can lose acknowledged records. The lost brokers can never
// rejoin. After [ErrUnavailable] the recovery has not finished, and the next call goes on with it.
func (c *Client) Recover(ctx context.Context, plan RecoveryPlan) error {
	return inspect.Recover(ctx, c.kafka, plan.Lost)
}
