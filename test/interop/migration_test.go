//go:build interop

package interop

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
)

const (
	migrationPage = "../../docs/operating/migration.md"

	// slowGroup is behind at each cut-over. It is named like a sink connector's, which MirrorMaker skips by default.
	slowGroup = "connect-archive"

	// quickMirror saves MirrorMaker the search of its jars for plugins.
	quickMirror = `
plugin.discovery = service_load
kafka.plugin.discovery = service_load
raftwood.plugin.discovery = service_load
`
	// oneReplica suits the test's Kafka, which has one broker.
	oneReplica = `
replication.factor = 1
checkpoints.topic.replication.factor = 1
heartbeats.topic.replication.factor = 1
offset-syncs.topic.replication.factor = 1
config.storage.replication.factor = 1
offset.storage.replication.factor = 1
status.storage.replication.factor = 1
`
)

// TestMigration follows docs/operating/migration.md from Kafka to Raftwood and
// back, under traffic, with the page's own properties and commands.
func TestMigration(t *testing.T) {
	t.Parallel()
	m := startMigration(t)
	kafka, raftwood, programs := m.kafka, m.raftwood, m.programs

	m.mustRun("Set the cluster's defaults.")
	m.createTopic(kafka, "orders", 3, "max.message.bytes=4194304", "retention.bytes=5000000000")
	m.createTopic(kafka, "prices", 1, "cleanup.policy=compact")
	m.createTopic(kafka, transactionalTopic, 2)
	m.createTopic(kafka, delayTopic, 1)
	m.createTopic(raftwood, delayTopic, 1, "delay.headers=ignore")
	programs.start(kafka.addrs)
	programs.writeLarge("orders")
	m.buildBacklog()
	// A topic that is no longer written has records that its own limit would now refuse.
	m.createTopic(kafka, "ledger", 1)
	programs.addTopic("ledger", 1)
	programs.write(programs.records("ledger")...)
	programs.partitions["ledger"] = 0 // read, but written no more
	m.alter(kafka, "ledger", "message.timestamp.before.max.ms", "3600000")

	const forwardLag = "Has the mirror to Raftwood caught up?"
	m.wantLag(forwardLag, `(?m)^orders 0: not copied from offset 0 `)
	m.startMirror(kafka, raftwood, m.block("forward.properties"))
	m.createTopic(kafka, "refunds", 4, "segment.ms=3600000")
	programs.addTopic("refunds", 4)
	m.syncSetting(kafka, raftwood, "6000000000")
	m.cluster.Kill(1)
	m.awaitCopies(raftwood)
	m.cluster.Restart(1)
	m.cutOver(kafka, raftwood, forwardLag)
	m.wantSettings(raftwood, "orders", "max.message.bytes=4194304", "segment.bytes=1073741824")
	m.wantSettings(raftwood, "prices", "cleanup.policy=compact", "retention.ms=2592000000")
	m.wantSettings(raftwood, "refunds", "segment.ms=3600000")

	const backLag = "Has the mirror to Kafka caught up?"
	m.mustRun("Mark the cut-over.")
	m.mustRun(backLag)
	programs.start(raftwood.addrs)
	m.createTopic(raftwood, "returns", 2, "cleanup.policy=compact", "write.caching=true")
	programs.addTopic("returns", 2)
	programs.writeLarge("orders")
	m.buildBacklog()

	m.wantLag(backLag, `(?m)^returns 1: not copied from offset 0 `)
	m.startMirror(raftwood, kafka, m.block("back.properties")+oneReplica)
	m.syncSetting(raftwood, kafka, "7000000000")
	m.cutOver(raftwood, kafka, backLag)
	m.wantSettings(kafka, "returns", "cleanup.policy=compact", "segment.bytes=268435456")

	programs.start(kafka.addrs)
	programs.round()
	m.drain()
	m.wantRecords(kafka)

	// The check notices a producer that was left behind.
	must(t, brokertest.Client(t, raftwood.addrs).ProduceSync(t.Context(), &kgo.Record{Topic: "prices", Key: []byte("late")}).FirstErr())
	m.wantLag(backLag, `^prices 0: not copied from offset \d+ to \d+\n$`)
}

// A site is one of the two clusters.
type site struct {
	name  string
	addrs []string
	admin *kadm.Client
}

type migration struct {
	t               *testing.T
	page, dir       string
	began           time.Time
	cluster         *proctest.Cluster
	kafka, raftwood site
	broker, mirror  *daemon
	programs        *programs
	// slowBefore has the offsets of slowGroup on the mirror's target, from before the mirror.
	slowBefore kadm.Offsets
}

func startMigration(t *testing.T) *migration {
	page, err := os.ReadFile(migrationPage)
	must(t, err)
	m := &migration{t: t, page: string(page), dir: t.TempDir(), began: time.Now()}
	m.programs = &programs{t: t, partitions: map[string]int32{}, written: history{}, consumed: history{}}
	addr, broker := launchKafka(t, "log.retention.hours=720")
	m.broker, m.cluster = broker, proctest.Start(t, 3)
	newSite := func(name string, addrs ...string) site {
		return site{name, addrs, kadm.NewClient(brokertest.Client(t, addrs))}
	}
	m.kafka, m.raftwood = newSite("Kafka", addr), newSite("Raftwood", m.cluster.Addrs()...)
	m.until("Kafka to serve", func() bool {
		metadata, err := m.kafka.admin.BrokerMetadata(t.Context())
		return err == nil && len(metadata.Brokers) == 1
	})
	return m
}

// block returns the page's code block that begins with a comment.
func (m *migration) block(comment string) string {
	m.t.Helper()
	found := regexp.MustCompile("(?s)```\\w+\n *(# " + regexp.QuoteMeta(comment) + "\n.*?)```").FindStringSubmatch(m.page)
	if found == nil {
		m.t.Fatalf("%s has no block that begins with %q", migrationPage, comment)
	}
	return found[1]
}

// shell runs one of the page's blocks, and returns its output and exit status.
func (m *migration) shell(comment string) (string, int) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), waitTimeout)
	defer cancel()
	scripts, err := filepath.Abs("../../deploy")
	must(m.t, err)
	cmd := exec.CommandContext(ctx, "sh", "-ec", m.block(comment))
	cmd.Dir, cmd.WaitDelay = m.dir, time.Second
	cmd.Env = append(os.Environ(), "KAFKA="+m.kafka.addrs[0], "RAFTWOOD="+m.raftwood.addrs[0],
		fmt.Sprintf("PATH=%s:%s:%s", scripts, filepath.Dir(m.cluster.Binary()), os.Getenv("PATH")))
	output, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(m.t, err)
	}
	return string(output), cmd.ProcessState.ExitCode()
}

func (m *migration) mustRun(comment string) {
	m.t.Helper()
	if output, status := m.shell(comment); status != 0 {
		m.t.Fatalf("%q ended with status %d:\n%s", comment, status, output)
	}
}

func (m *migration) wantLag(comment, pattern string) {
	m.t.Helper()
	if output, status := m.shell(comment); status != 1 || !regexp.MustCompile(pattern).MatchString(output) {
		m.t.Fatalf("%q ended with status %d, want 1 and %s:\n%s", comment, status, pattern, output)
	}
}

// until polls at a pace that leaves the JVMs some CPU.
func (m *migration) until(what string, done func() bool) {
	m.t.Helper()
	pace := time.Tick(100 * time.Millisecond)
	for deadline := time.Now().Add(waitTimeout / 2); !done(); <-pace {
		m.broker.mustRun()
		if m.mirror != nil {
			m.mirror.mustRun()
		}
		if time.Now().After(deadline) {
			m.t.Fatalf("gave up waiting for %s", what)
		}
	}
	m.t.Logf("%3.0f s: %s", time.Since(m.began).Seconds(), what)
}

func (m *migration) underTraffic(what string, done func() bool) {
	m.t.Helper()
	m.until(what, func() bool { m.programs.round(); return done() })
}

func (m *migration) buildBacklog() {
	m.t.Helper()
	enough := m.programs.rounds + 10
	m.underTraffic("a backlog", func() bool { return m.programs.rounds >= enough })
}

func (m *migration) createTopic(at site, name string, partitions int32, settings ...string) {
	m.t.Helper()
	configs := map[string]string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = value
	}
	brokertest.CreateTopic(m.t, at.addrs, name, partitions, configs)
	m.programs.partitions[name] = partitions
}

func (m *migration) alter(at site, topic, key, value string) {
	m.t.Helper()
	altered, err := at.admin.AlterTopicConfigs(m.t.Context(), []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
	must(m.t, err)
	must(m.t, altered[0].Err)
}

// settings returns a topic's settings as "KEY=VALUE", or none if it cannot be described.
func (m *migration) settings(at site, topic string) (all []string) {
	described, _ := at.admin.DescribeTopicConfigs(m.t.Context(), topic)
	for _, resource := range described {
		for _, c := range resource.Configs {
			all = append(all, c.Key+"="+c.MaybeValue())
		}
	}
	return all
}

func (m *migration) wantSettings(at site, topic string, want ...string) {
	m.t.Helper()
	all := m.settings(at, topic)
	for _, setting := range want {
		if !slices.Contains(all, setting) {
			m.t.Errorf("%s on %s lacks %s: %v", topic, at.name, setting, all)
		}
	}
}

// syncSetting changes a setting of a topic that is on both sites. MirrorMaker sends all of
// a topic's settings at once, so the change arrives only if the target accepts every one.
func (m *migration) syncSetting(from, to site, bytes string) {
	m.t.Helper()
	m.alter(from, "orders", "retention.bytes", bytes)
	m.underTraffic("a changed setting on "+to.name, func() bool { return slices.Contains(m.settings(to, "orders"), "retention.bytes="+bytes) })
}

// startMirror returns once new records arrive.
func (m *migration) startMirror(from, to site, properties string) {
	m.t.Helper()
	addresses := strings.NewReplacer("kafka-1:9092", m.kafka.addrs[0], "raftwood-1:9092", strings.Join(m.raftwood.addrs, ","))
	m.slowBefore = m.offsets(to, slowGroup)
	m.moveSlowGroup(from)
	m.mirror = startDaemon(m.t, "mirror/org.apache.kafka.connect.mirror.MirrorMaker", addresses.Replace(m.block("common.properties"))+properties+quickMirror)
	m.awaitCopies(to)
}

// moveSlowGroup puts slowGroup where liveGroup is.
func (m *migration) moveSlowGroup(at site) {
	m.t.Helper()
	must(m.t, at.admin.CommitAllOffsets(m.t.Context(), slowGroup, m.offsets(at, liveGroup)))
}

// awaitCopies waits for each partition of orders to get records that are not written yet.
func (m *migration) awaitCopies(to site) {
	m.t.Helper()
	before := maps.Clone(m.programs.written)
	m.underTraffic("new records on "+to.name, func() bool {
		ends, _ := to.admin.ListEndOffsets(m.t.Context(), "orders") // asked again on failure
		for partition := range m.programs.partitions["orders"] {
			if ends["orders"][partition].Offset <= int64(len(before[topicPartition{"orders", partition}])) {
				return false
			}
		}
		return true
	})
}

func (m *migration) offsets(at site, group string) kadm.Offsets {
	m.t.Helper()
	fetched, err := at.admin.FetchOffsets(m.t.Context(), group)
	if !errors.Is(err, kerr.GroupIDNotFound) {
		must(m.t, err)
	}
	must(m.t, fetched.Error())
	return fetched.Offsets()
}

// drain stops the programs once the group has read all that was written. It must have been given each record once.
func (m *migration) drain() {
	m.t.Helper()
	p := m.programs
	m.until("the group to finish", func() bool {
		p.consume()
		for at, records := range p.written {
			if len(p.consumed[at]) < len(records) {
				return false
			}
		}
		return true
	})
	p.stop()
	p.consumed.mustEqual(m.t, "the group "+liveGroup, p.written)
}

// cutOver takes the page's steps up to the stop of the mirror, and checks what has arrived.
func (m *migration) cutOver(from, to site, lag string) {
	m.t.Helper()
	m.underTraffic("the slow group's offsets on "+to.name, func() bool {
		// MirrorMaker cannot translate an offset from before the first that it has noted, so the group keeps up for now.
		m.moveSlowGroup(from)
		target, moved := m.offsets(to, slowGroup), true
		m.offsets(from, slowGroup).Each(func(o kadm.Offset) {
			written := o.Partition < m.programs.partitions[o.Topic]
			moved = moved && (!written || target[o.Topic][o.Partition].At > m.slowBefore[o.Topic][o.Partition].At)
		})
		return moved
	})
	m.buildBacklog()
	m.programs.begin()
	m.wantLag(lag, `(?m)^payments 1: a transaction is open`)
	m.programs.end(kgo.TryAbort)
	m.drain()

	m.until("the mirror to catch up", func() bool {
		output, status := m.shell(lag)
		if status > 1 {
			m.t.Fatalf("%q ended with status %d:\n%s", lag, status, output)
		}
		return status == 0
	})
	m.wantRecords(to)
	m.until("the group to have no lag on "+to.name, func() bool {
		ends, err := to.admin.ListEndOffsets(m.t.Context(), slices.Collect(maps.Keys(m.programs.partitions))...)
		must(m.t, err)
		committed, lagging := m.offsets(to, liveGroup), false
		ends.Each(func(end kadm.ListedOffset) { lagging = lagging || committed[end.Topic][end.Partition].At != end.Offset })
		return !lagging
	})
	m.mirror.stop()
	m.mirror = nil

	unread := readCommitted(m.t, from.addrs, m.offsets(from, slowGroup))
	again := readCommitted(m.t, to.addrs, m.offsets(to, slowGroup))
	for at, records := range unread {
		if len(again[at]) < len(records) {
			m.t.Errorf("%s would skip %d records of %v on %s", slowGroup, len(records)-len(again[at]), at, to.name)
		}
	}
	m.t.Logf("%d records are on %s; the slow group had %d left, and now has %d", m.programs.written.size(), to.name, unread.size(), again.size())
}

// wantRecords checks that a site has the programs' topics and their committed records, and nothing else but the mirror's state.
func (m *migration) wantRecords(at site) {
	m.t.Helper()
	topics, err := at.admin.ListTopics(m.t.Context())
	must(m.t, err)
	other := map[string]string{"Kafka": "raftwood", "Raftwood": "kafka"}[at.name]
	maps.DeleteFunc(topics, func(name string, _ kadm.TopicDetail) bool {
		return strings.HasSuffix(name, "."+other+".internal") || name == other+".checkpoints.internal" || strings.HasSuffix(name, "heartbeats")
	})
	var starts kadm.Offsets
	topics.EachPartition(func(p kadm.PartitionDetail) {
		if len(m.programs.written[topicPartition{p.Topic, p.Partition}]) == 0 {
			m.t.Fatalf("%s has partition %d of %s, which nobody wrote to", at.name, p.Partition, p.Topic)
		}
		starts.AddOffset(p.Topic, p.Partition, 0, -1)
	})
	readCommitted(m.t, at.addrs, starts).mustEqual(m.t, at.name, m.programs.written)
}
