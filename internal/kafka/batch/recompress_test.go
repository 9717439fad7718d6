package batch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func recompress(t *testing.T, b Batch, to Compression) Batch {
	t.Helper()
	out, release, err := b.Recompress(t.Context(), to, MaxRecordsBytes)
	if err != nil {
		t.Fatalf("%s to %v: %v", b.Codec(), to, err)
	}
	release()
	return out
}

func checkBudgetsAreWhole(t *testing.T) {
	t.Helper()
	if !recompressing.TryAcquire(recompressBudget) || !budget.TryAcquire(expandBudget) {
		t.Fatal("a share of a budget was not given back")
	}
	recompressing.Release(recompressBudget)
	budget.Release(expandBudget)
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// events returns records that compress well, and better with more effort.
func events(count int) (records []Record) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range count {
		value := fmt.Appendf(nil, `{"user":%d,"page":"/items/%d","agent":"browser %d"}`, random.IntN(50), random.IntN(200), random.IntN(5))
		records = append(records, Record{Time: int64(i % 7), Key: fmt.Append(nil, i), Value: value}.WithHeader("h", nil))
	}
	return records
}

func TestRecompressChangesOnlyTheCodec(t *testing.T) {
	records := append(events(1000), Record{Value: noise(300 << 10)}, Record{})
	for _, appendTime := range []bool{false, true} {
		sent := func(codec Codec) Batch {
			b := build(t, codec, records...).Transactional()
			if b.SetProducer(Producer{ID: 7, Epoch: 3, Sequence: 11}); appendTime {
				b.SetAppendTime(12345)
			}
			return b
		}
		want := sent(None)
		for _, from := range allCodecs {
			for _, to := range allCodecs {
				b, err := Parse(recompress(t, sent(from), Compression{Codec: to}))
				if err != nil || b.Codec() != to || !bytes.Equal(recompress(t, b, Compression{}), want) {
					t.Fatalf("%s to %s changed the batch (%v)", from, to, err)
				}
				got, err := kgo.DefaultDecompressor().Decompress(b[HeaderBytes:], kgo.CompressionCodecType(to))
				if err != nil || !bytes.Equal(got, want[HeaderBytes:]) {
					t.Errorf("%s to %s: a consumer reads other records (%v)", from, to, err)
				}
			}
		}
	}
	checkBudgetsAreWhole(t)
}

func TestLevelsTakeEffect(t *testing.T) {
	plain := build(t, None, events(2000)...)
	for codec, levels := range map[Codec][2]int{Gzip: {1, 9}, LZ4: {9, 17}, Zstd: {-131072, 22}} {
		fast, hard := Compression{codec, levels[0]}, Compression{codec, levels[1]}
		b := recompress(t, plain, fast)
		if small := recompress(t, plain, hard); len(small) >= len(b) {
			t.Errorf("%v gives %d bytes, and %v gives %d", fast, len(b), hard, len(small))
		}
		filter := func(preferred Compression) Batch {
			kept, err := b.Filter(preferred, func(r Record) bool { return r.Offset > 0 })
			if err != nil || kept.Codec() != codec {
				t.Fatalf("filtering %s with %v: %v", codec, preferred, err)
			}
			return kept
		}
		if len(filter(hard)) >= len(filter(fast)) {
			t.Errorf("filtering ignores the level of %s", codec)
		}
		if !bytes.Equal(filter(Compression{Snappy, 22}), filter(Compression{})) {
			t.Errorf("filtering %s takes another codec's level", codec)
		}
	}
}

func TestRecompressKeepsToTheLimit(t *testing.T) {
	for _, to := range allCodecs {
		b := build(t, Gzip, events(100)...)
		size := len(recompress(t, b, Compression{Codec: to}))
		if _, _, err := b.Recompress(t.Context(), Compression{Codec: to}, size-1); !errors.Is(err, kerr.MessageTooLarge) {
			t.Errorf("%s, one byte over: %v", to, err)
		}
		_, release, err := b.Recompress(t.Context(), Compression{Codec: to}, size)
		if err != nil {
			t.Fatalf("%s, at the limit: %v", to, err)
		}
		release()
	}
	checkBudgetsAreWhole(t)
}

// Only zstd's window sees that the noise repeats, so the other codecs would make 10 MiB of it.
func TestABombIsNotWrittenOut(t *testing.T) {
	bomb := build(t, Zstd, Record{Value: bytes.Repeat(noise(128<<10), 80)})
	records := recompress(t, bomb, Compression{})[HeaderBytes:]
	for _, to := range []Codec{None, Gzip, Snappy, LZ4} {
		if _, _, err := bomb.Recompress(t.Context(), Compression{Codec: to}, 256<<10); !errors.Is(err, kerr.MessageTooLarge) {
			t.Errorf("%s: %v", to, err)
		}
		if spent := allocated(func() { _, _ = Compression{Codec: to}.compress(nil, records, 256<<10) }); spent > 4<<20 {
			t.Errorf("%s allocated %d bytes", to, spent)
		}
	}
	checkBudgetsAreWhole(t)
}

func allocated(by func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	by()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestEncodersFitTheirCharge(t *testing.T) {
	records := bytes.Repeat(build(t, None, events(2000)...), 2)
	out := make([]byte, 0, len(records))
	for _, c := range []Compression{{Gzip, 1}, {Gzip, 9}, {Snappy, 0}, {LZ4, 1}, {Zstd, 1}, {Zstd, 3}, {Zstd, 9}, {Zstd, 22}} {
		runtime.GC() // twice, to empty the pools
		runtime.GC()
		if spent := allocated(func() { _, _ = c.compress(out, records, len(records)) }); spent > c.encoderBytes() {
			t.Errorf("%v allocated %d bytes, and is charged %d", c, spent, c.encoderBytes())
		}
	}
}

func TestResultsHoldTheBudgetUntilReleased(t *testing.T) {
	const size = 11 << 20
	// Not zstd: its pooled decoders have a channel, which must not leave the bubble.
	bomb := build(t, Gzip, Record{Value: make([]byte, size-100)})
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var releases []func()
		for range recompressBudget / size {
			_, release, err := bomb.Recompress(ctx, Compression{}, size)
			if err != nil {
				t.Fatal(err)
			}
			releases = append(releases, release)
		}
		if _, _, err := bomb.Recompress(ctx, Compression{}, size); !errors.Is(err, kerr.RequestTimedOut) {
			t.Fatalf("with the budget spent: %v", err)
		}
		var waiting sync.WaitGroup
		defer waiting.Wait()
		waiting.Go(func() { recompress(t, bomb, Compression{}) })
		synctest.Wait()
		if !budget.TryAcquire(expandBudget) {
			t.Fatal("a waiting recompression holds up decompression")
		}
		budget.Release(expandBudget)
		for _, release := range releases {
			release()
		}
	})
	checkBudgetsAreWhole(t)
}

func TestMaxDecompressedBytes(t *testing.T) {
	const framing = 6 // attributes, two deltas, two lengths and the header count
	records := []Record{{Value: make([]byte, 50-framing)}, {Value: make([]byte, 51-framing)}, {}}
	rules := Rules{MaxBytes: 1000, MaxDecompressedBytes: 50}
	for _, codec := range allCodecs[1:] {
		_, err := Validate(build(t, codec, records...), rules)
		if bad, ok := errors.AsType[*BadRecords](err); !ok || !errors.Is(err, kerr.InvalidRecord) || len(bad.Records) != 1 || bad.Records[0].Index != 1 {
			t.Errorf("%s: %v", codec, err)
		}
	}
	if _, err := Validate(build(t, None, records...), rules); err != nil {
		t.Errorf("an uncompressed batch: %v", err)
	}
}
