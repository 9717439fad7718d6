package window_test

import (
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const hour = 3_600_000

var crowdRules = window.Rules{
	Lock: time.Minute, MaxLocks: 20_000, MaxOpen: window.MaxOpen, MaxAttempts: 10_000, Backoff: time.Hour,
	DeadLetters: window.Address{Topic: "dead"}, Level2: true, Expire: true,
}

// store commits all of a window's changes.
func store(w *window.Window, into *window.Progress) (changes []window.Change) {
	for w.Changed() {
		changes = append(changes, w.TakeChange())
		into.Apply(changes[len(changes)-1])
		w.Stored()
	}
	return changes
}

// fetch is what a queue does for a worker, on an endless log. entry may be nil.
func fetch(w *window.Window, want int, entry func(offset int64) window.Entry) []window.Delivery {
	for w.Ready() < want && w.HasRoom() && entry != nil {
		w.Admit(entry(w.Next()))
	}
	w.Promote(want)
	taken, _ := w.Acquire(1, window.Span{Last: w.Next()}, want)
	return taken
}

func plain(offset int64) window.Entry { return window.Entry{Offset: offset} }

func answer(t testing.TB, w *window.Window, s window.Span, verdict int8, f queuemsg.Failure) {
	if err := w.Acknowledge(1, []window.Ack{{Span: s, Verdicts: []int8{verdict}, Failure: f}}); err != nil {
		t.Fatal(err)
	}
}

// crowd returns a window in which n records wait, each for a time of its own after the first hour.
// Between any two lies one that was accepted.
func crowd(t testing.TB, n int64, entry func(int64) window.Entry) (*window.Window, *window.Progress) {
	w, stored := window.New(window.Progress{}, crowdRules), new(window.Progress)
	for offset := range 2 * n {
		taken := fetch(w, 1, entry)
		if len(taken) != 1 || taken[0].First != offset {
			t.Fatalf("with %d waiting, a fetch got %v", offset/2, taken)
		}
		delay := time.Hour + time.Duration(offset/2*7919%n)*time.Millisecond
		if answer(t, w, taken[0].Span, window.Release-int8(offset%2), queuemsg.Failure{Delay: delay, HasDelay: true}); offset%1000 == 0 {
			store(w, stored)
		}
	}
	store(w, stored)
	return w, stored
}

func TestFreshRecordsPassACrowdOfRetries(t *testing.T) {
	t.Parallel()
	const n = 2 * window.BaseOpen
	_, stored := crowd(t, n, plain)
	stored.Runs.Pack()
	if data, _ := json.Marshal(stored); len(data) > 20*n {
		t.Errorf("%d retries are stored in %d bytes", n, len(data))
	}
	rules, reads := crowdRules, 0
	rules.Adopt = true
	w := window.New(throughJSON(t, *stored), rules)
	taken := fetch(w, 10, func(offset int64) window.Entry { reads++; return plain(offset) })
	if want := []window.Delivery{{Span: window.Span{First: 2 * n, Last: 2*n + 9}, Attempt: 1}}; !slices.Equal(taken, want) || reads > 11 {
		t.Fatalf("a new leader read %d records, and handed out %v", reads, taken)
	}

	w.Advance(hour + n)
	for _, want := range []int{1, 7, 100} {
		var attempts [3]int64
		for range 10 {
			for _, d := range fetch(w, want, plain) {
				attempts[d.Attempt] += d.Len()
			}
		}
		if attempts[1] != int64(5*want) || attempts[2] != attempts[1] {
			t.Errorf("ten fetches of %d got %d fresh records and %d retries", want, attempts[1], attempts[2])
		}
	}
	if before := w.Locked(); len(fetch(w, 1000, nil)) == 0 || w.Locked() != before+1000 {
		t.Errorf("without fresh records, a fetch of 1000 got %d", w.Locked()-before)
	}
}

func TestFreshRecordsPassAFailingKey(t *testing.T) {
	t.Parallel()
	const n = 2 * window.BaseOpen
	keyed := func(offset int64) window.Entry { return window.Entry{Offset: offset, Key: uint64(1 + offset/n)} }
	w := window.New(window.Progress{}, crowdRules)
	answer(t, w, fetch(w, 1, keyed)[0].Span, window.Release, queuemsg.Failure{})
	if taken := fetch(w, 1, keyed); len(taken) != 1 || taken[0].First != n {
		t.Fatalf("handed out %v", taken)
	}
}

func TestChangesAndDeadLettersStayBounded(t *testing.T) {
	t.Parallel()
	const n = 30_000
	check := func(changes []window.Change) {
		t.Helper()
		for _, c := range changes {
			if data, _ := json.Marshal(c); len(data) > 3<<19 || c.Dead != int64(len(c.Letters)) {
				t.Fatalf("a change has %d bytes, and %d letters for %d dead", len(data), len(c.Letters), c.Dead)
			}
		}
	}
	publish := func(w *window.Window) {
		letters, first := w.Letters()
		w.Published(first + int64(len(letters)) - 1)
	}

	w, stored := crowd(t, n, func(offset int64) window.Entry { return window.Entry{Offset: offset, Expires: hour + n} })
	w.Advance(hour + n)
	check(store(w, stored))
	if taken := fetch(w, 10, nil); len(stored.Letters) > n/2 || len(taken) > 0 || w.FreeLocks() == 0 {
		t.Fatalf("as all expired, %d letters were stored, %v handed out, and %d locks free", len(stored.Letters), taken, w.FreeLocks())
	}
	for len(stored.Letters) > 0 {
		publish(w)
		check(store(w, stored))
	}
	if stored.Dead != n || stored.Start != 2*n {
		t.Fatalf("%d are dead, and the start is %d", stored.Dead, stored.Start)
	}

	answer(t, w, fetch(w, 10_000, plain)[0].Span, window.Reject, queuemsg.Failure{Error: strings.Repeat("<", queuemsg.MaxErrorBytes)})
	check(store(w, stored))
	if taken := fetch(w, 1, plain); len(stored.Letters) != 10_000 || len(taken) > 0 {
		t.Fatalf("with %d letters unpublished, %v were handed out", len(stored.Letters), taken)
	}
	if publish(w); len(fetch(w, 1, plain)) == 0 {
		t.Fatal("deliveries did not resume")
	}
}

func TestDeletingACrowdIsOneRun(t *testing.T) {
	t.Parallel()
	w, stored := crowd(t, 1000, plain)
	w.Trim(2000)
	if changes := store(w, stored); len(changes[0].Runs) != 1 || stored.Lost != 1000 || stored.Start != 2000 {
		t.Fatalf("%d runs counted %d as lost, and moved the start to %d", len(changes[0].Runs), stored.Lost, stored.Start)
	}
}

// The model of a window is too small to fill a chunk of runs.
func TestRunsMatchModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var p window.Progress
		model := make([]window.Outcome, 1500)
		set := func(c *window.Change, first, last int64, attempts int16) {
			o := window.Outcome{Attempts: attempts, Due: int64(attempts) << 40, Expires: int64(attempts % 2)}
			if attempts == 0 {
				o.Done = true
			}
			c.Runs = append(c.Runs, window.Run{Span: window.Span{First: first, Last: last}, Outcome: o})
			for offset := first; offset <= last; offset++ {
				model[offset] = o
			}
		}
		for range 4 {
			before := p.Clone()
			kept := slices.Collect(before.Runs.All())
			var c window.Change
			for range rapid.IntRange(1, 3).Draw(t, "sweeps") {
				size, gap := rapid.SampledFrom([]int64{1, 1, 3, 400}).Draw(t, "size"), rapid.SampledFrom([]int64{0, 1, 150}).Draw(t, "gap")
				kinds := rapid.Int64Range(1, 3).Draw(t, "kinds")
				for first := rapid.Int64Range(1, 1400).Draw(t, "first"); first+size <= 1500; first += size + gap {
					set(&c, first, first+size-1, int16(first%kinds))
				}
			}
			p.Apply(c)
			p.Runs.Pack()
			var want []window.Run
			for i, o := range model {
				if n := len(want) - 1; n >= 0 && want[n].Last == int64(i-1) && want[n].Outcome == o {
					want[n].Last++
				} else if o != (window.Outcome{}) {
					want = append(want, window.Run{Span: window.Span{First: int64(i), Last: int64(i)}, Outcome: o})
				}
			}
			if got := slices.Collect(throughJSON(t, p).Runs.All()); !slices.Equal(got, want) || !slices.Equal(slices.Collect(before.Runs.All()), kept) {
				t.Fatalf("a clone has changed, or the runs are %v, want %v", got, want)
			}
		}
	})
}

func heapBytes() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// BenchmarkWaiting measures a window and one replica's Progress while records wait, as scattered
// as they can be. An operation fetches, answers and stores 100 records.
func BenchmarkWaiting(b *testing.B) {
	for _, c := range []struct {
		name  string
		n     int64
		entry func(int64) window.Entry
	}{
		{"none", 0, plain}, {"thousand", 1000, plain}, {"million", 1_000_000, plain},
		{"million with keys and expiry", 1_000_000, func(offset int64) window.Entry {
			return window.Entry{Offset: offset, Key: uint64(offset + 1), Expires: 1 << 50}
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			before := heapBytes()
			w, stored := crowd(b, c.n, c.entry)
			heap, now := heapBytes()-before, int64(0)
			rounds := func(b *testing.B, step int64, entry func(int64) window.Entry, verdict int8) {
				for b.Loop() {
					now += step
					w.Advance(now)
					for _, d := range fetch(w, 100, entry) {
						answer(b, w, d.Span, verdict, queuemsg.Failure{})
					}
					store(w, stored)
				}
			}
			b.Run("fresh", func(b *testing.B) { rounds(b, 0, c.entry, window.Accept) })
			if c.n == 0 {
				return
			}
			b.Run("failover", func(b *testing.B) {
				rules := crowdRules
				rules.Adopt = c.entry(0).Key == 0
				stored.Runs.Pack()
				for b.Loop() {
					fetch(window.New(throughJSON(b, stored.Clone()), rules), 1, c.entry)
				}
				data, _ := json.Marshal(stored)
				b.ReportMetric(float64(len(data))/float64(c.n), "stored-B/record")
				b.ReportMetric(heap/float64(c.n), "heap-B/record")
			})
			w.Rules.MaxAttempts = 1<<15 - 1
			b.Run("retries", func(b *testing.B) { rounds(b, 2*hour, nil, window.Release) })
		})
	}
}
