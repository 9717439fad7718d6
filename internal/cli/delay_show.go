package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

func delayList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list TOPIC",
		Aliases:           []string{"ls"},
		Short:             "List pending records by due time, a page at a time",
		ValidArgsFunction: r.complete(topicNames),
	}
	count := cmd.Flags().IntP("count", "n", 100, fmt.Sprint("list `N` records per page, up to ", admin.MaxPending))
	token := cmd.Flags().String("after", "", "continue from the `TOKEN` printed after the previous page")
	show := partialListing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, ok := inspect.ParsePlace(*token); !ok && *token != "" {
			return fmt.Errorf("--after: %q is not the token of a page", *token)
		}
		if *count < 1 || *count > admin.MaxPending {
			return fmt.Errorf("--count must be from 1 to %d", admin.MaxPending)
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			page, err := a.Pending(ctx, args[0], *token, *count)
			return show(page, err, func(t table) {
				drawPending(t, page.Records...)
				if page.Next != "" {
					t.row()
					t.row("More with --after " + page.Next)
				}
			})
		})
	}
	return cmd
}

func delayShow(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "show TOPIC DELAY-ID",
		Short:             "Show the pending record to which its producer gave an id",
		Example:           "  raftwood delay show reminders order-7",
		ValidArgsFunction: r.complete(topicNames),
	}
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			record, err := a.PendingByID(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return show(record, func(t table) { drawPending(t, record) })
		})
	}
	return cmd
}

// drawPending has a column for the producers' ids only if there are any.
func drawPending(t table, records ...admin.PendingRecord) {
	heading := []any{"ID", "DUE", "IN", "BYTES", "KEY"}
	if slices.ContainsFunc(records, func(p admin.PendingRecord) bool { return p.DelayID != "" }) {
		heading = append(heading, "DELAY ID")
	}
	t.row(heading...)
	for _, p := range records {
		t.row([]any{p.ID, inspect.DueText(p.Due), time.Until(p.Due).Round(time.Second), p.ValueBytes, string(p.Key), p.DelayID}[:len(heading)]...)
	}
}

func delayStats(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "stats TOPIC",
		Short:             "Count pending, released and cancelled records",
		ValidArgsFunction: r.complete(topicNames),
	}
	show := partialListing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			reports, err := a.DelayStats(ctx, args[0])
			return show(reports, err, func(t table) { drawDelays(t, reports) })
		})
	}
	return cmd
}

func drawDelays(t table, reports []admin.DelayReport) {
	t.row("PARTITION", "PENDING", "OVERDUE", "RELEASED", "CANCELLED", "NEXT DUE")
	for _, p := range reports {
		t.row(p.Partition, p.Pending, p.Overdue, p.Released, p.Cancelled, inspect.DueText(p.NextDue))
	}
	all := admin.SumDelays(reports)
	t.row("all", all.Pending, all.Overdue, all.Released, all.Cancelled, inspect.DueText(all.NextDue))
}
