package queue

import (
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/partition"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// logged returns what a read of batches gives, which follow each other from offset 0.
func logged(batches ...batch.Batch) *partition.Records {
	read := new(partition.Records)
	for _, b := range batches {
		b.Stamp(read.HighWatermark, 0)
		read.Batches, read.HighWatermark = append(read.Batches, b), b.LastOffset()+1
	}
	return read
}

// compacted returns a batch of count offsets, of which only some have their records.
func compacted(t *testing.T, count int, kept ...int64) batch.Batch {
	b, err := batch.Build(batch.None, batch.Producer{ID: -1}, make([]batch.Record, count)...)
	must(t, err)
	b, err = b.Filter(batch.Compression{}, func(r batch.Record) bool { return slices.Contains(kept, r.Offset) })
	must(t, err)
	return b
}

var gapRules = window.Rules{Lock: time.Minute, MaxLocks: 1000, MaxAttempts: 5}

func TestRecordsThatWereAdmittedAndThenCompactedAreNotDelivered(t *testing.T) {
	q := &queue{window: window.New(window.Progress{}, gapRules)}
	for offset := range int64(21) {
		q.window.Admit(window.Entry{Offset: offset})
	}
	var got Result
	must(t, q.handOut(1, &budget{records: 100, bytes: 1 << 20}, logged(compacted(t, 10), compacted(t, 10, 4), compacted(t, 1, 0)), &got))
	want := []window.Delivery{{Span: window.Span{First: 14, Last: 14}, Attempt: 1}, {Span: window.Span{First: 20, Last: 20}, Attempt: 1}}
	if !slices.Equal(got.Acquired, want) || q.window.Ready() > 0 {
		t.Errorf("delivered %v, and left %d", got.Acquired, q.window.Ready())
	}
}

func TestASpanWithoutRecordsIsCrossedAtOnce(t *testing.T) {
	const span = 3 * admitStep
	for name, c := range map[string]struct {
		gap  batch.Batch
		open int
	}{
		"emptied": {compacted(t, span), 0},
		"sparse":  {compacted(t, span, 2, span-1), 1},
	} {
		retries := window.Run{Span: window.Span{First: 10, Last: 500}, Outcome: window.Outcome{Attempts: 2}}
		stored := window.Progress{Start: 5}
		stored.Apply(window.Change{Runs: []window.Run{retries}})
		q := &queue{window: window.New(stored.Clone(), gapRules)}
		must(t, q.admitBatch(logged(c.gap), 0))
		stored.Apply(q.window.TakeChange())
		if w := q.window; w.Next() != span || w.Ready() != c.open || stored.Start != int64(span-c.open) || stored.Runs.Len() > 0 || stored.Lost > 0 {
			t.Errorf("%s: next is %d, with %d ready and %+v", name, w.Next(), w.Ready(), stored)
		}
	}
}

func TestALetterWhoseRecordIsGoneIsStillWritten(t *testing.T) {
	for name, gap := range map[string]batch.Batch{"emptied": compacted(t, 100), "skipped": batch.Gap(10_000_000, 0)} {
		for _, offset := range []int64{7, gap.LastOffset()} {
			var letters batch.Builder
			must(t, new(queue).addDeadLetter(&letters, window.DeadLetter{Offset: offset}, logged(gap), new(excerpts)))
			must(t, letters.Finish(0).Each(func(r batch.Record) bool {
				omitted := false
				for name := range r.Headers() {
					omitted = omitted || string(name) == "x-dead-omitted"
				}
				if !omitted {
					t.Errorf("%s: the letter for offset %d has a record", name, offset)
				}
				return true
			}))
		}
	}
}
