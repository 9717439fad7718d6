package partition

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
)

// unchanged checks that cleaning proposes, scans and rewrites nothing.
func (s *replicaSet) unchanged(when string) {
	s.t.Helper()
	p := s.leader()
	before := p.group.Log().Segments()
	// Reading keys or rewriting would stop at the ended context.
	ended, end := context.WithCancel(s.t.Context())
	end()
	must(s.t, p.Compact(ended))
	s.clean()
	if after := p.group.Log().Segments(); !slices.Equal(before, after) {
		s.t.Fatalf("%s, the segments went from %v to %v", when, before, after)
	}
}

func TestTombstonesStayForTheirRetention(t *testing.T) {
	s := start(t, 1, eager())
	s.produce(plain("a=1", "b=1", "empty="))
	s.produce(plain("a=2"))
	s.produce(plain("b"))
	s.converge("2:empty= 3:a=2 4:b")
	s.unchanged("with nothing new")

	s.stop(1)
	s.restart(1)
	s.unchanged("after a restart")

	s.configure(func(s *topic.Settings) { s.DeleteRetention = time.Millisecond })
	s.produce(plain("c=1"))
	s.converge("2:empty= 3:a=2 5:c=1")
	equal(t, "consumed past the tombstone's offset", consume(t, s.leader()), "2:empty= 3:a=2 5:c=1")
	s.unchanged("with the tombstone gone")
}

func TestCompactionKeepsTheLogsLastRecord(t *testing.T) {
	settings := eager()
	settings.DeleteRetention = 0
	s := start(t, 1, settings)
	s.produce(plain("a=1", "b=1", "c=1"))
	s.produce(plain("a"))
	s.produce(plain("b"))
	s.converge("2:c=1 4:b")
	s.unchanged("with an expired tombstone at the end")
	s.stop(1)
	s.restart(1)
	s.unchanged("after a restart")
	s.produce(plain("d=1"))
	s.converge("2:c=1 5:d=1")
}

func TestTombstoneOutlastsTheValueItDeletes(t *testing.T) {
	settings := eager()
	settings.DeleteRetention = 0
	s := start(t, 1, settings)
	s.produce(plain("a=1", "a", "b=1"))
	s.cleanUntil("the value to go", func() bool { return held(t, s.leader()) != "0:a=1 1:a 2:b=1" })
	equal(t, "after one compaction", consume(t, s.leader()), "1:a 2:b=1")
	s.converge("2:b=1")
}

func TestCompactionKeepsEachProducersLastBatch(t *testing.T) {
	s := start(t, 1, eager())
	s.produce(sequenced(7, 0, 0, "a=1"))
	s.produce(sequenced(7, 0, 1, "a=2"))
	s.produce(plain("a=3"))
	s.produce(plain("a=4"))
	s.converge("3:a=4")

	var got log.View
	defer got.Release()
	must(t, s.leader().group.Log().ReadOffset(&got, 0, 4, 1000))
	equal(t, "batches", len(got.Entries), 2)
	first := batch.Batch(got.Entries[0].Data)
	equal(t, "empty batch", fmt.Sprint(first.BaseOffset(), first.Count(), first.Producer()), "1 0 {7 0 1}")
	equal(t, "retry", s.produce(sequenced(7, 0, 0, "a=1")).Offset, 0)
}

func TestAReadLeavesOutEmptyBatches(t *testing.T) {
	s := start(t, 1, eager())
	for id := range int64(3) {
		s.produce(sequenced(id, 0, 0, "a=1"))
	}
	s.produce(plain("a=2"))
	s.converge("3:a=2")
	var got Records
	defer got.Release()
	for _, maxBytes := range []int{1, 2 * batch.HeaderBytes, 1000} {
		must(t, s.leader().Read(ReadRequest{Epoch: -1, MaxBytes: maxBytes, AtLeastOne: true}, &got))
		equal(t, "batches", len(got.Batches), 1)
		equal(t, "the offset", batch.Batch(got.Batches[0]).BaseOffset(), 3)
		equal(t, "more", got.More, false)
	}
}

func TestFindTimeAcrossGaps(t *testing.T) {
	s := start(t, 1, eager())
	s.produce(build(batch.LZ4, anonymous, []batch.Record{{Time: 100, Key: []byte("a"), Value: []byte("1")}, {Time: 900, Key: []byte("300")}}))
	s.produce(timed(batch.None, 200))
	s.produce(timed(batch.Zstd, 300, 200))
	s.converge("0:a=1 3:300=v 4:200=v")
	for _, find := range []func() (Found, error){
		func() (Found, error) { return s.leader().FindTime(-1, 150) },
		func() (Found, error) { return s.leader().FindMaxTime(-1) },
	} {
		found, err := find()
		must(t, err)
		equal(t, "found", [2]int64{found.Offset, found.Time}, [2]int64{3, 300})
	}
}

func TestMinCompactionLag(t *testing.T) {
	settings := eager()
	settings.MinCompactionLag = time.Hour
	s := start(t, 1, settings)
	s.produce(plain("a=1", "a=2"))
	between := time.Now()
	s.produce(plain("b=1", "b=2", "a=3"))
	s.unchanged("within the lag")

	p := s.leader()
	later := p.planner(p.group.Log())
	later.now = between.Add(time.Hour)
	c, due, err := later.next(noTombstone)
	must(t, err)
	equal(t, "due", due, true)
	must(t, p.leader.Load().commit(t.Context(), c))
	s.converge("1:a=2 2:b=1 3:b=2 4:a=3")

	s.configure(func(s *topic.Settings) { s.MinCompactionLag = time.Millisecond })
	s.converge("3:b=2 4:a=3")
}

func TestCompactionIsAmortised(t *testing.T) {
	s := start(t, 1, topic.Settings{Compact: true, SegmentBytes: 1024, MinCleanableRatio: 0.5})
	put := func(keys ...int) {
		for _, key := range keys {
			s.produce(plain(fmt.Sprint(key, "=", strings.Repeat("v", 400))))
		}
	}
	holds := func(n int) func() bool {
		return func() bool { return len(strings.Fields(held(t, s.leader()))) == n }
	}
	put(0, 0)
	s.unchanged("with less than a segment")
	put(1, 2, 3, 4, 5)
	s.cleanUntil("the first compaction", holds(6))
	put(0, 1, 2, 3)
	s.unchanged("below the ratio")
	put(0, 1, 2, 3)
	s.cleanUntil("the second compaction", holds(6))
}

func TestQuietTopicIsCompactedAtTheSegmentAge(t *testing.T) {
	s := start(t, 1, keepAll())
	s.produce(plain("=keyless", "a=1", "a=2"))
	s.configure(func(s *topic.Settings) { s.Compact, s.SegmentAge, s.MinCleanableRatio = true, 10*time.Millisecond, 0.5 })
	s.converge("0:=keyless 2:a=2")
}

func TestCompactAndDelete(t *testing.T) {
	settings := eager()
	settings.Delete, settings.Retention, settings.RetentionBytes = true, -1, -1
	s := start(t, 1, settings)
	s.produce(timed(batch.None, 1, 2, 1))
	s.converge("1:2=v 2:1=v")
	s.produce(plain("a=1", "a=2"))
	now := time.Now().Add(time.Minute).UnixMilli()
	s.produce(timed(batch.None, now))
	s.converge(fmt.Sprintf("1:2=v 2:1=v 4:a=2 5:%d=v", now))

	// Old and new records now share a segment.
	s.configure(func(s *topic.Settings) { s.Retention = time.Millisecond })
	s.converge(fmt.Sprintf("5:%d=v", now))
}

func TestDeletedKeyStaysDeletedOnAReplicaThatMissedIt(t *testing.T) {
	settings := eager()
	settings.DeleteRetention = 0
	s := start(t, 3, settings)
	s.produce(plain("a=1", "b=1"))
	s.converge("0:a=1 1:b=1")
	behind := s.followerID()
	s.stop(behind)
	s.awaitInSync(2)

	missed := sequenced(7, 0, 0, "a", "c=1")
	s.produce(missed)
	s.produce(plain("c=2"))
	s.converge("1:b=1 4:c=2")

	s.restart(behind)
	s.converge("1:b=1 4:c=2")
	s.session(behind)
	equal(t, "retry", s.produce(missed).Offset, 2)
	s.produce(plain("b=2"))
	s.converge("4:c=2 5:b=2")
}
