//go:build interop

package interop

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
)

// TestStreams has Kafka Streams count words with exactly_once_v2. Brokers and the
// application are killed, each time just after a transaction was seen open.
func TestStreams(t *testing.T) {
	t.Parallel()
	c := startCounting(t, "Count")
	c.killEachInTurn()
	c.finish()
}

// TestJavaFailover does the same to a loop of consumer and producer in the new
// group protocol. The loop itself lives, since its successor would have to wait
// out a session of 45 s.
func TestJavaFailover(t *testing.T) {
	t.Parallel()
	c := startCounting(t, "Copy")
	for _, id := range c.cluster.IDs() {
		c.killBroker(id, func() {})
	}
	c.killAllBrokers()
	c.finish()
}

const (
	distinctWords = 12
	// backlog is how far the input may run ahead of the committed counts.
	backlog = 5000
)

// counting feeds a Java application, and checks what it commits.
type counting struct {
	t               *testing.T
	main, dir       string
	cluster         *proctest.Cluster
	client          *kgo.Client
	killApplication func()
	ended           chan struct{} // of the application

	sent, counted int
	counts        map[string]int
}

func startCounting(t *testing.T, main string) *counting {
	cluster := proctest.Start(t, 3)
	addrs := cluster.Addrs()
	brokertest.CreateTopic(t, addrs, "words", 3, nil)
	brokertest.CreateTopic(t, addrs, "counts", 3, nil)
	client := brokertest.Client(t, addrs, kgo.DefaultProduceTopic("words"), kgo.AlwaysRetryEOF(),
		kgo.ConsumeTopics("counts"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	c := &counting{t: t, main: main, dir: t.TempDir(), cluster: cluster, client: client, counts: map[string]int{}}
	c.startApplication()
	return c
}

// killEachInTurn kills each broker, the application twice, and then all brokers at once.
func (c *counting) killEachInTurn() {
	c.killBroker(1, func() {})
	c.killBroker(2, c.restartApplication)
	c.killBroker(3, func() {})
	c.runIntoTransaction()
	c.restartApplication()
	c.killAllBrokers()
}

// killBroker restarts the broker once counting has gone on without it.
func (c *counting) killBroker(id int32, meanwhile func()) {
	c.runIntoTransaction()
	c.t.Logf("killing broker %d", id)
	c.cluster.Kill(id)
	meanwhile()
	c.runIntoTransaction()
	c.cluster.Restart(id)
}

func (c *counting) killAllBrokers() {
	c.runIntoTransaction()
	c.t.Log("killing all brokers")
	for _, id := range c.cluster.IDs() {
		c.cluster.Kill(id)
	}
	for _, id := range c.cluster.IDs() {
		c.cluster.Launch(id)
	}
	c.cluster.AwaitAll()
}

func (c *counting) finish() {
	c.runIntoTransaction()
	c.until("the last counts", func() bool { return c.counted == c.sent })
	c.t.Logf("%d words were counted exactly", c.counted)
}

func (c *counting) startApplication() {
	cmd := java(c.t.Context(), c.t, c.main, strings.Join(c.cluster.Addrs(), ","), c.dir)
	cmd.Stderr = c.t.Output()
	_, err := cmd.StdinPipe() // which closes if the test dies
	must(c.t, err)
	must(c.t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // it has logged why
		close(ended)
	}()
	c.ended, c.killApplication = ended, func() {
		_ = cmd.Process.Kill() // it may have ended
		<-ended
	}
	c.t.Cleanup(c.killApplication)
}

func (c *counting) restartApplication() {
	c.t.Log("killing the application")
	c.killApplication()
	c.startApplication()
}

// runIntoTransaction returns once words that it sent itself have been counted,
// and a transaction is open.
func (c *counting) runIntoTransaction() {
	c.t.Helper()
	before := c.sent
	c.until("more counts", func() bool { c.send(); return c.counted > before })
	admin := kadm.NewClient(c.client)
	c.until("an open transaction", func() bool {
		c.send()
		producers, _ := admin.DescribeProducers(c.t.Context(), kadm.TopicsSet{"counts": {0: {}, 1: {}, 2: {}}}) // asked again on failure
		open := false
		producers.EachProducer(func(p kadm.DescribedProducer) { open = open || p.CurrentTxnStartOffset >= 0 })
		return open
	})
}

// send writes each word once more, with how often it has been written.
func (c *counting) send() {
	if c.sent-c.counted > backlog {
		return
	}
	var records []*kgo.Record
	for word := range distinctWords {
		records = append(records, kgo.KeyStringRecord(fmt.Sprint("Word", word), strconv.Itoa(c.sent/distinctWords+1)))
	}
	ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
	defer cancel()
	must(c.t, c.client.ProduceSync(ctx, records...).FirstErr())
	c.sent += distinctWords
}

// until checks committed counts until done. The nth count of a word must be n,
// and come from the nth record of that word.
func (c *counting) until(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(waitTimeout / 2); !done(); {
		select {
		case <-c.ended:
			c.t.Fatal("the application ended by itself")
		default:
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting for %s, with %d of %d words counted", what, c.counted, c.sent)
		}
		ctx, cancel := context.WithTimeout(c.t.Context(), 20*time.Millisecond)
		fetches := c.client.PollFetches(ctx)
		cancel()
		for r := range fetches.RecordsAll() {
			word := string(r.Key)
			c.counted++
			c.counts[word]++
			if n := c.counts[word]; string(r.Value) != fmt.Sprint(n, " ", n) {
				c.t.Fatalf("count %d of %s is %q, at offset %d of partition %d", n, word, r.Value, r.Offset, r.Partition)
			}
		}
	}
}
