package partition

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestPipelinedWritesKeepTheirOrder(t *testing.T) {
	s := start(t, 3, keepAll())
	p := s.leader()
	var writes []*Write
	var want []string
	for i := range 60 {
		w, err := p.Append(t.Context(), build(batch.Codec(i%5), anonymous, records(fmt.Sprint("k=", i), "=x")), Acks(i%3-1))
		must(t, err)
		writes = append(writes, w)
		want = append(want, fmt.Sprintf("%d:k=%d %d:=x", 2*i, i, 2*i+1))
	}
	for i, w := range writes {
		written, err := w.Wait(t.Context())
		must(t, err)
		equal(t, "written", written, Written{Offset: int64(2 * i), AppendTime: -1})
	}
	s.converge(strings.Join(want, " "))
	equal(t, "consumed", consume(t, p), strings.Join(want, " "))

	_, err := write(t.Context(), s.open[s.followerID()], plain("k=v"), AckAll)
	refused(t, err, kerr.NotLeaderForPartition)
}

func TestRefusedBatchesTakeNoOffset(t *testing.T) {
	s := start(t, 1, topic.Settings{Compact: true, MaxBatchBytes: 100})
	corrupt := plain("k=v")
	corrupt[len(corrupt)-1]++
	for code, b := range map[*kerr.Error]batch.Batch{
		kerr.CorruptMessage:  corrupt,
		kerr.InvalidRecord:   plain("=keyless"),
		kerr.MessageTooLarge: plain("k=" + strings.Repeat("v", 100)),
	} {
		_, err := write(t.Context(), s.leader(), b, AckAll)
		refused(t, err, code)
	}
	_, err := write(t.Context(), s.leader(), plain("k=v"), 2)
	refused(t, err, kerr.InvalidRequiredAcks)
	equal(t, "offset", s.produce(plain("k=v")).Offset, 0)
}

func TestSequences(t *testing.T) {
	s := start(t, 1, keepAll())
	for i, step := range []struct {
		id       int64
		epoch    int16
		sequence int32
		count    int
		offset   int64
		code     *kerr.Error
	}{
		{id: 1, sequence: 40, count: 2, offset: 0}, // an unknown producer starts anywhere
		{id: 1, sequence: 40, count: 2, offset: 0},
		{id: 1, sequence: 40, count: 1, code: kerr.OutOfOrderSequenceNumber},
		{id: 1, sequence: 43, count: 1, code: kerr.OutOfOrderSequenceNumber},
		{id: 1, sequence: 42, count: 1, offset: 2},
		{id: 1, sequence: 43, count: 1, offset: 3},
		{id: 1, sequence: 44, count: 1, offset: 4},
		{id: 1, sequence: 45, count: 1, offset: 5},
		{id: 1, sequence: 40, count: 2, offset: 0}, // the fifth last
		{id: 1, sequence: 46, count: 1, offset: 6},
		{id: 1, sequence: 40, count: 2, code: kerr.OutOfOrderSequenceNumber},
		{id: 1, epoch: 1, sequence: 46, count: 1, code: kerr.OutOfOrderSequenceNumber},
		{id: 1, epoch: 1, sequence: 0, count: 1, offset: 7},
		{id: 1, sequence: 47, count: 1, code: kerr.InvalidProducerEpoch},
		{id: 2, sequence: math.MaxInt32 - 1, count: 3, offset: 8},
		{id: 2, sequence: 1, count: 1, offset: 11},
		{id: 2, sequence: math.MaxInt32 - 1, count: 3, offset: 8},
	} {
		written, err := write(t.Context(), s.leader(), sequenced(step.id, step.epoch, step.sequence, make([]string, step.count)...), AckAll)
		if step.code != nil {
			refused(t, err, step.code)
			continue
		}
		must(t, err)
		equal(t, fmt.Sprint("offset at step ", i), written.Offset, step.offset)
	}
}

func TestSecondBatchCannotOvertakeARefusedFirst(t *testing.T) {
	s := start(t, 1, topic.Settings{MinInSync: 2})
	first, second := sequenced(1, 0, 0, "a=1"), sequenced(1, 0, 1, "b=2")
	for _, b := range []batch.Batch{first, second} {
		_, err := write(t.Context(), s.leader(), b, AckAll)
		refused(t, err, kerr.NotEnoughReplicas)
	}
	s.configure(func(s *topic.Settings) { s.MinInSync = 1 })
	s.clean()
	_, err := write(t.Context(), s.leader(), second, AckAll)
	refused(t, err, kerr.OutOfOrderSequenceNumber)
	s.produce(first)
	s.produce(second)
	s.converge("0:a=1 1:b=2")
}

func TestConcurrentRetriesAreStoredOnce(t *testing.T) {
	s := start(t, 3, keepAll())
	p := s.leader()
	const producers, batches = 4, 50
	var wg sync.WaitGroup
	for id := range int64(producers) {
		wg.Go(func() {
			for sequence := range int32(batches) {
				original, err := p.Append(t.Context(), sequenced(id, 0, sequence, "k=v"), AckAll)
				if err != nil {
					t.Error(err)
					return
				}
				second, retryErr := write(t.Context(), p, sequenced(id, 0, sequence, "k=v"), AckLeader)
				_, end := p.bounds()
				first, err := original.Wait(t.Context())
				if err != nil || retryErr != nil || first != second || end <= second.Offset {
					t.Errorf("original %v (%v), retry %v (%v), committed through %d", first, err, second, retryErr, end)
				}
			}
		})
	}
	wg.Wait()
	_, end := p.bounds()
	equal(t, "end", end, producers*batches)
}

func TestLogAppendTime(t *testing.T) {
	s := start(t, 1, topic.Settings{LogAppendTime: true})
	b := build(batch.Zstd, batch.Producer{ID: 1}, []batch.Record{{Time: 5}})
	before := time.Now().UnixMilli()
	written := s.produce(b)
	if written.AppendTime < before || written.AppendTime > time.Now().UnixMilli() {
		t.Fatalf("append time %d, for a write at %d", written.AppendTime, before)
	}
	wait.For(t, "the clock to move", func() bool { return time.Now().UnixMilli() > written.AppendTime })
	equal(t, "retry", s.produce(b), written)
	found, err := s.leader().FindTime(-1, 6)
	must(t, err)
	equal(t, "time", found.Time, written.AppendTime)
}

func TestMinInSync(t *testing.T) {
	s := start(t, 3, topic.Settings{MinInSync: 3})
	s.awaitInSync(3)
	s.produce(plain("a=1"))
	p, follower := s.leader(), s.followerID()

	// Hosts stay up, so the leader goes on counting the replica for a while.
	must(t, s.open[follower].Close())
	_, err := write(briefly(t), p, sequenced(1, 0, 0, "b=2"), AckAll)
	if err == nil {
		t.Fatal("acknowledged with two copies")
	}
	if _, err = write(briefly(t), p, sequenced(1, 0, 0, "b=2"), AckAll); err == nil {
		t.Fatal("acknowledged a retry with two copies")
	}

	s.stop(follower)
	s.awaitInSync(2)
	_, err = write(t.Context(), p, plain("c=3"), AckAll)
	refused(t, err, kerr.NotEnoughReplicas)

	s.restart(follower)
	s.awaitInSync(3)
	equal(t, "offset of the retry", s.produce(sequenced(1, 0, 0, "b=2")).Offset, 1)
	s.converge("0:a=1 1:b=2")
}

// TestBackPressure stalls commits by holding the watchers' lock, which applying
// a batch ends with.
func TestBackPressure(t *testing.T) {
	s := start(t, 1, topic.Settings{MaxBatchBytes: topic.MaxBatchBytes, WriteCaching: true})
	p := s.leader()
	fill := func(b batch.Batch) (admitted int) {
		p.watchers.mu.Lock()
		unlock := sync.OnceFunc(p.watchers.mu.Unlock)
		defer unlock()
		first, err := p.Append(t.Context(), plain("first=1"), AckNone)
		must(t, err)
		wait.For(t, "the first to be applied", func() bool { return p.leader.Load().backlog.entries.Load() == 0 })

		expired, cancel := context.WithCancel(t.Context())
		cancel()
		writes := []*Write{first}
		for err == nil && len(writes) < 2*maxBacklogEntries {
			var w *Write
			if w, err = p.Append(expired, append([]byte(nil), b...), AckNone); err == nil {
				writes = append(writes, w)
			}
		}
		refused(t, err, kerr.RequestTimedOut)

		blocked := make(chan error)
		go func() { _, err := write(t.Context(), p, plain("last=1"), AckAll); blocked <- err }()
		unlock()
		must(t, <-blocked)
		for _, w := range writes {
			_, err := w.Wait(t.Context())
			must(t, err)
		}
		return len(writes) - 1
	}
	large := func(bytes int) batch.Batch {
		return build(batch.None, anonymous, []batch.Record{{Value: make([]byte, bytes)}})
	}
	equal(t, "small batches", fill(plain("k=v")), maxBacklogEntries)
	equal(t, "batches over a third of the limit", fill(large(maxBacklogBytes/3)), 2)
	equal(t, "batches over the limit", fill(large(maxBacklogBytes)), 1)
}
