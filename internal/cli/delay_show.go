package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	inspect "github.com/raftwood/raftwood/admin"
)

func delayList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list TOPIC",
		Aliases:           []string{"ls"},
		Short:             "List pending records by due time, a page at a time",
		ValidArgsFunction: r.complete(topicNames),
	}
	count := cmd.Flags().IntP("count", "n", 100, fmt.Sprint("list `N` records per page, up to ", inspect.MaxPending))
	token := cmd.Flags().String("after", "", "continue from the `TOKEN` printed after the previous page")
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		after, ok := inspect.ParsePlace(*token)
		if !ok && *token != "" {
			return fmt.Errorf("--after: %q is not the token of a page", *token)
		}
		if *count < 1 || *count > inspect.MaxPending {
			return fmt.Errorf("--count must be from 1 to %d", inspect.MaxPending)
		}
		return r.withStaging(cmd.Context(), args[0], func(ctx context.Context, s staging) error {
			page, err := s.List(ctx, s.client, after, *count)
			if err != nil {
				return err
			}
			return show(page, func(t table) {
				t.row("ID", "DUE", "IN", "BYTES", "KEY")
				for _, p := range page.Records {
					t.row(p.ID, p.Due, time.Until(time.UnixMilli(p.Place.Due)).Round(time.Second), p.ValueBytes, string(p.RawKey))
				}
				if page.Next != "" {
					t.row()
					t.row("More with --after " + page.Next)
				}
			})
		})
	}
	return cmd
}

func delayStats(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "stats TOPIC",
		Short:             "Count pending, released and cancelled records",
		ValidArgsFunction: r.complete(topicNames),
	}
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.withStaging(cmd.Context(), args[0], func(ctx context.Context, s staging) error {
			reports, err := s.Stats(ctx, s.client)
			if err != nil {
				return err
			}
			return show(reports, func(t table) { drawDelays(t, reports) })
		})
	}
	return cmd
}

func drawDelays(t table, reports []inspect.DelayReport) {
	t.row("PARTITION", "PENDING", "OVERDUE", "RELEASED", "CANCELLED", "NEXT DUE")
	for _, p := range reports {
		t.row(p.Partition, p.Pending, p.Overdue, p.Released, p.Cancelled, p.NextDue)
	}
	all := inspect.SumDelays(reports)
	t.row("all", all.Pending, all.Overdue, all.Released, all.Cancelled, all.NextDue)
}
