package release

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const century = "3155760000000" // ms

// recordTime is the timestamp of every record that the writer makes.
var recordTime = time.Date(2020, 1, 2, 3, 4, 5, 6e6, time.UTC)

type topic struct {
	ID       string
	Settings map[string]string
	Replicas int
	// BrokerTimes says that the records' times are the broker's, and are not stated.
	BrokerTimes bool `json:",omitempty"`
	Partitions  []partition
}

type partition struct {
	Start   int64
	Records []record
}

type record struct {
	Offset      int64
	Text        string
	Uncommitted bool `json:",omitempty"`
}

func (tp *topic) text(r *kgo.Record) string {
	field := func(b []byte) string {
		if b == nil {
			return "null"
		}
		return fmt.Sprintf("%+q", b)
	}
	text := field(r.Key) + " " + field(r.Value)
	for _, h := range r.Headers {
		if h.Key != delaymsg.DueAt && h.Key != queuemsg.DeadTopicID {
			text += " " + h.Key + "=" + field(h.Value)
		}
	}
	if !tp.BrokerTimes {
		text += fmt.Sprint(" at ", r.Timestamp.UnixMilli())
	}
	return text
}

// note states a record that has been written.
func (want *contents) note(r *kgo.Record, uncommitted bool) {
	tp := want.Topics[r.Topic]
	p := &tp.Partitions[r.Partition]
	p.Records = append(p.Records, record{r.Offset, tp.text(r), uncommitted})
}

func newRecord(topic string, partition int32, key, value string) *kgo.Record {
	return &kgo.Record{Topic: topic, Partition: partition, Key: []byte(key), Value: []byte(value), Timestamp: recordTime}
}

func (c *cluster) produce(cl *kgo.Client, records ...*kgo.Record) {
	c.t.Helper()
	must(c.t, cl.ProduceSync(c.ctx, records...).FirstErr())
}

// createTopic makes a topic that keeps its records for ever.
func (c *cluster) createTopic(want *contents, name string, partitions, replicas int, settings ...string) *topic {
	tp := &topic{Settings: map[string]string{"retention.ms": "-1"}, Replicas: replicas, Partitions: make([]partition, partitions)}
	for pair := range slices.Chunk(settings, 2) {
		tp.Settings[pair[0]] = pair[1]
	}
	configs := map[string]*string{}
	for key, value := range tp.Settings {
		configs[key] = &value
	}
	created, err := c.admin.CreateTopic(c.ctx, int32(partitions), int16(replicas), configs, name)
	must(c.t, err)
	tp.ID, want.Topics[name] = created.ID.String(), tp
	return tp
}

func (c *cluster) createTopics(want *contents) {
	c.createTopic(want, "codecs", 2, 3, "min.insync.replicas", "2")
	c.createTopic(want, "trimmed", 1, 3, "segment.bytes", "1024")
	c.createTopic(want, "compacted", 1, 3, "cleanup.policy", "compact", "delete.retention.ms", century,
		"min.cleanable.dirty.ratio", "0", "max.compaction.lag.ms", "1", "segment.bytes", "1024")
	c.createTopic(want, "stamped", 1, 1, "message.timestamp.type", "LogAppendTime", "write.caching", "true").BrokerTimes = true
	c.createTopic(want, retryTopic, 1, 3)
	c.createTopic(want, ledgerTopic, 2, 3)
	c.createTopic(want, soonTopic, 1, 3).BrokerTimes = true
	c.createTopic(want, laterTopic, 1, 3).BrokerTimes = true
	c.createTopic(want, jobsTopic, 1, 3)
	c.createTopic(want, lettersTopic, 1, 3).BrokerTimes = true
}

func (c *cluster) writeRecords(want *contents, round int) {
	c.alterTopics(want, round)
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for i, codec := range codecs {
		p := int32(i % len(want.Topics["codecs"].Partitions))
		// A client sends a batch as it is unless compression shrinks it.
		long, odd := newRecord("codecs", p, fmt.Sprint("codec ", i), strings.Repeat("log ", 40)), newRecord("codecs", p, "", "\x00\xff é")
		odd.Key, odd.Headers = nil, []kgo.RecordHeader{{Key: "round", Value: fmt.Append(nil, round)}, {Key: "null"}}
		c.produce(c.client(kgo.ProducerBatchCompression(codec)), long, odd)
		want.note(long, false)
		want.note(odd, false)
	}
	stamped := newRecord("stamped", 0, "round", fmt.Sprint(round))
	c.produce(c.raw, stamped)
	want.note(stamped, false)
	c.writeTrimmed(want)
	c.writeCompacted(want, round)
	c.writeRetry(want, round)
}

// alterTopics grows one topic, changes a setting of it, and deletes another.
func (c *cluster) alterTopics(want *contents, round int) {
	tp := want.Topics["codecs"]
	grown, err := c.admin.CreatePartitions(c.ctx, 1, "codecs")
	must(c.t, cmp.Or(err, grown.Error()))
	tp.Partitions = append(tp.Partitions, partition{})

	name, value := []string{"max.message.bytes", "segment.ms"}[round%2], fmt.Sprint(2_000_000+round)
	altered, err := c.admin.AlterTopicConfigs(c.ctx, []kadm.AlterConfig{{Name: name, Value: &value}}, "codecs")
	must(c.t, err)
	must(c.t, altered[0].Err)
	tp.Settings[name] = value

	c.createTopic(want, "deleted", 1, 3)
	_, err = c.admin.DeleteTopic(c.ctx, "deleted")
	must(c.t, err)
	delete(want.Topics, "deleted")
}

// writeTrimmed leaves the start inside a batch, beyond a deleted segment.
func (c *cluster) writeTrimmed(want *contents) {
	var last *kgo.Record
	for range 8 {
		last = newRecord("trimmed", 0, "kept", "the last")
		c.produce(c.raw, newRecord("trimmed", 0, "gone", strings.Repeat("x", 100)), last)
	}
	var offsets kadm.Offsets
	offsets.AddOffset("trimmed", 0, last.Offset, -1)
	trimmed, err := c.admin.DeleteRecords(c.ctx, offsets)
	must(c.t, cmp.Or(err, trimmed.Error()))
	want.Topics["trimmed"].Partitions[0] = partition{Start: last.Offset}
	want.note(last, false)
}

func (c *cluster) writeCompacted(want *contents, round int) {
	tp := want.Topics["compacted"]
	p := &tp.Partitions[0]
	put := func(key string, value []byte) {
		r := newRecord("compacted", 0, key, "")
		r.Value = value
		c.produce(c.raw, r)
		p.Records = slices.DeleteFunc(p.Records, func(old record) bool { return strings.HasPrefix(old.Text, fmt.Sprintf("%q ", key)) })
		want.note(r, false)
	}
	put(fmt.Sprint("kept ", round), []byte("only value"))
	put(fmt.Sprint("deleted ", round), []byte("old value"))
	for i := range 6 {
		put("counter", fmt.Append(nil, round, i))
	}
	put(fmt.Sprint("deleted ", round), nil)
	wait.For(c.t, "compaction", func() bool {
		last := map[string]map[int32]int64{"compacted": {0: p.Records[len(p.Records)-1].Offset}}
		return len(c.read(last, kgo.ReadUncommitted())) == len(p.Records)
	})
}

// read returns the records of some partitions, each up to a last offset that it is known to have.
func (c *cluster) read(last map[string]map[int32]int64, isolation kgo.IsolationLevel) (records []*kgo.Record) {
	starts, left := map[string]map[int32]kgo.Offset{}, 0
	for name, partitions := range last {
		starts[name] = map[int32]kgo.Offset{}
		for p := range partitions {
			starts[name][p] = kgo.NewOffset().AtStart()
			left++
		}
	}
	cl := c.client(kgo.ConsumePartitions(starts), kgo.FetchIsolationLevel(isolation))
	defer cl.Close()
	for left > 0 {
		fetches := cl.PollFetches(c.ctx)
		must(c.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if records = append(records, r); r.Offset == last[r.Topic][r.Partition] {
				left--
			}
		}
	}
	return records
}

// checkTopics appends to every partition, and reads all that comes before.
func (c *cluster) checkTopics(want *contents) {
	topics := c.metadata().Topics
	maps.DeleteFunc(topics, func(_ string, d kadm.TopicDetail) bool { return d.IsInternal })
	same(c.t, "the topics", topics.Names(), slices.Sorted(maps.Keys(want.Topics)))
	starts, err := c.admin.ListStartOffsets(c.ctx, topics.Names()...)
	must(c.t, cmp.Or(err, starts.Error()))
	var added []*kgo.Record
	for name, tp := range want.Topics {
		got := &topic{ID: topics[name].ID.String(), Settings: c.settings(name), Replicas: topics[name].Partitions.NumReplicas()}
		same(c.t, "topic "+name, got, &topic{ID: tp.ID, Settings: tp.Settings, Replicas: tp.Replicas})
		same(c.t, "the partitions of "+name, len(topics[name].Partitions), len(tp.Partitions))
		for i, p := range tp.Partitions {
			same(c.t, fmt.Sprintf("the start of %s-%d", name, i), starts[name][int32(i)].Offset, p.Start)
			added = append(added, newRecord(name, int32(i), "added", "after opening"))
		}
	}
	c.produce(c.raw, added...)
	last := map[string]map[int32]int64{}
	for _, r := range added {
		if last[r.Topic] == nil {
			last[r.Topic] = map[int32]int64{}
		}
		last[r.Topic][r.Partition] = r.Offset
	}
	c.checkRecords(want, last, true)
	c.checkRecords(want, last, false)
}

func (c *cluster) checkRecords(want *contents, last map[string]map[int32]int64, uncommitted bool) {
	isolation := kgo.ReadCommitted()
	if uncommitted {
		isolation = kgo.ReadUncommitted()
	}
	got, stated := map[string][]record{}, map[string][]record{}
	for _, r := range c.read(last, isolation) {
		if where := fmt.Sprint(r.Topic, "-", r.Partition); r.Offset != last[r.Topic][r.Partition] {
			got[where] = append(got[where], record{Offset: r.Offset, Text: want.Topics[r.Topic].text(r)})
		}
	}
	for name, tp := range want.Topics {
		for i, p := range tp.Partitions {
			where := fmt.Sprint(name, "-", i)
			for _, r := range p.Records {
				if uncommitted || !r.Uncommitted {
					stated[where] = append(stated[where], record{Offset: r.Offset, Text: r.Text})
				}
			}
			same(c.t, fmt.Sprintf("the records of %s (uncommitted too: %v)", where, uncommitted), got[where], stated[where])
		}
	}
}

// settings returns those that are not defaults.
func (c *cluster) settings(topic string) map[string]string {
	all, err := admin.Wrap(c.raw).TopicSettings(c.ctx, topic)
	must(c.t, err)
	set := map[string]string{}
	for _, s := range all {
		if !s.Default {
			set[s.Name] = s.Value
		}
	}
	return set
}
