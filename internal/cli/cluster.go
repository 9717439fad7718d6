package cli

import (
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

type clusterReport struct {
	ID              string          `json:"id"`
	Controller      *int32          `json:"controller"`
	Topics          int             `json:"topics"`
	Partitions      int             `json:"partitions"`
	Leaderless      int             `json:"leaderless"`
	UnderReplicated int             `json:"under_replicated"`
	Brokers         []*brokerReport `json:"brokers"`
}

type brokerReport struct {
	ID       int32  `json:"id"`
	Address  string `json:"address"`
	Up       bool   `json:"up"`
	Leads    int    `json:"leads"`
	Replicas int    `json:"replicas"`
}

func clusterCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cluster", Short: "Show the state of the cluster"}
	r := newRemote(cmd)
	status := &cobra.Command{
		Use:               "status",
		Short:             "Show the brokers, and the health of the partitions",
		Long:              "Show the brokers, and the health of the partitions. The counts include the cluster's own topics.",
		Args:              operands,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	show := listing(status)
	status.RunE = func(cmd *cobra.Command, _ []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a admin) error {
			metadata, err := a.Metadata(ctx)
			if err != nil {
				return refusal("cannot describe the cluster", err, "")
			}
			report := summarize(metadata)
			a.probe(ctx, report.Brokers)
			return show(report, report.draw)
		})
	}
	return family(cmd, status)
}

func summarize(metadata kadm.Metadata) clusterReport {
	report := clusterReport{ID: metadata.Cluster, Controller: known(metadata.Controller), Topics: len(metadata.Topics)}
	brokers := map[int32]*brokerReport{}
	for _, b := range metadata.Brokers {
		brokers[b.NodeID] = &brokerReport{ID: b.NodeID, Address: net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))}
	}
	metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
		report.Partitions++
		if p.Leader < 0 {
			report.Leaderless++
		} else if len(p.ISR) < len(p.Replicas) {
			report.UnderReplicated++
		}
		for _, id := range p.Replicas {
			if brokers[id] == nil { // metadata leaves out brokers that are down
				brokers[id] = &brokerReport{ID: id}
			}
			brokers[id].Replicas++
			if id == p.Leader {
				brokers[id].Leads++
			}
		}
	})
	for _, id := range slices.Sorted(maps.Keys(brokers)) {
		report.Brokers = append(report.Brokers, brokers[id])
	}
	return report
}

// probe marks the brokers that answer at the address that clients are given.
func (a admin) probe(ctx context.Context, brokers []*brokerReport) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	var probes sync.WaitGroup
	for _, b := range brokers {
		if b.Address != "" {
			probes.Go(func() { b.Up = ping(ctx, a.raw.Broker(int(b.ID))) == nil })
		}
	}
	probes.Wait()
}

func (r clusterReport) draw(t table) {
	t.row("Cluster", r.ID)
	t.row("Controller", r.Controller)
	t.row("Topics", r.Topics)
	t.row("Partitions", r.Partitions)
	t.row("Leaderless", r.Leaderless)
	t.row("Under-replicated", r.UnderReplicated)
	t.row()
	t.row("BROKER", "ADDRESS", "STATE", "LEADS", "REPLICAS")
	for _, b := range r.Brokers {
		state := "down"
		if b.Up {
			state = "up"
		}
		t.row(b.ID, b.Address, state, b.Leads, b.Replicas)
	}
}
