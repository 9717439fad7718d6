package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
)

func clusterConfigCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "List and change the cluster's settings"}
	set := &cobra.Command{
		Use:   "set NAME=VALUE...",
		Short: "Change cluster settings, all or none",
		Long: `Change cluster settings, all or none. A changed default applies at once to every topic
that has no value of its own. The command asks first if that can lose records or offsets.`,
		Example: "  raftwood cluster config set log.retention.hours=72 num.partitions=6",
	}
	changeCluster(r, set, func(pairs []string) (admin.Changes, error) {
		settings, err := parseSettings("the command", pairs)
		return admin.Changes{Set: settings}, err
	})
	unset := &cobra.Command{Use: "unset NAME...", Short: "Return cluster settings to their defaults"}
	changeCluster(r, unset, func(names []string) (changes admin.Changes, _ error) {
		for _, setting := range names {
			changes.Reset = append(changes.Reset, strings.TrimSpace(setting))
		}
		return changes, nil
	})
	return commandGroup(cmd, clusterConfigList(r), set, unset)
}

func clusterConfigList(r *remote) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the cluster's settings, and where each value comes from"}
	show := partialListing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, _ []string) error {
		settings, err := a.ClusterSettings(ctx)
		return show(settings, err, func(t table) {
			t.row("SETTING", "VALUE", "SOURCE")
			for _, s := range settings {
				if len(s.Brokers) > 0 {
					s.Source += " (on " + cellText(s.Brokers) + ")"
				}
				t.row(s.Name, s.Value, s.Source)
			}
		})
	})
	return cmd
}

// changeCluster makes cmd carry out the changes that parse finds in its arguments.
func changeCluster(r *remote, cmd *cobra.Command, parse func(args []string) (admin.Changes, error)) {
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would change, and change nothing")
	yes := cmd.Flags().Bool("yes", false, "act without asking")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		changes, err := parse(args)
		if err != nil {
			return err
		}
		var plan admin.SettingsPlan
		err = r.do(cmd.Context(), func(ctx context.Context, a conn) (err error) {
			plan, err = a.PlanAlterCluster(ctx, changes)
			return err
		})
		if err != nil {
			return err
		}
		for _, change := range plan.Changes {
			fmt.Fprintln(cmd.OutOrStdout(), changeText(change, plan.Topics))
		}
		switch warning := planWarning(plan); {
		case warning == "":
		case *dryRun:
			fmt.Fprintln(cmd.OutOrStdout(), warning)
		case !*yes:
			err = confirm(cmd, warning)
		}
		if err != nil || *dryRun {
			return err
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			if err := a.AlterCluster(ctx, changes); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Changed %s of the cluster\n", plural(len(plan.Changes), "setting"))
			return err
		})
	}
}

func changeText(c admin.SettingChange, topics int) string {
	value := func(v admin.SettingValue) string {
		switch {
		case !v.Default:
			return cellText(v.Value)
		case v.Value == "":
			return "(default)"
		}
		return cellText(v.Value) + " (default)"
	}
	text := fmt.Sprintf("%s: %s -> %s", c.Name, value(c.From), value(c.To))
	if c.Topics != nil {
		text += fmt.Sprintf(", for %d of %s", *c.Topics, plural(topics, "topic"))
	}
	return text
}

// planWarning is empty unless something may be lost.
func planWarning(plan admin.SettingsPlan) (warning string) {
	var lost []string
	if plan.DeletesRecords {
		lost = append(lost, "records")
	}
	if plan.DeletesOffsets {
		lost = append(lost, "the offsets of groups")
	}
	if len(lost) > 0 {
		warning = "This can delete " + strings.Join(lost, " and ") + " for good."
	}
	if plan.CachesWrites {
		warning += " With write caching, a power cut can lose acknowledged records."
	}
	return strings.TrimSpace(warning)
}
