package records

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/backup/state"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// rig is a topic with one partition, and a repository for its chunks.
type rig struct {
	*testing.T
	cluster *broker.Cluster
	cl      *kgo.Client
	repo    *chunks.Repository
	id      ID
	written int
}

func newRig(t *testing.T, cluster *broker.Cluster, topic string, settings map[string]string) *rig {
	brokertest.CreateTopic(t, cluster.Addrs(), topic, 1, settings)
	cl, err := client.Connect(t.Context(), client.Config{Brokers: cluster.Addrs()}, client.OwnRequests(),
		kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(32<<20), kgo.ProducerBatchCompression(kgo.NoCompression()))
	r := &rig{T: t, cluster: cluster, cl: cl}
	r.must(err)
	t.Cleanup(cl.Close)
	r.repo, err = chunks.Open(t.Context(), objects.Folder(t.TempDir()), "x/")
	r.must(err)
	r.id = r.lookUp(topic)
	return r
}

func (r *rig) must(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) lookUp(topic string) ID {
	topics, err := client.DescribeTopics(r.Context(), r.cl, true, topic)
	r.must(err)
	return ID{Topic: topic, TopicID: topics[topic].ID}
}

// session has chunks of about three of produce's batches.
func (r *rig) session() *Session {
	s := NewSession(r.cl)
	s.chunkBytes = 3000
	r.Cleanup(s.Close)
	return s
}

func (r *rig) produce(batches, valueBytes int) {
	for range batches {
		value := append(fmt.Append(nil, r.written), bytes.Repeat([]byte{' '}, valueBytes)...)
		r.must(r.cl.ProduceSync(r.Context(), &kgo.Record{Topic: r.id.Topic, Value: value}).FirstErr())
		r.written++
	}
}

// backUp goes through all the steps, and also returns the bytes that it read.
func (r *rig) backUp(w chunks.Writer, previous *Partition) (p Partition, read int64) {
	r.Helper()
	s, count := r.session(), func(bytes, _ int64) { read += bytes }
	_, err := s.Copy(r.Context(), w, r.id, previous, nil, count)
	r.must(errors.Join(err, s.Pin(r.Context(), []ID{r.id})))
	cuts, err := s.Cut(r.Context(), []ID{r.id})
	r.must(err)
	p, err = s.Copy(r.Context(), w, r.id, previous, new(cuts[r.id]), count)
	r.must(errors.Join(err, p.Check()))
	return p, read
}

// begin makes a topic that is being restored from the rig's.
func (r *rig) begin(name string) *state.Restore {
	r.Helper()
	snapshot, err := state.Cut(r.Context(), r.cl, state.CutOptions{}, func(context.Context, []state.Topic) error { return nil })
	r.must(err)
	restore, err := state.Begin(r.Context(), r.cl, snapshot, state.Options{Backup: "b", Topics: map[string]string{r.id.Topic: name}})
	r.must(err)
	return restore
}

func (r *rig) open(restore *state.Restore, p Partition) {
	r.must(restore.Finish(r.Context(), func(string, int32) int64 { return p.End }))
}

// consume returns a topic's first n records as "offset=value".
func (r *rig) consume(topic string, n int) (got []string) {
	r.Helper()
	cl := brokertest.Client(r, r.cluster.Addrs(), kgo.ConsumeTopics(topic))
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	for len(got) < n {
		cl.PollFetches(ctx).EachRecord(func(record *kgo.Record) {
			got = append(got, fmt.Sprintf("%d=%s", record.Offset, bytes.TrimSpace(record.Value)))
		})
		r.must(ctx.Err())
	}
	return got[:n]
}

// expectRestored loads p under a new name, and compares it with all that was produced from its start on.
func (r *rig) expectRestored(p Partition, load func(ID)) {
	r.Helper()
	name := r.id.Topic + "-restored"
	restore := r.begin(name)
	load(ID{Topic: name, TopicID: restore.Topics[0].ID})
	r.open(restore, p)
	var want []string
	for offset := int(p.Start); offset < r.written; offset++ {
		want = append(want, fmt.Sprintf("%d=%d", offset, offset))
	}
	if got := r.consume(name, len(want)); !slices.Equal(got, want) {
		r.Fatalf("restored %v, want %v", got, want)
	}
}

func (r *rig) loadAll(p Partition) func(ID) {
	return func(id ID) {
		_, err := r.session().Load(r.Context(), r.repo, id, p, nil)
		r.must(err)
	}
}

// bounceLeader stops the leader of a partition, and starts it again.
func (r *rig) bounceLeader(id ID) {
	leader, err := r.session().leader(r.Context(), id)
	if err == nil {
		err = errors.Join(r.cluster.StopNode(leader), r.cluster.StartNode(r.Context(), leader))
	}
	if err != nil {
		r.Error(err)
	}
}

// lacking is a repository from which a chunk has been pruned.
type lacking struct {
	chunks.Writer
	gone chunks.Ref
}

func (l *lacking) Has(ref chunks.Ref) bool { return ref != l.gone && l.Writer.Has(ref) }

func (l *lacking) Put(ctx context.Context, data []byte) (chunks.Ref, error) {
	if chunks.RefOf(data) == l.gone {
		l.gone = chunks.Ref{}
	}
	return l.Writer.Put(ctx, data)
}

func TestRecords(t *testing.T) {
	cluster := brokertest.Start(t)
	t.Run("a later backup reads only what it cannot reuse", func(t *testing.T) { reusesChunks(newRig(t, cluster, "reused", nil)) })
	t.Run("small chunks are merged", func(t *testing.T) { mergesSmallChunks(newRig(t, cluster, "merged", nil)) })
	t.Run("a deleted topic is not taken for its namesake", func(t *testing.T) { tellsNamesakesApart(newRig(t, cluster, "deleted", nil)) })
	t.Run("delays and schedules go on", func(t *testing.T) { restoresDelays(newRig(t, cluster, "delayed", nil)) })
	t.Run("leaders change, and batches are large", func(t *testing.T) {
		followsLeaders(newRig(t, cluster, "moved", map[string]string{"max.message.bytes": "33554432"}))
	})
}

func reusesChunks(r *rig) {
	r.produce(10, 1000)
	first, read := r.backUp(r.repo, nil)
	if len(first.Chunks) != 4 || read != first.Bytes() {
		r.Fatalf("read %d bytes for %+v", read, first)
	}
	r.produce(2, 1000)
	_, err := kadm.NewClient(r.cl).DeleteRecords(r.Context(), kadm.OffsetsList{{Topic: r.id.Topic, At: 4}}.Offsets())
	r.must(err)
	second, read := r.backUp(r.repo, &first)
	if second.Start != 4 || len(second.Chunks) != 4 || !slices.Equal(second.Chunks[:3], first.Chunks[1:]) || read != second.Chunks[3].Bytes {
		r.Fatalf("read %d bytes for %+v, after %+v", read, second, first)
	}

	if p, read := r.backUp(&lacking{r.repo, second.Chunks[2].Ref}, &second); read != second.Chunks[2].Bytes+second.Chunks[3].Bytes || p.End != 12 {
		r.Errorf("without a chunk, read %d bytes for %+v", read, p)
	}
	forked := second
	forked.Chunks = slices.Clone(second.Chunks)
	forked.Chunks[3].Last.Sum++
	if p, read := r.backUp(r.repo, &forked); read != p.Bytes() || p.End != 12 {
		r.Errorf("after another history, read %d bytes for %+v", read, p)
	}

	if _, err := r.session().Load(r.Context(), r.repo, r.id, second, nil); !errors.Is(err, kerr.PolicyViolation) {
		r.Errorf("a load into a topic in use: %v", err)
	}
	holed := second
	holed.Chunks = slices.Delete(slices.Clone(second.Chunks), 1, 2)
	if err := holed.Check(); !errors.Is(err, chunks.ErrDamaged) {
		r.Errorf("a hole between chunks: %v", err)
	}
	r.expectRestored(second, r.loadAll(second))
}

func mergesSmallChunks(r *rig) {
	s := NewSession(r.cl)
	defer s.Close()
	var counts []int
	for range maxSmallChunks + 1 {
		r.produce(1, 0)
		p, err := s.Copy(r.Context(), r.repo, r.id, nil, nil, nil)
		r.must(err)
		counts = append(counts, len(p.Chunks))
	}
	if slices.Max(counts) != maxSmallChunks || counts[maxSmallChunks] != 1 {
		r.Errorf("the backups have %v chunks", counts)
	}
}

func tellsNamesakesApart(r *rig) {
	r.produce(1, 0)
	s := r.session()
	cuts, err := s.Cut(r.Context(), []ID{r.id})
	r.must(err)
	_, err = kadm.NewClient(r.cl).DeleteTopic(r.Context(), r.id.Topic)
	r.must(err)
	brokertest.CreateTopic(r, r.cluster.Addrs(), r.id.Topic, 1, nil)
	var checks sync.WaitGroup // each waits to be sure that the topic is gone
	checks.Go(func() {
		if _, err := s.Copy(r.Context(), r.repo, r.id, nil, new(cuts[r.id]), nil); !errors.Is(err, ErrCutLost) {
			r.Errorf("a copy up to the cut: %v", err)
		}
	})
	checks.Go(func() {
		if _, err := r.session().Copy(r.Context(), r.repo, r.id, nil, nil, nil); !errors.Is(err, ErrTopicDeleted) {
			r.Errorf("a bulk copy: %v", err)
		}
	})
	checks.Wait()
}

func restoresDelays(r *rig) {
	staging := r.lookUp(delaymsg.Staging(r.id.Topic))
	stage := func(value string, headers ...string) {
		record := &kgo.Record{Topic: staging.Topic, Value: []byte(value)}
		for _, header := range headers {
			name, value, _ := strings.Cut(header, "=")
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
		r.must(r.cl.ProduceSync(r.Context(), record).FirstErr())
	}
	list := func(topic string, schedules bool) []delaymsg.Pending {
		resp, err := client.AskDelays(r.Context(), r.cl, delaymsg.Request{Topic: topic, List: &delaymsg.ListQuery{Limit: 10, Schedules: schedules}})
		r.must(err)
		return slices.DeleteFunc(resp.Pending, func(p delaymsg.Pending) bool { return p.ID == "" })
	}
	stage("released", "x-delay=0")
	stage("replaced", "x-delay=3600000", "x-delay-id=a")
	stage("far", "x-delay=7200000", "x-delay-id=a")
	stage("tick", "x-schedule=s", "x-schedule-every=3600000")
	r.consume(r.id.Topic, 1)
	stage("tock", "x-schedule=s", "x-schedule-every=3600000")
	stage("soon", "x-delay=300")

	s, ids := r.session(), []ID{r.id, staging}
	cuts, err := s.Cut(r.Context(), ids)
	r.must(err)
	restore := r.begin("later")
	var p Partition
	for i, into := range []ID{{"later", restore.Topics[0].ID, 0}, {delaymsg.Staging("later"), restore.Topics[0].StagingID, 0}} {
		p, err = s.Copy(r.Context(), r.repo, ids[i], nil, new(cuts[ids[i]]), nil)
		r.must(err)
		r.loadAll(p)(into)
	}
	r.open(restore, p)
	for _, schedules := range []bool{false, true} {
		was, is := list(staging.Topic, schedules), list(delaymsg.Staging("later"), schedules)
		if len(was) != 1 || fmt.Sprint(was) != fmt.Sprint(is) {
			r.Errorf("%+v became %+v", was, is)
		}
	}
	r.consume("later", 2)
	staging.Topic = delaymsg.Staging("later")
	stage("new", "x-delay=0", "x-delay-id=a")
	if got := strings.Join(r.consume("later", 3), " "); got != "0=released 1=soon 2=new" {
		r.Errorf("the restored topic has %s", got)
	}
}

func followsLeaders(r *rig) {
	r.produce(4, 1000)
	r.produce(1, 20<<20)
	r.produce(7, 1000)
	s := r.session()
	cuts, err := s.Cut(r.Context(), []ID{r.id})
	r.must(err)
	var once sync.Once
	p, err := s.Copy(r.Context(), r.repo, r.id, nil, new(cuts[r.id]), func(_, _ int64) { once.Do(func() { r.bounceLeader(r.id) }) })
	r.must(err)

	r.expectRestored(p, func(id ID) {
		interrupted, interrupt := context.WithCancel(r.Context())
		defer interrupt()
		if _, err := s.Load(interrupted, r.repo, id, p, func(int64) { interrupt() }); !errors.Is(err, context.Canceled) {
			r.Fatalf("an interrupted load: %v", err)
		}
		var once sync.Once
		var loaded int64
		end, err := s.Load(r.Context(), r.repo, id, p, func(bytes int64) { loaded += bytes; once.Do(func() { r.bounceLeader(id) }) })
		if err != nil || end != p.End || loaded != p.Bytes() {
			r.Fatalf("loaded %d of %d bytes, up to offset %d: %v", loaded, p.Bytes(), end, err)
		}
	})
}
