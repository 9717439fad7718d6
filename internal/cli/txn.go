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
	cmd := &cobra.Command{Use: "txn", Aliases: []string{"transactions"}, Short: "List, describe and end transactions"}
	r := newRemote(cmd)
	return commandGroup(cmd, txnList(r), txnDescribe(r), txnCommit(r), txnAbort(r))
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

func txnCommit(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "commit ID TOKEN",
		Short: "Commit a prepared transaction in place of its producer",
		Long: `Commit a prepared transaction in place of its producer. Take TOKEN from the
transaction's manager, such as a database. If the manager has not stored it,
the transaction may be incomplete, and must be aborted instead.`,
		Example:           "  raftwood txn commit shop-1 1000:17",
		ValidArgsFunction: r.complete(txnIDs),
	}
	cmd.RunE = r.run(func(ctx context.Context, a conn, args []string) error {
		err := a.CommitTransaction(ctx, args[0], args[1])
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "Committed the transaction of", printable(args[0]))
		}
		return err
	})
	return cmd
}

func txnAbort(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "abort ID",
		Short: "Abort an open transaction, prepared or not",
		Long: `Abort an open transaction, prepared or not, and fence its producer. Before you
abort a prepared one, stop its program, and check that its manager has not
stored the token that "raftwood txn describe" shows.`,
		ValidArgsFunction: r.complete(txnIDs),
	}
	cmd.RunE = r.run(func(ctx context.Context, a conn, args []string) error {
		err := a.AbortTransaction(ctx, args[0])
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "Aborted the transaction of", printable(args[0]))
		}
		return err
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
	if r.State == admin.TransactionPrepared {
		t.row("Token", r.Token)
		t.row("Timeout", "none")
	} else {
		t.row("Timeout", time.Duration(r.TimeoutMillis)*time.Millisecond)
	}
	t.row("Started", started.String())
	if len(r.Topics) > 0 {
		t.row()
		t.row("TOPIC", "PARTITIONS")
		for _, topic := range r.Topics {
			t.row(topic.Topic, topic.Partitions)
		}
	}
}
