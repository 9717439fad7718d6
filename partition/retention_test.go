package partition

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestExpiredSegments(t *testing.T) {
	now := time.Now()
	segment := func(next int64, stamped int64, appendedAgo time.Duration) log.Segment {
		return log.Segment{NextOffset: next, Bytes: 100, MaxTime: stamped, LastAppendedAt: now.Add(-appendedAgo).UnixNano()}
	}
	const day = 24 * time.Hour
	old, recent := now.Add(-2*day).UnixMilli(), now.UnixMilli()
	for name, c := range map[string]struct {
		segments []log.Segment
		want     int64
	}{
		"stops at a recent one":      {[]log.Segment{segment(10, old, 0), segment(20, recent, 0), segment(30, old, 0)}, 10},
		"takes the last":             {[]log.Segment{segment(10, old, 0), segment(20, old, 0)}, 20},
		"passes one below the start": {[]log.Segment{segment(5, recent, 0), segment(20, old, 0)}, 20},
		"no timestamps":              {[]log.Segment{segment(10, -1, 2*day), segment(20, -1, 0)}, 10},
		"far future":                 {[]log.Segment{segment(10, math.MaxInt64, 2*day), segment(20, math.MaxInt64, 0)}, 10},
		"a clock a little ahead":     {[]log.Segment{segment(10, now.Add(time.Minute-day).UnixMilli(), day+time.Minute)}, 5},
	} {
		equal(t, name, expiredSegments(c.segments, 5, &topic.Settings{Retention: day}, now), c.want)
	}
	three := []log.Segment{segment(10, recent, 0), segment(20, recent, 0), segment(30, recent, 0)}
	equal(t, "size leaves at least a limit", oversizeSegments(three, 5, 101), 10)
	equal(t, "no limit on size", oversizeSegments(three, 5, -1), 5)
}

func TestRetentionNeverCountsFromBeforeTheAppend(t *testing.T) {
	for name, compact := range map[string]bool{"delete": false, "compact,delete": true} {
		t.Run(name, func(t *testing.T) {
			s := start(t, 1, topic.Settings{Delete: true, Compact: compact, Retention: time.Hour, RetentionBytes: -1})
			var old batch.Builder
			old.Add(batch.Record{Key: []byte("a"), Value: []byte("1")})
			s.produce(old.Finish(time.Now().AddDate(0, 0, -10).UnixMilli()))
			s.clean()
			equal(t, "records", consume(t, s.leader()), "0:a=1")

			s.configure(func(s *topic.Settings) { s.Retention = time.Millisecond })
			s.converge("")
		})
	}
}

func TestOnlyRetentionByAgeIsHeldBack(t *testing.T) {
	s := start(t, 1, topic.Settings{Delete: true, Retention: 0, RetentionBytes: -1, SegmentBytes: 1024})
	for i := range 6 {
		s.produce(plain(fmt.Sprint(i, "=", strings.Repeat("v", 600))))
	}
	p := s.leader()
	wait.For(t, "all to expire", func() bool { expired, err := p.Expired(); return err == nil && expired == 6 })
	retain := func() int64 {
		must(t, p.RetainUnless(t.Context(), func(int64) int64 { return 1 }, nil))
		start, _ := p.bounds()
		return start
	}
	equal(t, "start under a hold", retain(), 1)
	s.configure(func(s *topic.Settings) { s.RetentionBytes = 1024 })
	if start := retain(); start <= 1 || start == 6 {
		t.Fatalf("the limit on size moved the start to %d", start)
	}
}

func TestEmptiedPartitionKeepsItsOffsetsAndProducers(t *testing.T) {
	s := start(t, 1, keepAll())
	s.produce(sequenced(7, 0, 0, "a=1", "b=2"))
	s.clean()
	s.converge("0:a=1 1:b=2")

	s.configure(func(s *topic.Settings) { s.Retention = time.Millisecond })
	s.cleanUntil("the segment to go", func() bool { return s.leader().group.Log().Bounds().FirstOffset == 2 })
	nextIndex := s.leader().group.Log().Bounds().NextIndex
	s.clean()
	equal(t, "next index after idle cleaning", s.leader().group.Log().Bounds().NextIndex, nextIndex)

	s.stop(1)
	s.restart(1)
	refused(t, s.leader().Read(ReadRequest{Epoch: -1, Offset: 1}, new(Records)), kerr.OffsetOutOfRange)
	equal(t, "retry", s.produce(sequenced(7, 0, 0, "a=1", "b=2")).Offset, 0)
	equal(t, "next write", s.produce(plain("c=3")), Written{Offset: 2, AppendTime: -1, StartOffset: 2})
}

func TestDeleteRecords(t *testing.T) {
	s := start(t, 3, keepAll())
	s.produce(plain("a=1", "b=2", "c=3"))
	p := s.leader()
	for _, before := range []int64{-2, 4} {
		_, err := p.DeleteRecords(t.Context(), before)
		refused(t, err, kerr.OffsetOutOfRange)
	}
	for _, before := range []int64{2, 1} {
		start, err := p.DeleteRecords(t.Context(), before)
		must(t, err)
		equal(t, "start", start, 2)
	}
	s.converge("2:c=3")

	s.stop(s.leaderID())
	p = s.leader()
	equal(t, "records after failover", consume(t, p), "2:c=3")
	start, err := p.DeleteRecords(t.Context(), -1)
	must(t, err)
	equal(t, "start", start, 3)

	s.configure(func(s *topic.Settings) { s.Delete, s.Compact = false, true })
	_, err = p.DeleteRecords(t.Context(), -1)
	refused(t, err, kerr.PolicyViolation)
}

func TestReplicaBehindRetentionCatchesUp(t *testing.T) {
	s := start(t, 3, topic.Settings{Delete: true, Retention: -1, RetentionBytes: 2500, SegmentBytes: 1024})
	s.produce(plain("a=1"))
	behind := s.followerID()
	s.stop(behind)
	s.awaitInSync(2)
	early := sequenced(7, 0, 0, "b=2")
	s.produce(early)
	for i := range 12 {
		s.produce(plain(fmt.Sprint(i, "=", strings.Repeat("v", 400))))
	}
	var reading Records
	defer reading.Release()
	must(t, s.leader().Read(ReadRequest{Epoch: -1, AtLeastOne: true}, &reading))

	s.cleanUntil("old segments to go", func() bool {
		for _, p := range s.open {
			if p.group.Log().Bounds().FirstOffset < 3 {
				return false
			}
		}
		return true
	})
	_, err := batch.Parse(reading.Batches[0])
	must(t, err)
	if bytes := s.leader().group.Log().Bounds().Bytes; bytes < 2500 || bytes > 2500+1024+200 {
		t.Fatalf("%d bytes remain", bytes)
	}

	s.configure(func(s *topic.Settings) { s.RetentionBytes = -1 })
	want := consume(t, s.leader())
	s.restart(behind)
	s.converge(want)
	s.session(behind)
	equal(t, "records", consume(t, s.leader()), want)
	equal(t, "retry", s.produce(early).Offset, 1)
}
