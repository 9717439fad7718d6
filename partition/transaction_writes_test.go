package partition

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
)

// transactor plays one producer and its coordinator.
type transactor struct {
	s        *replicaSet
	from     batch.Producer
	decision int64
}

func (s *replicaSet) transactor(id int64) *transactor {
	return &transactor{s: s, from: batch.Producer{ID: id}}
}

func (x *transactor) batch(texts ...string) batch.Batch {
	return build(batch.None, x.from, records(texts...)).Transactional()
}

func (x *transactor) try(c Verification, texts ...string) error {
	ctx := x.s.t.Context()
	w, err := x.s.leader().AppendVerified(ctx, x.batch(texts...), AckAll, c)
	if err == nil {
		_, err = w.Wait(ctx)
	}
	if err == nil {
		x.from.Sequence += int32(len(texts))
	}
	return err
}

func (x *transactor) send(texts ...string) {
	x.s.t.Helper()
	must(x.s.t, x.try(Verification{Began: x.decision + 1}, texts...))
}

func (x *transactor) end(commit bool) batch.Marker {
	x.s.t.Helper()
	x.decision += 2
	m := batch.Marker{ProducerID: x.from.ID, Epoch: x.from.Epoch, Commit: commit, Decision: x.decision}
	must(x.s.t, x.s.leader().EndTransaction(x.s.t.Context(), m))
	return m
}

// consumeCommitted reads as Kafka's clients do under read_committed.
func consumeCommitted(t testing.TB, p *Partition, maxBytes int) string {
	t.Helper()
	offsets, err := p.Offsets(-1)
	must(t, err)
	var out []string
	var got Records
	defer got.Release()
	for at := offsets.Start; at < offsets.LastStable; {
		must(t, p.Read(ReadRequest{Epoch: -1, Offset: at, MaxBytes: maxBytes, AtLeastOne: true, Committed: true}, &got))
		if len(got.Batches) == 0 {
			t.Fatalf("nothing at offset %d, before the last stable offset at %d", at, offsets.LastStable)
		}
		skipping, ahead := map[int64]bool{}, got.Aborted
		for _, data := range got.Batches {
			b := batch.Batch(data)
			for ; len(ahead) > 0 && ahead[0].FirstOffset <= b.LastOffset(); ahead = ahead[1:] {
				skipping[ahead[0].ProducerID] = true
			}
			switch m, isMarker := b.Marker(); {
			case isMarker && !m.Commit:
				delete(skipping, m.ProducerID)
			case !isMarker && (!b.IsTransactional() || !skipping[b.Producer().ID]):
				show(t, &out, b, at)
			}
			at = b.LastOffset() + 1
		}
	}
	return strings.Join(out, " ")
}

func (s *replicaSet) committedIs(when, want string) {
	s.t.Helper()
	for _, maxBytes := range []int{1, 200, 1 << 20} {
		equal(s.t, fmt.Sprintf("%s, in reads of %d bytes", when, maxBytes), consumeCommitted(s.t, s.leader(), maxBytes), want)
	}
}

// layout names each batch of a replica: its offset, and its record count or outcome.
func layout(p *Partition) string {
	var out []string
	var got log.View
	defer got.Release()
	start, end := p.bounds()
	for at := start; at < end; got.Release() {
		if lg := p.group.Log(); lg == nil || lg.ReadOffset(&got, at, end, 1) != nil || len(got.Entries) == 0 {
			return "unreadable"
		}
		b := batch.Batch(got.Entries[0].Data)
		what := fmt.Sprint(b.Count())
		if m, ok := b.Marker(); ok {
			what = map[bool]string{true: "commit", false: "abort"}[m.Commit]
		}
		out, at = append(out, fmt.Sprintf("%d:%s", b.BaseOffset(), what)), b.LastOffset()+1
	}
	return strings.Join(out, " ")
}

func TestReadCommittedThroughFailoverAndRestart(t *testing.T) {
	s := start(t, 3, keepAll())
	a, b := s.transactor(1), s.transactor(2)
	s.produce(plain("p=0"))
	a.send("a=1")
	b.send("b=2")
	a.send("a=3")
	s.produce(plain("p=4"))
	b.end(true)
	s.committedIs("with the older transaction open", "0:p=0")

	s.stop(s.leaderID())
	a.end(false)
	a.send("a=7")
	s.committedIs("after the abort", "0:p=0 2:b=2 4:p=4")
	producers := s.leader().Producers()
	producers[0].LastWrite, producers[1].LastWrite = time.Time{}, time.Time{}
	if want := []Producer{{ID: 2, TransactionStart: -1}, {ID: 1, LastSequence: 2, TransactionStart: 7}}; !slices.Equal(producers, want) {
		t.Fatalf("got producers %v, want %v", producers, want)
	}

	for _, id := range s.hosts.IDs() {
		if s.open[id] != nil {
			s.stop(id)
		}
	}
	for _, id := range s.hosts.IDs() {
		s.restart(id)
	}
	s.committedIs("after a restart", "0:p=0 2:b=2 4:p=4")
	a.end(true)
	s.committedIs("after the commit", "0:p=0 2:b=2 4:p=4 7:a=7")
}

func TestOnlyAConfirmedBatchOpensATransaction(t *testing.T) {
	s := start(t, 1, keepAll())
	x := s.transactor(1)
	needs := func() bool { return s.leader().NeedsVerification(t.Context(), x.batch("k=v")) }
	equal(t, "a first batch needs it", needs(), true)
	equal(t, "a plain batch needs it", s.leader().NeedsVerification(t.Context(), plain("k=v")), false)
	refused(t, x.try(Verification{}, "k=v"), kerr.InvalidTxnState)
	refused(t, x.try(Verification{Err: kerr.ConcurrentTransactions}, "k=v"), kerr.ConcurrentTransactions)
	x.from.Sequence = 1
	refused(t, x.try(Verification{Began: 1}, "k=overtaking"), kerr.OutOfOrderSequenceNumber)

	x.from.Sequence = 0
	x.send("k=0")
	equal(t, "a second batch needs it", needs(), false)
	_, err := write(t.Context(), s.leader(), sequenced(1, 0, 1, "k=outside"), AckAll)
	refused(t, err, kerr.InvalidTxnState)

	x.end(false)
	refused(t, x.try(Verification{Began: 1}, "k=late"), kerr.InvalidTxnState)
	equal(t, "the log", layout(s.leader()), "0:1 1:abort")
}

func TestLateMarkerCannotEndTheNextTransaction(t *testing.T) {
	s := start(t, 1, keepAll())
	x := s.transactor(1)
	x.send("k=0")
	late := x.end(true)
	x.send("k=2")
	must(t, s.leader().EndTransaction(t.Context(), late))
	x.end(false)
	equal(t, "the log", layout(s.leader()), "0:1 1:commit 2:1 3:abort")
	s.committedIs("at the end", "0:k=0")
}

func TestTransactionsAreSyncedInSpiteOfWriteCaching(t *testing.T) {
	settings := keepAll()
	settings.WriteCaching = true
	s := start(t, 1, settings)
	synced := func(offset int64) bool {
		return s.leader().group.Log().Bounds().SyncedIndex > indexOf(s.leader(), offset)
	}
	s.produce(plain("k=0"))
	equal(t, "a plain record is synced", synced(0), false)
	x := s.transactor(1)
	x.send("k=1")
	equal(t, "a transaction's record is synced", synced(1), true)
	x.end(true)
	equal(t, "its marker is synced", synced(2), true)
}

// indexOf returns the index of the entry at an offset, or one beyond any.
func indexOf(p *Partition, offset int64) uint64 {
	var view log.View
	defer view.Release()
	if p.ReadLocal(&view, offset) != nil || len(view.Entries) == 0 {
		return math.MaxUint64
	}
	return view.Entries[0].Index
}

func TestMarkerFencesItsEpoch(t *testing.T) {
	s := start(t, 1, keepAll())
	x := s.transactor(1)
	x.send("k=0")
	x.from.Epoch = 1
	x.end(false)
	x.from.Epoch = 0
	refused(t, x.try(Verification{Began: 9}, "k=zombie"), kerr.InvalidProducerEpoch)
	x.from.Epoch = 1
	refused(t, x.try(Verification{Began: 9}, "k=gap"), kerr.OutOfOrderSequenceNumber)
	x.from.Sequence = 0
	x.send("k=2")
}

func TestCompactionOfTransactions(t *testing.T) {
	s := start(t, 3, eager())
	converge := func(want string) {
		t.Helper()
		s.cleanUntil("the layout "+want, func() bool {
			return !slices.ContainsFunc(s.hosts.IDs(), func(id int32) bool { return s.open[id] != nil && layout(s.open[id]) != want })
		})
	}
	a, b := s.transactor(1), s.transactor(2)
	absent := s.followerID()
	s.stop(absent)
	a.send("k=kept")
	a.end(true)
	a.send("k=aborted")
	a.end(false)
	s.produce(plain("j=old"))
	b.send("j=open")
	converge("0:1 1:commit 2:0 3:abort 4:1 5:1")
	s.committedIs("with a transaction open", "0:k=kept 4:j=old")

	b.end(true)
	s.configure(func(s *topic.Settings) { s.DeleteRetention = time.Millisecond })
	converge("0:1 1:commit 2:0 5:1 6:commit")
	a.send("i=later")
	a.end(true)
	s.committedIs("after an emptied batch without its marker", "0:k=kept 5:j=open 7:i=later")

	s.produce(plain("k=new"))
	s.restart(absent)
	converge("5:1 6:commit 7:1 8:commit 9:1")
	for _, p := range s.open {
		p.mu.Lock()
		equal(t, "aborted transactions remembered", p.state.transactions.abortedCount, 0)
		p.mu.Unlock()
	}
}

func TestDeletedRecordsTakeTheirAbortsWithThem(t *testing.T) {
	s := start(t, 1, keepAll())
	x := s.transactor(1)
	for range 3 {
		x.send("k=v", "k=v")
		x.end(false)
	}
	x.send("k=v")
	x.end(true)
	_, err := s.leader().DeleteRecords(t.Context(), 4)
	must(t, err)
	s.committedIs("from inside an aborted transaction", "9:k=v")
	equal(t, "aborted transactions remembered", s.leader().state.transactions.abortedCount, 2)
}
