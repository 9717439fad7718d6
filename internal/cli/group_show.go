package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
)

func groupList(r *remote) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List groups, with their lag"}
	show := partialListing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, _ []string) error {
		groups, err := a.Groups(ctx)
		return show(groups, err, func(t table) {
			t.row("GROUP", "STATE", "MEMBERS", "LAG")
			for _, g := range groups {
				t.row(g.Name, g.State, g.Members, g.Lag)
			}
		})
	})
	return cmd
}

func groupDescribe(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "describe GROUP",
		Short:             "Show a group's members, and its offset and lag in each partition",
		ValidArgsFunction: r.complete(groupNames),
	}
	show := partialListing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, args []string) error {
		report, err := a.Group(ctx, args[0])
		return show(report, err, func(t table) { drawGroup(t, report) })
	})
	return cmd
}

func drawGroup(t table, r admin.GroupReport) {
	t.row("Group", r.Name)
	t.row("State", r.State)
	t.row("Coordinator", r.Coordinator)
	t.row("Assignor", r.Assignor)
	t.row("Lag", r.Lag)
	if len(r.Members) > 0 {
		t.row()
		t.row("MEMBER", "INSTANCE", "CLIENT", "HOST")
		for _, m := range r.Members {
			t.row(m.ID, m.Instance, m.Client, m.Host)
		}
	}
	t.row()
	t.row("TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER")
	for _, o := range r.Offsets {
		t.row(o.Topic, o.Partition, o.Committed, o.End, o.Lag, o.Member)
	}
}
