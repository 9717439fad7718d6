package queue

import (
	"context"
	"testing"

	"golang.org/x/sync/semaphore"
	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/routing"
)

func TestATallyIsExactAndReadsABacklogOnce(t *testing.T) {
	const perRead, perStretch = 3, 12
	late, cancel := context.WithCancel(t.Context())
	cancel()
	rapid.Check(t, func(t *rapid.T) {
		ts := tallies{reading: semaphore.NewWeighted(1)}
		var from, end, read, counted int64
		every := int64(2) // so many offsets have one match
		multiples := func(from, to int64) int64 { return (to+every-1)/every - (from+every-1)/every }
		reader := func(from, to int64) (stretch, error) {
			to = min(to, from+perRead)
			read += to - from
			return stretch{to, multiples(from, to), int(to-from) * stretchBytes / perStretch}, nil
		}
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) { end += rapid.Int64Range(1, 100).Draw(t, "records") },
			"work":   func(t *rapid.T) { from = min(end, from+rapid.Int64Range(1, 30).Draw(t, "records")) },
			"seek":   func(t *rapid.T) { from, counted = rapid.Int64Range(0, from).Draw(t, "to"), 0 },
			"rebind": func(t *rapid.T) { every, counted = every+1, 0 },
			"count": func(t *rapid.T) {
				ctx, hurried := context.Background(), rapid.Bool().Draw(t, "hurried")
				if read = 0; hurried {
					ctx = late
				}
				matches, unread := ts.count(ctx, queueKey{}, string(rune(every)), from, end, reader)
				if want := multiples(from, end-unread); matches != want || unread > 0 && !hurried {
					t.Fatalf("%d matches, want %d, with %d unread", matches, want, unread)
				}
				if read > perStretch+end-max(from, counted) || hurried && read > perStretch+perRead {
					t.Fatalf("it read %d offsets", read)
				}
				counted = end - unread
			},
		})
	})
}

func TestASparseMatchStoresFewRuns(t *testing.T) {
	records := make([]batch.Record, 20*boundStep)
	for i := 0; i < len(records); i += 4 {
		records[i] = records[i].WithHeader(routing.KeyHeader, []byte("a"))
	}
	b, err := batch.Build(batch.None, batch.Producer{ID: -1}, records...)
	must(t, err)
	q := &queue{window: window.New(window.Progress{}, window.Rules{MaxLocks: boundStep})}
	q.intake.filter = routing.For("", []routing.Binding{{Key: "a"}})
	var stored window.Progress
	store := func(most int) {
		stored.Apply(q.window.TakeChange())
		if q.window.Stored(); stored.Runs.Len() > most {
			t.Fatalf("%d runs are stored at offset %d", stored.Runs.Len(), q.window.Next())
		}
	}
	for q.unread() < int64(len(records)) {
		must(t, q.admitBatch(logged(b), 0))
		store(boundStep + 1)                                             // one for each open record
		q.window.Compacted(window.Span{First: 1, Last: q.window.Next()}) // all but the first record finish
		store(1)
	}
}
