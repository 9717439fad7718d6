package partition

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
)

func (s *replicaSet) producePrivate(b batch.Batch) {
	s.t.Helper()
	b.SetPrivate(-7)
	f, _ := s.openFeed()
	w, err := f.Append(s.t.Context(), b, nil)
	must(s.t, err)
	_, err = w.Wait(s.t.Context())
	must(s.t, err)
}

// consumePrivate lists the records of the private batches, as a queue would read them.
func consumePrivate(t testing.TB, p *Partition) string {
	t.Helper()
	offsets, err := p.PrivateOffsets(-1)
	must(t, err)
	var out []string
	var got Records
	defer got.Release()
	for at := offsets.Start; at < offsets.HighWatermark; {
		must(t, p.Read(ReadRequest{Epoch: -1, Offset: at, AtLeastOne: true, Private: true}, &got))
		b := batch.Batch(got.Batches[0])
		if b.IsPrivate() {
			show(t, &out, b, at)
		}
		at = b.LastOffset() + 1
	}
	return strings.Join(out, " ")
}

// Consumers must find a compacted log exactly as if the private batches were gaps in it.
func TestPrivateBatchesAgainstAModel(t *testing.T) {
	t.Parallel()
	hosts := hosttest.Start(t, 1)
	var group replication.GroupID
	texts := rapid.SliceOfN(rapid.StringMatching("[a-d](=v)?"), 1, 3)
	rapid.Check(t, func(rt *rapid.T) {
		group++
		settings := eager()
		settings.WriteCaching, settings.DeleteRetention = true, 0
		s := openOn(t, hosts, group, settings)
		defer func() { must(t, s.open[1].Delete()) }()
		var public, private model
		for range rapid.IntRange(1, 3).Draw(rt, "rounds") {
			for range rapid.IntRange(1, 4).Draw(rt, "batches") {
				next, records := max(public.next, private.next), texts.Draw(rt, "records")
				if rapid.Bool().Draw(rt, "private") {
					s.producePrivate(plain(records...))
					private.next = next
					private.add(records)
				} else {
					s.produce(plain(records...))
					public.next = next
					public.add(records)
				}
			}
			want := strings.Join(compactModel(slices.Clone(public.records), true), " ")
			s.cleanUntil("compaction to "+want, func() bool { return consume(t, s.leader()) == want })
			if rapid.Bool().Draw(rt, "reopen") {
				must(t, s.open[1].Close())
				s.join(1, true)
			}
			offsets, err := s.leader().Offsets(-1)
			must(t, err)
			equal(t, "the ends", [2]int64{offsets.HighWatermark, offsets.LastStable}, [2]int64{int64(public.next), int64(public.next)})
			equal(t, "the private records", consumePrivate(t, s.leader()), strings.Join(private.records, " "))
		}
	})
}

func TestNoBoundLiesJustAfterAPrivateBatch(t *testing.T) {
	s := start(t, 1, keepAll())
	p := s.leader()
	s.produce(timed(batch.None, 10))
	s.producePrivate(timed(batch.None, 99, 99))
	s.produce(timed(batch.None, 20))
	found, err := p.FindMaxTime(-1)
	must(t, err)
	equal(t, "the record with the greatest timestamp", found.Offset, 3)
	found, err = p.FindTime(-1, 15)
	must(t, err)
	equal(t, "the record at a time", found.Offset, 3)

	s.producePrivate(plain("a=1"))
	s.configure(func(s *topic.Settings) { s.Retention = time.Nanosecond })
	s.cleanUntil("retention", func() bool { start, _ := p.bounds(); return start > 0 })
	offsets, err := p.Offsets(-1)
	must(t, err)
	equal(t, "the bounds once all has expired", fmt.Sprint(offsets.Start, offsets.HighWatermark), "4 4")

	// A read_committed consumer must wait for the transaction, and not spin on the offset before it.
	s.transactor(1).send("b=2")
	var got Records
	must(t, p.Read(ReadRequest{Epoch: -1, Offset: 4, Committed: true}, &got))
	equal(t, "before an open transaction", fmt.Sprint(got.LastStable, got.HighWatermark, got.More), "4 6 false")
}

func TestACheckpointKeepsThePrivateOffsets(t *testing.T) {
	s := state{highWatermark: 30, private: privateRuns{}.with(privateRun{0, 2}).with(privateRun{2, 5}).with(privateRun{20, 30})}
	restored, err := decodeState(s.frozen().encode())
	must(t, err)
	equal(t, "the runs", fmt.Sprint(restored.private), "[{0 5} {20 30}]")
}
