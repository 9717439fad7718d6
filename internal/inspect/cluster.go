package inspect

import (
	"cmp"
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

// ClusterReport has no voters or moves for a user who may not describe the cluster,
// and then counts only the topics that the user may describe.
type ClusterReport struct {
	ID         string  `json:"id"`
	Controller *int32  `json:"controller"`
	Voters     []int32 `json:"voters"` // of the controller
	clustermsg.Health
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

// Cluster describes the brokers, and the health of the partitions.
func Cluster(ctx context.Context, cl *kgo.Client) (ClusterReport, error) {
	metadata, err := kadm.NewClient(cl).Metadata(ctx)
	if err != nil {
		return ClusterReport{}, Refusal("cannot describe the cluster", err, "")
	}
	layout, err := Layout(ctx, cl)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		layout = visibleLayout(metadata)
	} else if err != nil {
		return ClusterReport{}, err
	}
	report := summarize(metadata, layout)
	probe(ctx, cl, report.Brokers)
	return report, nil
}

// visibleLayout makes do with metadata, in which a replica on its way counts as out of sync.
func visibleLayout(metadata kadm.Metadata) clustermsg.Layout {
	layout := clustermsg.Layout{Leader: -1, Health: clustermsg.Health{Topics: len(metadata.Topics)}}
	held, leads := map[int32]int{}, map[int32]int{}
	metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
		layout.Partitions++
		if p.Leader < 0 {
			layout.Leaderless++
		} else if leads[p.Leader]++; len(p.ISR) < len(p.Replicas) {
			layout.UnderReplicated++
		}
		for _, id := range p.Replicas {
			held[id]++
		}
	})
	for id, n := range held {
		layout.Brokers = append(layout.Brokers, clustermsg.Broker{ID: id, Leads: leads[id], Replicas: n})
	}
	return layout
}

func summarize(metadata kadm.Metadata, layout clustermsg.Layout) ClusterReport {
	report := ClusterReport{
		ID: metadata.Cluster, Controller: Known(layout.Leader), Voters: []int32{}, Health: layout.Health,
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
		m.Raft, m.Rack, m.Draining, m.Leads, m.Replicas = b.Raft, cmp.Or(b.Rack, m.Rack), b.Draining, b.Leads, b.Replicas
		if b.Voter {
			report.Voters = append(report.Voters, b.ID)
		}
	}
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
