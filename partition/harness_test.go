package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

var anonymous = batch.Producer{ID: -1, Epoch: -1, Sequence: -1}

// keepAll are settings under which nothing expires.
func keepAll() topic.Settings { return topic.Settings{Delete: true, Retention: -1, RetentionBytes: -1} }

// eager are settings under which any new record makes a compaction due.
func eager() topic.Settings {
	return topic.Settings{Compact: true, SegmentBytes: 1024, MaxCompactionLag: time.Nanosecond, DeleteRetention: time.Hour, MinCleanableRatio: 0.5}
}

// replicaSet is one partition on every host of a cluster.
type replicaSet struct {
	t        testing.TB
	hosts    *hosttest.Cluster
	group    replication.GroupID
	settings topic.Settings
	open     map[int32]*Partition
	remotes  map[int32]*remote.Log // for the hosts that have an object store
}

func start(t *testing.T, hosts int, settings topic.Settings) *replicaSet {
	t.Parallel()
	return openOn(t, hosttest.Start(t, hosts), 1, settings)
}

func openOn(t testing.TB, hosts *hosttest.Cluster, group replication.GroupID, settings topic.Settings) *replicaSet {
	s := &replicaSet{t: t, hosts: hosts, group: group, settings: settings, open: map[int32]*Partition{}}
	for _, id := range hosts.IDs() {
		s.join(id, true)
	}
	return s
}

func (s *replicaSet) join(id int32, found bool) {
	s.t.Helper()
	p, err := Open(Config{Host: s.hosts.Host(id), Group: s.group, Name: "orders-0", Replicas: s.hosts.IDs(), Bootstrap: found, Settings: s.settings, Remote: s.remotes[id]})
	must(s.t, err)
	s.open[id] = p
}

func (s *replicaSet) stop(id int32) {
	s.hosts.Stop(id)
	delete(s.open, id)
}

func (s *replicaSet) restart(id int32) {
	s.hosts.Restart(id)
	s.join(id, true)
}

func (s *replicaSet) configure(change func(*topic.Settings)) {
	change(&s.settings)
	for _, p := range s.open {
		p.Configure(s.settings)
	}
}

// leaderID waits until a replica serves, other than those given.
func (s *replicaSet) leaderID(not ...int32) (leader int32) {
	s.t.Helper()
	wait.For(s.t, "a leader", func() bool {
		for id, p := range s.open {
			if _, err := p.Offsets(-1); err == nil && !slices.Contains(not, id) {
				leader = id
				return true
			}
		}
		return false
	})
	return leader
}

func (s *replicaSet) leader() *Partition { return s.open[s.leaderID()] }

func (s *replicaSet) followerID() int32 { return s.leaderID()%int32(len(s.hosts.IDs())) + 1 }

func (s *replicaSet) awaitInSync(n int) {
	s.t.Helper()
	wait.For(s.t, fmt.Sprint(n, " replicas in sync"), func() bool { return len(s.leader().leader.Load().session.InSync()) == n })
}

// produce writes with AckAll, and follows the leader if it moves.
func (s *replicaSet) produce(b batch.Batch) (written Written) {
	s.t.Helper()
	var err error
	wait.For(s.t, "a write", func() bool {
		written, err = write(s.t.Context(), s.leader(), b, AckAll)
		idempotent := b.Producer().ID >= 0
		return !errors.Is(err, kerr.NotLeaderForPartition) && (!idempotent || !errors.Is(err, kerr.RequestTimedOut))
	})
	must(s.t, err)
	return written
}

// cleanUntil runs every replica's periodic work until done holds.
func (s *replicaSet) cleanUntil(what string, done func() bool) {
	s.t.Helper()
	wait.For(s.t, what, func() bool {
		s.clean()
		return done()
	})
}

func (s *replicaSet) clean() {
	s.t.Helper()
	for _, p := range s.open {
		must(s.t, p.Retain(s.t.Context()))
		must(s.t, p.Compact(s.t.Context()))
	}
}

// converge cleans until every replica holds exactly these records.
func (s *replicaSet) converge(want string) {
	s.t.Helper()
	got := map[int32]string{}
	defer func() {
		if s.t.Failed() {
			s.t.Logf("want %s, got %v", want, got)
		}
	}()
	s.cleanUntil("the replicas to converge", func() bool {
		same := true
		for id, p := range s.open {
			got[id] = held(s.t, p)
			same = same && got[id] == want
		}
		return same
	})
}

func write(ctx context.Context, p *Partition, b batch.Batch, acks Acks) (Written, error) {
	w, err := p.Append(ctx, slices.Clone(b), acks)
	if err != nil {
		return Written{}, err
	}
	return w.Wait(ctx)
}

// records turns "k=v" into a record, "k" into a tombstone and "=v" into a record
// without a key.
func records(texts ...string) (out []batch.Record) {
	for _, text := range texts {
		r := batch.Record{Time: time.Now().UnixMilli()}
		key, value, hasValue := strings.Cut(text, "=")
		if key != "" {
			r.Key = []byte(key)
		}
		if hasValue {
			r.Value = []byte(value)
		}
		out = append(out, r)
	}
	return out
}

func build(codec batch.Codec, from batch.Producer, records []batch.Record) batch.Batch {
	b, err := batch.Build(codec, from, records...)
	if err != nil {
		panic(err)
	}
	return b
}

func plain(texts ...string) batch.Batch { return build(batch.None, anonymous, records(texts...)) }

func sequenced(id int64, epoch int16, sequence int32, texts ...string) batch.Batch {
	return build(batch.None, batch.Producer{ID: id, Epoch: epoch, Sequence: sequence}, records(texts...))
}

func timed(codec batch.Codec, times ...int64) batch.Batch {
	var out []batch.Record
	for _, ms := range times {
		out = append(out, batch.Record{Time: ms, Key: fmt.Append(nil, ms), Value: []byte("v")})
	}
	return build(codec, anonymous, out)
}

// show appends "offset:k=v" for each record from an offset on, and returns the
// offset after the batch.
func show(t testing.TB, out *[]string, data []byte, from int64) int64 {
	t.Helper()
	b, err := batch.Parse(data)
	must(t, err)
	must(t, b.Each(func(r batch.Record) bool {
		text := fmt.Sprintf("%d:%s", r.Offset, r.Key)
		if r.Value != nil {
			text += "=" + string(r.Value)
		}
		if r.Offset >= from {
			*out = append(*out, text)
		}
		return true
	}))
	return b.LastOffset() + 1
}

// consume reads a leader from start to end, a batch at a time, as a client does.
func consume(t testing.TB, p *Partition) string {
	t.Helper()
	offsets, err := p.Offsets(-1)
	must(t, err)
	var out []string
	var got Records
	defer got.Release()
	for at := offsets.Start; at < offsets.HighWatermark; {
		must(t, p.Read(ReadRequest{Epoch: -1, Offset: at, AtLeastOne: true}, &got))
		if len(got.Batches) != 1 {
			t.Fatalf("%d batches at offset %d, before the end at %d", len(got.Batches), at, offsets.HighWatermark)
		}
		at = show(t, &out, got.Batches[0], at)
	}
	return strings.Join(out, " ")
}

// held lists the committed records of any replica.
func held(t testing.TB, p *Partition) string {
	t.Helper()
	lg := p.group.Log()
	if lg == nil {
		return "no log"
	}
	var out []string
	var view log.View
	defer view.Release()
	for at, end := p.bounds(); at < end; {
		if err := lg.ReadOffset(&view, at, end, 1<<20); err != nil || len(view.Entries) == 0 {
			return fmt.Sprintf("nothing at %d: %v", at, err)
		}
		for _, e := range view.Entries {
			at = show(t, &out, e.Data, at)
		}
	}
	return strings.Join(out, " ")
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t testing.TB, err error, want *kerr.Error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %s", err, want.Message)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}
