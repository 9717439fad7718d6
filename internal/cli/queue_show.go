package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
)

func queueNames(ctx context.Context, a conn) ([]string, error) {
	return a.QueueNames(ctx)
}

func queueList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List queues, with their records waiting, in flight, retrying, dead and lost",
	}
	show := partialListing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, _ []string) error {
		queues, err := a.Queues(ctx)
		return show(queues, err, func(t table) {
			t.row("QUEUE", "WORKERS", "WAITING", "IN-FLIGHT", "RETRYING", "DEAD", "LOST", "OUTSTANDING", "REDRIVEN")
			for _, q := range queues {
				t.row(q.Queue, q.Workers, q.Waiting, q.InFlight, q.Retrying, q.Dead, q.Lost, q.Outstanding, q.Redriven)
			}
		})
	})
	return cmd
}

func queueDescribe(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "describe QUEUE", Short: "Show a queue's settings, and its records in each partition",
		ValidArgsFunction: r.complete(queueNames),
	}
	show := partialListing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, args []string) error {
		report, err := a.Queue(ctx, args[0])
		return show(report, err, func(t table) { drawQueue(t, report) })
	})
	return cmd
}

func drawQueue(t table, r admin.QueueReport) {
	t.row("Queue", r.Queue)
	t.row("Workers", r.Workers)
	if r.Owed > 0 {
		t.row("Dead letters not yet written", r.Owed)
	}
	if r.Duplicates > 0 {
		t.row("Skipped for their job id", r.Duplicates)
	}
	if r.Unchecked > 0 {
		t.row("Waiting, but not yet checked against the bindings", r.Unchecked)
	}
	for _, setting := range r.Changed {
		drawQueueSetting(t, setting, r.Sources[setting])
	}
	t.row()
	t.row("TOPIC", "PARTITION", "START", "WAITING", "IN-FLIGHT", "RETRYING", "DEAD", "LOST", "OUTSTANDING", "REDRIVEN")
	for _, p := range r.Partitions {
		t.row(p.Topic, p.Partition, p.Start, p.Waiting, p.InFlight, p.Retrying, p.Dead, p.Lost, p.Outstanding, p.Redriven)
	}
}
