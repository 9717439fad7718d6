package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
)

func clusterCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cluster", Short: "Show the state of the cluster, change its settings, remove brokers, and recover from a lost majority"}
	r := newRemote(cmd)
	status := &cobra.Command{
		Use:   "status",
		Short: "Show the brokers, the health of the partitions, and replica moves",
		Long:  "Show the brokers, the health of the partitions, and replica moves.\nThe counts include the internal topics.",
	}
	show := listing(status)
	status.RunE = func(cmd *cobra.Command, _ []string) error {
		r.clientID = admin.OperatorID
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			report, err := a.Cluster(ctx)
			if err != nil {
				return err
			}
			if len(report.Voters) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "Without describe on the cluster, the counts cover only the topics that this user may describe.")
			}
			missing := report.MissingListeners()
			for _, name := range slices.Sorted(maps.Keys(missing)) {
				fmt.Fprintf(cmd.ErrOrStderr(), "The listener %s is missing on brokers %s, so its clients cannot reach what those lead.\n", printable(name), cellText(missing[name]))
			}
			if advice := tieringAdvice(report.Tiering); len(advice) > 0 {
				defer fmt.Fprintln(cmd.ErrOrStderr(), strings.Join(advice, "\n"))
			}
			if advice := clusterAdvice(report); advice != "" {
				defer fmt.Fprintln(cmd.ErrOrStderr(), advice)
			}
			return show(report, func(t table) { drawCluster(t, report) })
		})
	}
	return commandGroup(cmd, status, clusterConfigCommand(r), decommissionCommand(r), recoverCommand(r), reclaimCommand(r))
}

// clusterAdvice says what to do about a cluster that may not recover by itself.
func clusterAdvice(r admin.ClusterReport) string {
	var down []int32
	for _, b := range r.Brokers {
		if !b.Up {
			down = append(down, b.ID)
		}
	}
	command := func(ids []int32) string {
		return "raftwood cluster recover " + strings.ReplaceAll(cellText(ids), ",", " ")
	}
	switch {
	case len(r.Recovering) > 0:
		return fmt.Sprintf("A recovery has not finished. If it was cut short, run '%s' again.", command(r.Recovering))
	case r.Controller == nil && len(r.Voters) > 0 && len(down) > 0:
		return fmt.Sprintf("The controller has no leader, so this is what one broker last knew. Start the brokers that are down. "+
			"If their data is lost, see '%s --dry-run'.", command(down))
	case r.Restoring > 0:
		return "Topics that are being restored serve no client. If 'raftwood restore' was cut short, run it again, or delete them."
	}
	return ""
}

func drawCluster(t table, r admin.ClusterReport) {
	t.row("Cluster", r.ID)
	t.row("Controller", r.Controller)
	t.row("Voters", r.Voters)
	t.row("Feature level", r.Level)
	if len(r.LevelAwaits) > 0 {
		t.row("Next level awaits", r.LevelAwaits)
	}
	t.row("Topics", r.Topics)
	if r.Restoring > 0 {
		t.row("Being restored", r.Restoring)
	}
	t.row("Partitions", r.Partitions)
	t.row("Leaderless", r.Leaderless)
	t.row("Under-replicated", r.UnderReplicated)
	t.row("Moving", r.Moving)
	t.row()
	t.row("BROKER", "ADDRESS", "STATE", "RACK", "LEADS", "REPLICAS", "VERSION")
	for _, b := range r.Brokers {
		state := "down"
		if b.Up {
			state = "up"
		}
		if b.Draining {
			state += ",draining"
		}
		t.row(b.ID, b.Address, state, b.Rack, b.Leads, b.Replicas, b.Version)
	}
	drawTiering(t, r.Tiering)
	if len(r.Diverged) > 0 {
		t.row()
		t.row("DIVERGED", "BROKER", "FROM OFFSET", "UP TO", "KEPT IN")
	}
	for _, d := range r.Diverged {
		t.row(d.Partition, d.Broker, d.From, d.To, d.Folder)
	}
	if len(r.Moves) == 0 {
		return
	}
	t.row()
	t.row("TOPIC", "PARTITION", "FROM", "TO", "COPIED", "SIZE")
	for _, m := range r.Moves {
		t.row(m.Topic, m.Partition, m.From, m.To, sizeText(m.Copied), sizeText(m.Bytes))
	}
	if rest := r.Moving - len(r.Moves); rest > 0 {
		t.row(fmt.Sprintf("and %d more", rest))
	}
}

func sizeText(bytes *int64) string {
	if bytes == nil {
		return ""
	}
	return humanize.IBytes(uint64(*bytes))
}
