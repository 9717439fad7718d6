package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

func delayCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delay", Aliases: []string{"delays"}, Short: "List, count and cancel the delayed records of a topic"}
	r := newRemote(cmd)
	return commandGroup(cmd, delayList(r), delayShow(r), delayStats(r), delayCancel(r))
}

func delayCancel(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "cancel TOPIC ID...",
		Short:             "Cancel pending records, by the PARTITION:OFFSET that list shows, or by their producers' ids",
		Example:           "  raftwood delay cancel reminders 0:17 2:40\n  raftwood delay cancel reminders --delay-id order-7",
		ValidArgsFunction: r.complete(topicNames),
	}
	byID := cmd.Flags().Bool("delay-id", false, "take each ID as one that a producer gave its record")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cancel := conn.CancelByID
		if !*byID {
			cancel = conn.CancelPending
			for _, id := range args[1:] {
				if _, _, ok := inspect.ParseDelayID(id); !ok {
					return fmt.Errorf("%q is not PARTITION:OFFSET; for an id that a producer gave, add --delay-id", id)
				}
			}
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			return forEach(args[1:], func(id string) error {
				if err := cancel(a, ctx, args[0], id); err != nil {
					return err
				}
				_, err := fmt.Fprintln(cmd.OutOrStdout(), "Cancelled", printable(id))
				return err
			})
		})
	}
	return cmd
}
