package bench

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"
)

func TestAuditFindsEachFault(t *testing.T) {
	const (
		failed    = 4
		garbled   = 5
		truncated = 6
		foreign   = 7
	)
	for name, test := range map[string]struct {
		read []int
		want Faults
	}{
		"none":                 {[]int{0, 1, 2, 3}, Faults{}},
		"a failed send landed": {[]int{0, 1, 2, 3, failed}, Faults{}},
		"lost in the middle":   {[]int{0, 2, 3}, Faults{Lost: 1}},
		"lost at the end":      {[]int{0, 1}, Faults{Lost: 2}},
		"lost and doubled":     {[]int{0, 1, 1, 3}, Faults{Lost: 1, Duplicated: 1}},
		"swapped":              {[]int{0, 2, 1, 3, 1}, Faults{Reordered: 1, Duplicated: 1}},
		"damaged":              {[]int{garbled, truncated, foreign, 1, 2, 3}, Faults{Lost: 1, Corrupt: 3}},
	} {
		c := newCollector(Scenario{Size: 64, Partitions: 1, Duration: time.Second})
		values := make([][]byte, foreign+1)
		for seq := range failed + 1 {
			values[seq] = make([]byte, 64)
			c.issue(values[seq], 0, 0)
			var err error
			if seq == failed {
				err = errors.New("refused")
			}
			c.answered(values[seq], 0, 0, err)
		}
		values[garbled], values[truncated], values[foreign] = slices.Clone(values[0]), values[0][:5], make([]byte, 64)
		values[garbled][63]++
		c.payloads.fill(values[foreign], 0, 1<<60, 0)
		for _, i := range test.read {
			c.received(values[i], 0, 0)
		}
		test.want.Failed = 1
		if r := c.result(); r.Faults != test.want || r.err() == nil || r.Produce.RecordsPerSecond != 4 {
			t.Errorf("%s: got %+v, want %+v and 4 records a second", name, r, test.want)
		}
	}
}

// simulate runs s against a system that answers at once, but for one freeze.
func simulate(t *testing.T, s Scenario, freezeAt, freeze time.Duration) (r *Result) {
	synctest.Test(t, func(t *testing.T) {
		c, plan, value := newCollector(s), &schedule{scenario: s, start: time.Now()}, make([]byte, s.Size)
		for due, _, ok := plan.next(t.Context()); ok; due, _, ok = plan.next(t.Context()) {
			c.issue(value, 0, due)
			if due == freezeAt {
				time.Sleep(freeze)
			}
			c.answered(value, 0, plan.elapsed(), nil)
			c.received(value, 0, plan.elapsed())
		}
		c.unsent = plan.owed()
		r = c.result()
	})
	return r
}

var paced = Scenario{Size: 100, Rate: 1000, Partitions: 1, Warmup: 3 * time.Second, Duration: 10 * time.Second}

func TestFreezeShowsInTheLatencyOfAllThatItHeldUp(t *testing.T) {
	r := simulate(t, paced, 5*time.Second, 2*time.Second)
	for _, flow := range []Flow{r.Produce, r.Consume} {
		if (flow.P99-1900*time.Millisecond).Abs() > 5*time.Millisecond || flow.P50 != 0 || flow.BytesPerSecond != 100_000 {
			t.Errorf("got %+v", flow)
		}
	}
	if r.Sent != 13_000 || r.err() != nil {
		t.Errorf("sent %d, with %v", r.Sent, r.err())
	}
}

func TestWarmupIsLeftOut(t *testing.T) {
	if r := simulate(t, paced, 0, 2*time.Second); r.Produce != (Flow{RecordsPerSecond: 1000, BytesPerSecond: 100_000}) {
		t.Errorf("got %+v", r.Produce)
	}
}

func TestBacklogDoesNotFlatterThroughput(t *testing.T) {
	if got := simulate(t, paced, 0, 5*time.Second).Produce.RecordsPerSecond; got != 1000 {
		t.Errorf("with a backlog from the warm-up: %v a second, want 1000", got)
	}
	if got := simulate(t, paced, 12*time.Second, 3500*time.Millisecond).Produce.RecordsPerSecond; got != 800 {
		t.Errorf("with a backlog at the end: %v a second, want 800", got)
	}
}

func TestRateThatCannotBeKeptIsAFault(t *testing.T) {
	if r := simulate(t, paced, 12*time.Second, time.Minute); r.Faults != (Faults{Unsent: 999}) || r.err() == nil {
		t.Errorf("got %+v", r.Faults)
	}
}

func TestPayloadsDoNotCompress(t *testing.T) {
	const size = 1 << 10
	p, batch := newPayloads(size), make([]byte, 1<<20)
	for seq := range len(batch) / size {
		p.fill(batch[seq*size:][:size], 3, uint64(seq), 0)
	}
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	if packed := len(encoder.EncodeAll(batch, nil)); packed < len(batch)*98/100 {
		t.Errorf("%d bytes compress to %d", len(batch), packed)
	}
}
