package load

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
)

func paced() Spec {
	s := Default()
	s.Size, s.Rate, s.Partitions, s.Warmup, s.Duration = 100, 1000, 1, 3*time.Second, 10*time.Second
	return s
}

func perSecond(f Flow) float64 { return float64(f.Records) / f.Seconds }

func TestAuditFindsEachFault(t *testing.T) {
	const failed, garbled, truncated, foreign = 4, 5, 6, 7
	spec := paced()
	spec.Pattern, spec.Warmup, spec.Count = Produce, 0, failed+1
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
		o := simulate(t, spec, &memory{refuse: failed + 1, tamper: func(log [][]byte) (read [][]byte) {
			log = append(log, slices.Clone(log[0]), log[0][:5], make([]byte, spec.Size))
			log[garbled][spec.Size-1]++
			for _, i := range test.read {
				read = append(read, log[i])
			}
			return read
		}})
		if test.want.Failed = 1; o.Faults != test.want || o.Err() == nil || o.Send.Records != 4 {
			t.Errorf("%s: got %+v and %d records, want %+v and 4", name, o.Faults, o.Send.Records, test.want)
		}
	}
}

func TestFreezeShowsInTheLatencyOfAllThatItHeldUp(t *testing.T) {
	o := simulate(t, paced(), &memory{freezeAt: 5 * time.Second, freeze: 2 * time.Second})
	for _, flow := range []Flow{o.Send, o.Receive} {
		if p50, p99 := flow.Latency.Percentile(50), flow.Latency.Percentile(99); math.Abs(p99-1900) > 5 || p50 != 0 || perSecond(flow) != 1000 {
			t.Errorf("p50 %v ms and p99 %v ms at %v a second", p50, p99, perSecond(flow))
		}
	}
	if o.Sent != 13_000 || o.Err() != nil {
		t.Errorf("sent %d, with %v", o.Sent, o.Err())
	}
}

func TestWarmupIsLeftOut(t *testing.T) {
	if o := simulate(t, paced(), &memory{freeze: 2 * time.Second}); !slices.Equal(o.Send.Latency, Histogram{{0, 10_000}}) {
		t.Errorf("got %v", o.Send.Latency)
	}
}

func TestBacklogDoesNotFlatterThroughput(t *testing.T) {
	if got := perSecond(simulate(t, paced(), &memory{freeze: 5 * time.Second}).Send); got != 1000 {
		t.Errorf("with a backlog from the warm-up: %v a second, want 1000", got)
	}
	if got := perSecond(simulate(t, paced(), &memory{freezeAt: 12 * time.Second, freeze: 3500 * time.Millisecond}).Send); got != 800 {
		t.Errorf("with a backlog at the end: %v a second, want 800", got)
	}
}

func TestRateThatCannotBeKeptIsAFault(t *testing.T) {
	if o := simulate(t, paced(), &memory{freezeAt: 12 * time.Second, freeze: time.Minute}); o.Faults != (Faults{Unsent: 999}) {
		t.Errorf("got %+v", o.Faults)
	}
}

func TestProducersShareTheRateAndEveryGroupReadsAll(t *testing.T) {
	spec := paced()
	spec.Pattern, spec.Producers, spec.Groups, spec.Warmup, spec.Duration = FanOut, 3, 2, 0, time.Second
	if o := simulate(t, spec, &memory{}); perSecond(o.Send) != 1000 || perSecond(o.Receive) != 2000 || o.Receive.Latency.Percentile(100) != 0 || o.Err() != nil {
		t.Errorf("got %+v", o)
	}
}

func TestMaxBytesEndsBothPartsAtFullSpeed(t *testing.T) {
	spec := paced()
	spec.Rate, spec.Batch, spec.MaxBytes = 0, 1000, 50_000
	if o := simulate(t, spec, &memory{perBurst: time.Millisecond}); o.Sent != 1000 || o.Send.Records != 500 || perSecond(o.Send) != 10_000 {
		t.Errorf("sent %d, and measured %+v", o.Sent, o.Send)
	}
}

func TestDelayGivesLatenessAndEarlyRecords(t *testing.T) {
	spec := paced()
	spec.Pattern, spec.Warmup, spec.Duration = Delay, 0, 100*time.Millisecond
	if o := simulate(t, spec, &memory{lag: spec.Delay + 2*time.Millisecond}); !slices.Equal(o.Receive.Latency, Histogram{{2000, 100}}) || o.Err() != nil {
		t.Errorf("got %v, with %v", o.Receive.Latency, o.Err())
	}
	if o := simulate(t, spec, &memory{lag: spec.Delay - 2*time.Millisecond}); o.Faults != (Faults{Early: 100}) {
		t.Errorf("got %+v", o.Faults)
	}
}

func TestKeysAreAudited(t *testing.T) {
	spec := paced()
	spec.Pattern, spec.Keys, spec.Producers, spec.Warmup, spec.Count = Produce, 1000, 3, 0, 50
	// The stall makes several records due at once.
	m := &memory{perBurst: 10 * time.Millisecond}
	m.tamper = func(log [][]byte) [][]byte {
		m.keys[1], m.keys[2][keySize-1] = nil, m.keys[2][keySize-1]+1
		return log
	}
	if o := simulate(t, spec, m); o.Faults != (Faults{Corrupt: 2}) || o.Send.Records != 50 {
		t.Errorf("got %+v and %d records", o.Faults, o.Send.Records)
	}
}

func TestEveryKeyIsUsedAndKeepsItsPartition(t *testing.T) {
	for _, k := range []keys{{count: 23, partitions: 5}, {count: 3, partitions: 5}, {count: 7, partitions: 1}} {
		seen := map[uint64]bool{}
		for seq := range uint64(2000) {
			partition := k.draw()
			key := k.of(2*k.partitions+partition, seq)
			if seen[key] = true; key >= uint64(k.count) || int(key)%k.partitions != partition {
				t.Fatalf("%+v: key %d in partition %d", k, key, partition)
			}
		}
		if len(seen) != k.count {
			t.Errorf("%+v: %d keys were used", k, len(seen))
		}
	}
}

func TestOnlyTextPayloadsCompress(t *testing.T) {
	const size = 1 << 10
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	for kind, want := range map[string][2]int{"random": {98, 101}, "text": {10, 60}} {
		p, batch := newPayloads(Spec{Size: size, Payload: kind}), make([]byte, 1<<20)
		for seq := range len(batch) / size {
			p.fill(batch[seq*size:][:size], stamp{stream: 3, seq: uint64(seq)})
		}
		if percent := 100 * len(encoder.EncodeAll(batch, nil)) / len(batch); percent < want[0] || percent > want[1] {
			t.Errorf("%s compresses to %d%%", kind, percent)
		}
	}
}
