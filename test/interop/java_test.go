//go:build interop

package interop

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// TestJavaClients runs the programs of testdata/java, which check their own results.
func TestJavaClients(t *testing.T) {
	t.Parallel()
	bootstrap := strings.Join(brokertest.Start(t).Addrs(), ",")
	jvm := startLauncher(t)
	for _, program := range []string{
		"Records", "Groups classic classic", "Groups consumer consumer", "Groups classic consumer", "Groups consumer classic",
		"Transactions classic", "Transactions consumer", "Expiry", "Workers", "Patterns classic", "Patterns consumer", "Quotas",
	} {
		t.Run(program, func(t *testing.T) {
			words := strings.Fields(program)
			r, err := jvm.call("", words[0], append([]string{bootstrap}, words[1:]...)...)
			must(t, err)
			if r.Status != 0 {
				t.Fatal(r.Stdout, r.Stderr)
			}
		})
	}
}

// tools gives the main class behind each of Kafka's scripts.
var tools = map[string]string{
	"kafka-acls":                   "org.apache.kafka.tools.AclCommand",
	"kafka-broker-api-versions":    "org.apache.kafka.tools.BrokerApiVersionsCommand",
	"kafka-cluster":                "org.apache.kafka.tools.ClusterTool",
	"kafka-configs":                "org.apache.kafka.tools.ConfigCommand",
	"kafka-console-consumer":       "org.apache.kafka.tools.consumer.ConsoleConsumer",
	"kafka-console-producer":       "org.apache.kafka.tools.ConsoleProducer",
	"kafka-console-share-consumer": "org.apache.kafka.tools.consumer.ConsoleShareConsumer",
	"kafka-consumer-groups":        "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
	"kafka-delete-records":         "org.apache.kafka.tools.DeleteRecordsCommand",
	"kafka-features":               "org.apache.kafka.tools.FeatureCommand",
	"kafka-get-offsets":            "org.apache.kafka.tools.GetOffsetShell",
	"kafka-groups":                 "org.apache.kafka.tools.GroupsCommand",
	"kafka-leader-election":        "org.apache.kafka.tools.LeaderElectionCommand",
	"kafka-log-dirs":               "org.apache.kafka.tools.LogDirsCommand",
	"kafka-metadata-quorum":        "org.apache.kafka.tools.MetadataQuorumCommand",
	"kafka-producer-perf-test":     "org.apache.kafka.tools.ProducerPerformance",
	"kafka-reassign-partitions":    "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
	"kafka-share-groups":           "org.apache.kafka.tools.consumer.group.ShareGroupCommand",
	"kafka-topics":                 "org.apache.kafka.tools.TopicCommand",
	"kafka-transactions":           "org.apache.kafka.tools.TransactionsCommand",
}

// TestJavaTools runs the scripts of testdata/tools, in which each of Kafka's
// tools is a command. One that ends in "< FILE" reads that file.
func TestJavaTools(t *testing.T) {
	t.Parallel()
	bootstrap := strings.Join(brokertest.Start(t).Addrs(), ",")
	jvm := startLauncher(t)
	var turn sync.Mutex
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, main := range tools {
		commands[name] = func(ts *testscript.TestScript, mustFail bool, args []string) {
			stdin := ""
			if at := slices.Index(args, "<"); at >= 0 {
				stdin, args = ts.ReadFile(args[at+1]), args[:at]
			}
			r, err := jvm.call(stdin, main, args...)
			ts.Check(err)
			_, _ = fmt.Fprint(ts.Stdout(), r.Stdout)
			_, _ = fmt.Fprint(ts.Stderr(), r.Stderr)
			if mustFail != (r.Status != 0) {
				ts.Fatalf("%s ended with status %d", name, r.Status)
			}
		}
	}
	// open-transaction ID TOPIC... leaves a record in partition 0 of each topic, in one transaction.
	commands["open-transaction"] = func(ts *testscript.TestScript, _ bool, args []string) {
		client := brokertest.Client(t, strings.Split(bootstrap, ","), kgo.TransactionalID(args[0]), kgo.TransactionTimeout(waitTimeout), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		ts.Check(client.BeginTransaction())
		for _, topic := range args[1:] {
			ts.Check(client.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("uncommitted")}).FirstErr())
		}
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/tools", Cmds: commands,
		Setup: func(env *testscript.Env) error {
			// Scripts take turns: they share the JVM, and some look at every topic.
			turn.Lock()
			env.Defer(turn.Unlock)
			env.Setenv("AT", "--bootstrap-server="+bootstrap)
			return nil
		},
	})
}
