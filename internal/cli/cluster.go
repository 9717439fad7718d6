package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/inspect"
)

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
			report, err := inspect.Cluster(ctx, a.raw)
			if err != nil {
				return err
			}
			return show(report, func(t table) { drawCluster(t, report) })
		})
	}
	return family(cmd, status)
}

func drawCluster(t table, r inspect.ClusterReport) {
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
