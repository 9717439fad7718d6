package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

func groupCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "group", Aliases: []string{"groups"}, Short: "List, describe and delete consumer groups, and reset their offsets"}
	r := newRemote(cmd)
	return commandGroup(cmd, groupList(r), groupDescribe(r), groupSeek(r), groupDelete(r))
}

func groupSeek(r *remote) *cobra.Command {
	var spec admin.SeekSpec
	cmd := &cobra.Command{
		Use:   "seek GROUP",
		Short: "Reset a group's committed offsets",
		Long: `Reset a group's committed offsets, and show the old and new ones. The group must
have no live members. With --topic it need not exist yet.`,
		Example:           "  raftwood group seek billing --to 2h\n  raftwood group seek billing --topic orders --partition 0 --to 1500",
		ValidArgsFunction: r.complete(groupNames),
	}
	cmd.Flags().Var(new(position), "to", "the new position: "+inspect.PositionForms+" (required)")
	cmd.Flags().StringSliceVarP(&spec.Topics, "topic", "t", nil, "reset only `TOPIC`; may be repeated (default: all in which the group has offsets)")
	cmd.Flags().Int32SliceVarP(&spec.Partitions, "partition", "p", nil, "reset only partition `N`; may be repeated")
	dryRun := cmd.Flags().Bool("dry-run", false, "show the new offsets, but do not commit them")
	completeFlag(cmd, "to", choices("start", "end"))
	completeFlag(cmd, "topic", r.offer(topicNames))
	show := listing(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("to") {
			return usageError(cmd, errors.New("missing --to POSITION"))
		}
		if err := spec.To.UnmarshalText([]byte(cmd.Flag("to").Value.String())); err != nil {
			return err
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			moves, err := a.PlanSeek(ctx, args[0], spec)
			if err == nil && !*dryRun {
				err = a.Seek(ctx, args[0], moves)
			}
			if errors.Is(err, admin.ErrNoOffsets) {
				return fmt.Errorf("%w, so name a topic with --topic", err)
			} else if err != nil {
				return err
			}
			return show(moves, func(t table) {
				t.row("TOPIC", "PARTITION", "FROM", "TO")
				for _, m := range moves {
					t.row(m.Topic, m.Partition, m.From, m.To)
				}
			})
		})
	}
	return cmd
}

func groupDelete(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "delete GROUP...",
		Short:             "Delete groups that have no live members, and their offsets",
		ValidArgsFunction: r.complete(groupNames),
	}
	cmd.RunE = r.run(func(ctx context.Context, a conn, groups []string) error {
		return forEach(groups, func(group string) error {
			if err := a.DeleteGroup(ctx, group); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "Deleted group", printable(group))
			return err
		})
	})
	return cmd
}
