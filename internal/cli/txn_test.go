package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestTransactionsOnTheCommandLine(t *testing.T) {
	t.Parallel()
	addrs := brokertest.Start(t).Addrs()
	brokertest.CreateTopic(t, addrs, "ledger", 1, nil)
	// Markers follow a commit, so a command may have to be repeated.
	want := func(pattern string, command func() *cobra.Command, args ...string) {
		t.Helper()
		wait.For(t, strings.Join(args, " ")+" to print "+pattern, func() bool {
			var out strings.Builder
			cmd := command()
			cmd.SetArgs(append(args, "-b", addrs[0]))
			cmd.SetOut(&out)
			cmd.SetErr(&out)
			_ = cmd.ExecuteContext(t.Context()) // an error is in the output
			return regexp.MustCompile(pattern).MatchString(out.String())
		})
	}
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

	must(writer.EndTransaction(t.Context(), kgo.TryAbort))
	want(`\A\[\]\n\z`, txnCommand, "list", "--open", "--json")
	want(`"state": "CompleteAbort"`, txnCommand, "describe", "teller\x1b", "--json")
	want(`\Acommitted\n\z`, consumeCommand, "ledger", "--until-end", "--group", "readers")
	want(`(?m)^readers +Empty +0 +0$`, groupCommand, "list")
}
