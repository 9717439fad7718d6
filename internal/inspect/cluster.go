package inspect

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/clustermsg"
)

// ClusterReport has no voters or moves for a user who may not describe the cluster.
type ClusterReport struct {
	ID              string  `json:"id"`
	Controller      *int32  `json:"controller"`
	Voters          []int32 `json:"voters"` // of the controller
	Topics          int     `json:"topics"`
	Partitions      int     `json:"partitions"`
	Leaderless      int     `json:"leaderless"`
	UnderReplicated int     `json:"under_replicated"`
	// Balancing says that a change of brokers has not been answered in full. Moves
	// lists some of the partitions that Moving counts.
	Balancing bool              `json:"balancing"`
	Moving    int               `json:"moving"`
	Moves     []clustermsg.Move `json:"moves"`
	Brokers   []*BrokerReport   `json:"brokers"`
}

// BrokerReport is one member.
type BrokerReport struct {
	ID       int32  `json:"id"`
	Address  string `json:"address"`
	Raft     string `json:"raft"`
	Rack     string `json:"rack"`
	Draining bool   `json:"draining"`
	Up       bool   `json:"up"`
	Leads    int    `json:"leads"`
	Replicas int    `json:"replicas"`
}

// probeTimeout is how long a broker has to answer before it counts as down.
const probeTimeout = 4 * time.Second

// Cluster describes the brokers, and the partitions that the user may see.
func Cluster(ctx context.Context, cl *kgo.Client) (ClusterReport, error) {
	metadata, err := kadm.NewClient(cl).Metadata(ctx)
	if err != nil {
		return ClusterReport{}, Refusal("cannot describe the cluster", err, "")
	}
	layout, err := Layout(ctx, cl)
	if err != nil && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return ClusterReport{}, err
	}
	var moves kadm.ListPartitionReassignmentsResponses
	if err != nil {
		layout.Leader = -1
	} else if layout.Moving > 0 {
		if moves, err = kadm.NewClient(cl).ListPartitionReassignments(ctx, metadata.Topics.TopicsSet()); err != nil {
			return ClusterReport{}, Refusal("cannot list the moves", err, "")
		}
	}
	report := summarize(metadata, layout, moves)
	probe(ctx, cl, report.Brokers)
	return report, nil
}

func summarize(metadata kadm.Metadata, layout clustermsg.Layout, moves kadm.ListPartitionReassignmentsResponses) ClusterReport {
	report := ClusterReport{
		ID: metadata.Cluster, Controller: Known(layout.Leader), Voters: []int32{}, Topics: len(metadata.Topics),
		Balancing: layout.Balancing, Moving: layout.Moving, Moves: append([]clustermsg.Move{}, layout.Moves...),
	}
	brokers := map[int32]*BrokerReport{}
	member := func(id int32) *BrokerReport { // metadata leaves out brokers that are down
		if brokers[id] == nil {
			brokers[id] = &BrokerReport{ID: id}
		}
		return brokers[id]
	}
	for _, b := range metadata.Brokers {
		if member(b.NodeID).Address = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))); b.Rack != nil {
			member(b.NodeID).Rack = *b.Rack
		}
	}
	for _, b := range layout.Brokers {
		m := member(b.ID)
		if m.Raft, m.Rack, m.Draining = b.Raft, b.Rack, b.Draining; b.Voter {
			report.Voters = append(report.Voters, b.ID)
		}
	}
	metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
		report.Partitions++
		// While it moves, a partition lists both the brokers that it leaves and the new ones.
		move := moves[p.Topic][p.Partition]
		if p.Leader < 0 {
			report.Leaderless++
		} else if len(p.ISR) < len(p.Replicas)-max(len(move.AddingReplicas), len(move.RemovingReplicas)) {
			report.UnderReplicated++
		}
		for _, id := range p.Replicas {
			if member(id).Replicas++; id == p.Leader {
				member(id).Leads++
			}
		}
	})
	for _, id := range slices.Sorted(maps.Keys(brokers)) {
		report.Brokers = append(report.Brokers, brokers[id])
	}
	return report
}

// probe marks the brokers that answer at the address that clients are given.
func probe(ctx context.Context, cl *kgo.Client, brokers []*BrokerReport) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var probes sync.WaitGroup
	for _, b := range brokers {
		if b.Address != "" {
			probes.Go(func() {
				_, err := cl.Broker(int(b.ID)).Request(ctx, kmsg.NewPtrApiVersionsRequest())
				b.Up = err == nil
			})
		}
	}
	probes.Wait()
}
