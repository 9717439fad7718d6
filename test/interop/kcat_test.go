//go:build interop

package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// kcat runs Debian's build, on librdkafka, against a cluster.
type kcat []string

func (k kcat) run(t *testing.T, input string, args ...string) string {
	t.Helper()
	return run(t, nil, input, "kcat", append([]string{"-b", strings.Join(k, ",")}, args...)...)
}

// lines returns records that compress well even one at a time, since librdkafka
// sends a batch as it is if compression gains nothing.
func lines(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&text, "%05d %s\n", i, strings.Repeat("raftwood", 40))
	}
	return text.String()
}

func TestKcat(t *testing.T) {
	t.Parallel()
	k := kcat(brokertest.Start(t).Addrs())
	t.Run("list", k.testList)
	t.Run("codecs", k.testCodecs)
	t.Run("acks", k.testAcks)
	t.Run("keys and headers", k.testKeysAndHeaders)
	t.Run("group", k.testGroup)
	t.Run("transactions", k.testTransactions)
}

// TestKcatPatterns has a cluster of its own, since it reads every topic.
func TestKcatPatterns(t *testing.T) {
	t.Parallel()
	k := kcat(brokertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs())
	brokertest.CreateTopic(t, k, "eu.orders", 1, nil)
	k.run(t, "staged\n", "-P", "-t", "__delay.eu.orders", "-H", "x-delay=3600000")
	k.run(t, "released\n", "-P", "-t", "__delay.eu.orders", "-H", "x-delay=0")
	k.run(t, "", "-C", "-t", "eu.orders", "-c", "1", "-q")
	for i, pattern := range []string{`^.*\.orders`, `^.*`} {
		// It ends once it has been to the end of every partition.
		if got := k.run(t, "", "-G", fmt.Sprint("group-", i), "-e", "-q", "-X", "auto.offset.reset=earliest", pattern); got != "released\n" {
			t.Errorf("%s gave %q", pattern, got)
		}
	}
	if got := k.run(t, "", "-C", "-t", "__delay.eu.orders", "-c", "1", "-q", "-X", "client.id=kcat+staged"); got != "staged\n" {
		t.Errorf("asking for staged records gave %q", got)
	}
}

func (k kcat) testList(t *testing.T) {
	brokertest.CreateTopic(t, k, "listed", 4, nil)
	var listing struct {
		Brokers []struct{ Name string }
		Topics  []struct {
			Topic      string
			Partitions []struct{ Replicas []struct{ ID int } }
		}
	}
	if err := json.Unmarshal([]byte(k.run(t, "", "-L", "-J")), &listing); err != nil {
		t.Fatal(err)
	}
	var brokers, replicas []string
	for _, b := range listing.Brokers {
		brokers = append(brokers, b.Name)
	}
	for _, topic := range listing.Topics {
		for _, p := range topic.Partitions {
			if topic.Topic == "listed" {
				replicas = append(replicas, fmt.Sprint(len(p.Replicas)))
			}
		}
	}
	slices.Sort(brokers)
	if !slices.Equal(brokers, slices.Sorted(slices.Values(k))) || strings.Join(replicas, " ") != "3 3 3 3" {
		t.Fatalf("kcat lists %+v", listing)
	}
}

func (k kcat) testCodecs(t *testing.T) {
	const count = 1000
	for number, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		t.Run(codec, func(t *testing.T) {
			brokertest.CreateTopic(t, k, codec, 1, nil)
			k.run(t, lines(0, count), "-P", "-t", codec, "-X", "compression.codec="+codec, "-X", "enable.idempotence=true")
			if got := k.run(t, "", "-C", "-t", codec, "-e", "-q", "-X", "check.crcs=true"); got != lines(0, count) {
				t.Fatalf("%d of %d lines came back, or other ones", strings.Count(got, "\n"), count)
			}

			ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
			defer cancel()
			client := brokertest.Client(t, k, kgo.ConsumeTopics(codec))
			for seen := 0; seen < count; {
				fetches := client.PollFetches(ctx)
				if err := fetches.Err(); err != nil {
					t.Fatal(err)
				}
				for r := range fetches.RecordsAll() {
					if seen++; int(r.Attrs.CompressionType()) != number {
						t.Fatalf("offset %d is stored with codec %d, want %d", r.Offset, r.Attrs.CompressionType(), number)
					}
				}
			}
		})
	}
}

func (k kcat) testAcks(t *testing.T) {
	for _, acks := range []string{"0", "1", "all"} {
		topic := "acks-" + acks
		brokertest.CreateTopic(t, k, topic, 1, nil)
		k.run(t, lines(0, 500), "-P", "-t", topic, "-X", "acks="+acks, "-X", "batch.num.messages=2")
		if got := k.run(t, "", "-C", "-t", topic, "-c", "500", "-q"); got != lines(0, 500) {
			t.Errorf("at acks=%s, other lines came back", acks)
		}
	}
}

func (k kcat) testKeysAndHeaders(t *testing.T) {
	// The topic is created by its first use.
	k.run(t, "a=1\nb=2\nc=3\n", "-P", "-t", "keyed", "-p", "0", "-K", "=", "-H", "from=kcat")
	if got := k.run(t, "", "-C", "-t", "keyed", "-p", "0", "-o", "-2", "-e", "-q", "-f", `%o %k %s %h\n`); got != "1 b 2 from=kcat\n2 c 3 from=kcat\n" {
		t.Fatalf("the last two records are %q", got)
	}
	if got := k.run(t, "", "-Q", "-t", "keyed:0:1"); got != "keyed [0] offset 0\n" {
		t.Fatalf("a lookup by time gave %q", got)
	}
}

func (k kcat) testGroup(t *testing.T) {
	brokertest.CreateTopic(t, k, "shared", 3, nil)
	// The second member must resume where the first committed.
	for round, assignor := range []string{"range", "cooperative-sticky"} {
		sent := lines(300*round, 300*(round+1))
		k.run(t, sent, "-P", "-t", "shared", "-X", "sticky.partitioning.linger.ms=0")
		got := k.run(t, "", "-G", "readers", "-e", "-q", "-X", "auto.offset.reset=earliest", "-X", "partition.assignment.strategy="+assignor, "shared")
		if strings.Join(slices.Sorted(strings.Lines(got)), "") != sent {
			t.Fatalf("the %s member got %d lines, not the 300 that were new", assignor, strings.Count(got, "\n"))
		}
	}
}

func (k kcat) testTransactions(t *testing.T) {
	brokertest.CreateTopic(t, k, "ledger", 1, nil)
	write := func(line string) { k.run(t, line, "-P", "-t", "ledger", "-X", "transactional.id=clerk") }
	write("first\n")
	// kcat cannot be told to abort, but it fences a producer that left a transaction open.
	stalled := brokertest.Client(t, k, kgo.TransactionalID("clerk"))
	must(t, stalled.BeginTransaction())
	must(t, stalled.ProduceSync(t.Context(), &kgo.Record{Topic: "ledger", Value: []byte("aborted")}).FirstErr())
	write("last\n")

	for level, want := range map[string]string{"read_committed": "first\nlast\n", "read_uncommitted": "first\naborted\nlast\n"} {
		count := fmt.Sprint(strings.Count(want, "\n"))
		if got := k.run(t, "", "-C", "-t", "ledger", "-c", count, "-q", "-X", "isolation.level="+level); got != want {
			t.Errorf("%s gave %q", level, got)
		}
	}
}
