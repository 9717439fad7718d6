package cli

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// awaitingOutput returns a function that repeats a command until it prints a pattern, since markers follow a commit.
func awaitingOutput(t *testing.T, addr string) func(pattern string, command func() *cobra.Command, args ...string) {
	return func(pattern string, command func() *cobra.Command, args ...string) {
		t.Helper()
		wait.For(t, strings.Join(args, " ")+" to print "+pattern, func() bool {
			var out strings.Builder
			cmd := command()
			cmd.SetArgs(append(args, "-b", addr))
			cmd.SetOut(&out)
			cmd.SetErr(&out)
			_ = cmd.ExecuteContext(t.Context()) // an error is in the output
			return regexp.MustCompile(pattern).MatchString(out.String())
		})
	}
}

func TestTransactionsOnTheCommandLine(t *testing.T) {
	t.Parallel()
	addrs := brokertest.Start(t).Addrs()
	brokertest.CreateTopic(t, addrs, "ledger", 1, nil)
	want := awaitingOutput(t, addrs[0])
	writer := brokertest.Client(t, addrs, kgo.TransactionalID("teller\x1b"), kgo.DefaultProduceTopic("ledger"))
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, value := range []string{"committed", "aborted", "open"} {
		must(writer.BeginTransaction())
		must(writer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
		if value != "open" {
			must(writer.EndTransaction(t.Context(), value == "committed"))
		}
	}
	want(`(?m)^"teller\\x1b" +Ongoing +\d+ +\d$`, txnCommand, "list", "--open")
	want(`(?s)State +Ongoing.*ago\).*ledger +0\n`, txnCommand, "describe", "teller\x1b")
	want(`"nobody": it does not exist`, txnCommand, "describe", "nobody")
	want(`\A.*only to offset 4, where a transaction is open\ncommitted\n\z`, consumeCommand, "ledger", "--until-end")
	want(`\Acommitted\naborted\nopen\n\z`, consumeCommand, "ledger", "--until-end", "--read-uncommitted")

	want(`has no prepared transaction: its state is Ongoing`, txnCommand, "commit", "teller\x1b", "1:2")
	want(`\AAborted the transaction of "teller\\x1b"\n\z`, txnCommand, "abort", "teller\x1b")
	want(`has no transaction to abort: its state is CompleteAbort`, txnCommand, "abort", "teller\x1b")
	want(`\A\[\]\n\z`, txnCommand, "list", "--open", "--json")
	want(`"state": "CompleteAbort"`, txnCommand, "describe", "teller\x1b", "--json")
	want(`\Acommitted\n\z`, consumeCommand, "ledger", "--until-end", "--group", "readers")
	want(`(?m)^readers +Empty +0 +0$`, groupCommand, "list")
}

func TestAnOperatorEndsAPreparedTransactionEitherWay(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, HTTP: "127.0.0.1:0"})
	want := awaitingOutput(t, cluster.Addrs()[0])
	check := func(err, want error) {
		t.Helper()
		if !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	wantMetric := func(pattern string) {
		t.Helper()
		resp, err := http.Get("http://" + cluster.HTTPAddr() + "/metrics")
		check(err, nil)
		page, err := io.ReadAll(resp.Body)
		if check(errors.Join(err, resp.Body.Close()), nil); !regexp.MustCompile(pattern).Match(page) {
			t.Errorf("the metrics lack %s", pattern)
		}
	}
	var p *producer.Transactional
	restart := func() {
		t.Helper()
		next, err := producer.NewTransactional(t.Context(), producer.TransactionConfig{
			Config: producer.Config{Brokers: cluster.Addrs(), Topic: "ledger"}, TransactionalID: "shop", TwoPhase: true,
		})
		check(err, nil)
		t.Cleanup(func() { check(next.Close(), nil) })
		p = next
	}
	prepare := func(value string) string {
		t.Helper()
		token, err := p.Prepare(t.Context(), func(tx *producer.Transaction) error {
			return tx.Send(producer.Message{Key: []byte("key"), Value: []byte(value)})
		})
		check(err, nil)
		return token
	}
	restart()
	check(p.Complete(t.Context(), ""), nil)

	first := prepare("first")
	want(`(?m)^shop +Prepared `, txnCommand, "list", "--open")
	want(`(?s)State +Prepared.*Token +`+first+`\nTimeout +none.*ago\).*ledger`, txnCommand, "describe", "shop")
	wantMetric(`raftwood_prepared_transactions\S* 1\n`)
	wantMetric(`raftwood_prepared_transaction_age_seconds\S* [0.]*[1-9]`)
	want(`"first" is not a transaction's token`, txnCommand, "commit", "shop", "first")
	want(`\ACommitted the transaction of shop\n\z`, txnCommand, "commit", "shop", first)
	wantMetric(`raftwood_prepared_transactions\S* 0\n`)
	check(p.Complete(t.Context(), first), nil) // the producer agrees, and goes on

	second := prepare("second")
	restart() // which keeps it
	want(`does not have the token `+first, txnCommand, "commit", "shop", first)
	want(`\AAborted`, txnCommand, "abort", "shop")
	check(p.Complete(t.Context(), second), producer.ErrUnknown)
	restart()
	check(p.Complete(t.Context(), second), producer.ErrOverruled)

	third := prepare("third")
	want(`\ACommitted`, txnCommand, "commit", "shop", third)
	restart()
	check(p.Complete(t.Context(), second), producer.ErrOverruled)
	want(`\Afirst\nthird\n\z`, consumeCommand, "ledger", "--until-end")
}
