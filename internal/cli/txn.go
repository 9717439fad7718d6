package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
)

func txnCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "txn", Aliases: []string{"transactions"}, Short: "List and describe transactions"}
	r := newRemote(cmd)
	return commandGroup(cmd, txnList(r), txnDescribe(r))
}

func txnIDs(ctx context.Context, a conn) (ids []string, err error) {
	listed, err := a.Transactions(ctx)
	for _, l := range listed {
		ids = append(ids, string(l.ID))
	}
	return ids, err
}

func txnList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List transactional ids, with the state of their latest transactions",
	}
	open := cmd.Flags().Bool("open", false, "list only transactions that have not ended, and so block read_committed consumers")
	show := partialListing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, _ []string) error {
		list := a.Transactions
		if *open {
			list = a.OpenTransactions
		}
		txns, err := list(ctx)
		return show(txns, err, func(t table) {
			t.row("ID", "STATE", "PRODUCER", "COORDINATOR")
			for _, txn := range txns {
				t.row(txn.ID, txn.State, txn.Producer, txn.Coordinator)
			}
		})
	})
	return cmd
}

func txnDescribe(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "describe ID",
		Short:             "Show a transactional id's producer, and the partitions of its open transaction",
		ValidArgsFunction: r.complete(txnIDs),
	}
	show := listing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, args []string) error {
		report, err := a.Transaction(ctx, args[0])
		if err != nil {
			return err
		}
		return show(report, func(t table) { drawTxn(t, report) })
	})
	return cmd
}

func drawTxn(t table, r admin.TransactionReport) {
	var started strings.Builder
	if r.Started != nil {
		started.WriteString(r.Started.Format(time.RFC3339))
		if r.Open() {
			fmt.Fprintf(&started, " (%v ago)", time.Since(*r.Started).Round(time.Second))
		}
	}
	t.row("ID", r.ID)
	t.row("State", r.State)
	t.row("Coordinator", r.Coordinator)
	t.row("Producer", r.Producer)
	t.row("Epoch", r.Epoch)
	t.row("Timeout", time.Duration(r.TimeoutMillis)*time.Millisecond)
	t.row("Started", started.String())
	if len(r.Topics) > 0 {
		t.row()
		t.row("TOPIC", "PARTITIONS")
		for _, topic := range r.Topics {
			t.row(topic.Topic, topic.Partitions)
		}
	}
}
