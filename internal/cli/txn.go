package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	inspect "github.com/raftwood/raftwood/admin"
)

// openStates are the states in which a transaction holds back the last stable offset.
var openStates = []string{"Ongoing", "PrepareCommit", "PrepareAbort"}

func txnCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "txn", Aliases: []string{"transactions"}, Short: "List and describe transactions"}
	r := newRemote(cmd)
	return commandGroup(cmd, txnList(r), txnDescribe(r))
}

func txnIDs(ctx context.Context, a admin) (ids []string, err error) {
	listed, err := inspect.ListTransactions(ctx, a.raw)
	for _, l := range listed {
		ids = append(ids, l.TxnID)
	}
	return ids, err
}

type txnSummary struct {
	ID          name   `json:"id"`
	State       string `json:"state"`
	Producer    int64  `json:"producer"`
	Coordinator int32  `json:"coordinator"`
}

func txnList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List transactional ids, with the state of their latest transactions",
	}
	open := cmd.Flags().Bool("open", false, "list only transactions that have not ended, and so block read_committed consumers")
	show := partialListing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a admin, _ []string) error {
		var states []string
		if *open {
			states = openStates
		}
		listed, err := inspect.ListTransactions(ctx, a.raw, states...)
		txns := []txnSummary{}
		for _, l := range listed {
			txns = append(txns, txnSummary{name(l.TxnID), l.State, l.ProducerID, l.Coordinator})
		}
		return show(txns, err, func(t table) {
			t.row("ID", "STATE", "PRODUCER", "COORDINATOR")
			for _, txn := range txns {
				t.row(txn.ID, txn.State, txn.Producer, txn.Coordinator)
			}
		})
	})
	return cmd
}

type txnReport struct {
	txnSummary
	Epoch         int16          `json:"epoch"`
	TimeoutMillis int32          `json:"timeoutMs"`
	Started       *time.Time     `json:"started"`
	Topics        []txnTopicPart `json:"topics"`
}

type txnTopicPart struct {
	Topic      name    `json:"topic"`
	Partitions []int32 `json:"partitions"`
}

func txnDescribe(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "describe ID",
		Short:             "Show a transactional id's producer, and the partitions of its open transaction",
		ValidArgsFunction: r.complete(txnIDs),
	}
	show := listing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a admin, args []string) error {
		described, err := a.DescribeTransactions(ctx, args[0])
		d, message := described[args[0]], ""
		if d.Err == kerr.TransactionalIDNotFound {
			message = "it does not exist"
		}
		if err := cmp.Or(err, d.Err); err != nil {
			return refusal(fmt.Sprintf("transactional id %q", args[0]), err, message)
		}
		report := reportTxn(d)
		return show(report, report.draw)
	})
	return cmd
}

func reportTxn(d kadm.DescribedTransaction) txnReport {
	report := txnReport{
		txnSummary: txnSummary{name(d.TxnID), d.State, d.ProducerID, d.Coordinator},
		Epoch:      d.ProducerEpoch, TimeoutMillis: d.TimeoutMillis, Topics: []txnTopicPart{},
	}
	if d.StartTimestamp >= 0 {
		report.Started = new(time.UnixMilli(d.StartTimestamp))
	}
	for _, t := range d.Topics.Sorted() {
		report.Topics = append(report.Topics, txnTopicPart{name(t.Topic), t.Partitions})
	}
	return report
}

func (r txnReport) draw(t table) {
	var started strings.Builder
	if r.Started != nil {
		started.WriteString(r.Started.Format(time.RFC3339))
		if slices.Contains(openStates, r.State) {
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
