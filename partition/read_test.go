package partition

import (
	"fmt"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

func TestReadLimits(t *testing.T) {
	s := start(t, 1, keepAll())
	b := plain("a=1", "b=2")
	for range 3 {
		s.produce(b)
	}
	p := s.leader()
	offsets, err := p.Offsets(-1)
	must(t, err)
	equal(t, "offsets", offsets, Offsets{Start: 0, HighWatermark: 6, LastStable: 6, Epoch: offsets.Epoch})

	var got Records
	defer got.Release()
	for _, c := range []struct {
		request ReadRequest
		bases   string
		more    bool
	}{
		{ReadRequest{Offset: 0, MaxBytes: 3 * len(b)}, "[0 2 4]", false},
		{ReadRequest{Offset: 1, MaxBytes: 3*len(b) - 1}, "[0 2]", true},
		{ReadRequest{Offset: 3, MaxBytes: len(b) - 1}, "[]", true},
		{ReadRequest{Offset: 3, MaxBytes: -1, AtLeastOne: true}, "[2]", true},
		{ReadRequest{Offset: 6, MaxBytes: 1000, AtLeastOne: true}, "[]", false},
	} {
		c.request.Epoch = offsets.Epoch
		must(t, p.Read(c.request, &got))
		var bases []int64
		for _, data := range got.Batches {
			bases = append(bases, batch.Batch(data).BaseOffset())
			equal(t, "leader epoch", batch.Batch(data).LeaderEpoch(), offsets.Epoch)
		}
		equal(t, "batches", fmt.Sprint(bases), c.bases)
		equal(t, "bytes", got.Bytes, len(bases)*len(b))
		equal(t, "more", got.More, c.more)
	}
	for _, offset := range []int64{-1, 7} {
		refused(t, p.Read(ReadRequest{Epoch: -1, Offset: offset}, &got), kerr.OffsetOutOfRange)
		equal(t, "offsets", got.Offsets, offsets)
	}
	refused(t, p.Read(ReadRequest{Epoch: offsets.Epoch + 1}, &got), kerr.UnknownLeaderEpoch)
}

func TestWatch(t *testing.T) {
	s := start(t, 1, keepAll())
	p := s.leader()
	watching, gone := make(chan struct{}, 1), make(chan struct{}, 1)
	p.Watch(gone)
	p.Unwatch(gone)
	s.clean()
	if p.watchers.stopWatching != nil {
		t.Fatal("an unwatched partition kept its goroutine")
	}

	p.Watch(watching)
	s.clean()
	s.produce(plain("a=1"))
	<-watching
	equal(t, "records on waking", consume(t, p), "0:a=1")
	must(t, p.Close())
	<-watching
	equal(t, "wakes after Unwatch", len(gone), 0)
}

func TestFindTime(t *testing.T) {
	s := start(t, 1, keepAll())
	p := s.leader()
	check := func(found Found, err error) string {
		t.Helper()
		must(t, err)
		return fmt.Sprintf("%d@%d", found.Offset, found.Time)
	}
	equal(t, "greatest of none", check(p.FindMaxTime(-1)), "-1@-1")

	s.produce(timed(batch.Gzip, 100, math.MaxInt64, 300))
	s.produce(timed(batch.None, -1, 200))
	s.produce(timed(batch.Snappy, 400, 500, 500, 450))
	for ms, want := range map[int64]string{0: "0@100", 100: "0@100", 101: "1@9223372036854775807"} {
		equal(t, fmt.Sprint("time ", ms), check(p.FindTime(-1, ms)), want)
	}
	equal(t, "greatest", check(p.FindMaxTime(-1)), "1@9223372036854775807")

	_, err := p.DeleteRecords(t.Context(), 2)
	must(t, err)
	for ms, want := range map[int64]string{0: "2@300", 301: "5@400", 401: "6@500", 501: "-1@-1"} {
		equal(t, fmt.Sprint("time ", ms, " after deletion"), check(p.FindTime(-1, ms)), want)
	}
	equal(t, "greatest after deletion", check(p.FindMaxTime(-1)), "6@500")
}
