package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
)

func xerial(data []byte, blockBytes int) []byte {
	out := []byte(xerialMark + "\x00\x00\x00\x01\x00\x00\x00\x01")
	for chunk := range slices.Chunk(data, blockBytes) {
		block := snappy.Encode(nil, chunk)
		out = append(binary.BigEndian.AppendUint32(out, uint32(len(block))), block...)
	}
	return out
}

// streamedZstd has no content size, as Java's producer writes it.
func streamedZstd(t *testing.T, data []byte) []byte {
	var out bytes.Buffer
	w, err := zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err == nil {
		err = writeAndClose(w, data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestEveryCodecAroundABuffersSize(t *testing.T) {
	for _, size := range []int{10, tiers[0].size - 20, tiers[0].size + 100, tiers[0].size + 300<<10} {
		r := Record{Value: bytes.Repeat([]byte("0123456789"), size/10)}
		body := build(t, None, r)[HeaderBytes:]
		batches := []Batch{withBody(t, Snappy, 1, snappy.Encode(nil, body)), withBody(t, Snappy, 1, xerial(body, 32<<10)), withBody(t, Zstd, 1, streamedZstd(t, body))}
		for _, codec := range allCodecs {
			batches = append(batches, build(t, codec, r))
		}
		for _, b := range batches {
			if _, err := Validate(b, anySize); err != nil {
				t.Fatalf("%s, %d bytes: %v", b.Codec(), size, err)
			}
			same := false
			if err := b.Each(func(got Record) bool { same = bytes.Equal(got.Value, r.Value); return true }); err != nil || !same {
				t.Errorf("%s, %d bytes: the value changed (%v)", b.Codec(), size, err)
			}
		}
	}
}

func TestBrokenCompressionIsRefused(t *testing.T) {
	body := sample(t, None)[HeaderBytes:]
	repetitive := build(t, None, Record{Value: make([]byte, 100_000)})[HeaderBytes:]
	batches := []Batch{
		withBody(t, Snappy, 3, append(xerial(body, 100), 0xff, 0xff, 0xff, 0xff)),
		withBody(t, Snappy, 1, s2.Encode(nil, repetitive)),
	}
	for _, codec := range allCodecs[1:] {
		whole := sample(t, codec)[HeaderBytes:]
		for cut := range whole {
			batches = append(batches, withBody(t, codec, 3, whole[:cut]))
		}
		batches = append(batches, withBody(t, codec, 3, body))
	}
	for _, b := range batches {
		if _, err := Validate(b, anySize); !errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("%s, %d bytes: %v", b.Codec(), len(b)-HeaderBytes, err)
		}
	}
}

func TestBombsAreRefused(t *testing.T) {
	zeros := make([]byte, 1<<20)
	bombs := []Batch{withBody(t, Snappy, 1, slices.Concat(xerial(nil, 1), bytes.Repeat(xerial(zeros, len(zeros))[xerialHeaderBytes:], 65)))}
	for _, codec := range []Codec{Gzip, LZ4, Zstd} {
		frame, err := Compression{Codec: codec}.compress(nil, zeros, len(zeros))
		if err != nil {
			t.Fatal(err)
		}
		bombs = append(bombs, withBody(t, codec, 1, bytes.Repeat(frame, 1024)))
	}
	bombs = append(bombs, withBody(t, Zstd, 1, bytes.Repeat(streamedZstd(t, zeros), 1024)))
	for _, b := range bombs {
		if _, err := Validate(b, anySize); !errors.Is(err, kerr.MessageTooLarge) {
			t.Errorf("%s: %v", b.Codec(), err)
		}
	}
	if !budget.TryAcquire(expandBudget) {
		t.Fatal("a refusal kept its share of the budget")
	}
	budget.Release(expandBudget)
}

func TestLengthFieldsAllocateNothing(t *testing.T) {
	const zstdMagic, emptyLastBlock = "\x28\xb5\x2f\xfd", "\x01\x00\x00"
	for name, b := range map[string]Batch{
		"snappy length": withBody(t, Snappy, 1, binary.AppendUvarint(nil, 60<<20)),
		"zstd size":     withBody(t, Zstd, 1, []byte(zstdMagic+"\xa0\x00\x00\xc0\x03"+emptyLastBlock)),
		"zstd window":   withBody(t, Zstd, 1, []byte(zstdMagic+"\x00\x90"+emptyLastBlock)),
	} {
		runtime.GC() // twice, to empty the pools
		runtime.GC()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Validate(b, anySize)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, kerr.InvalidRecord) || allocated > 2*uint64(tiers[0].size) {
			t.Errorf("%s: allocated %d bytes, and gave %v", name, allocated, err)
		}
	}
}

func TestDecompressionWaitsForTheBudget(t *testing.T) {
	b := sample(t, Gzip)
	synctest.Test(t, func(t *testing.T) {
		if err := budget.Acquire(t.Context(), expandBudget); err != nil {
			t.Fatal(err)
		}
		done := make(chan error, 1)
		go func() { _, err := Validate(b, anySize); done <- err }()
		synctest.Wait()
		if len(done) > 0 {
			t.Error("finished with the budget spent")
		}
		budget.Release(expandBudget)
		if err := <-done; err != nil {
			t.Fatal(err)
		}
	})
}

func TestFilter(t *testing.T) {
	for _, codec := range allCodecs {
		for _, c := range []struct {
			keep    []int64
			want    string
			maxTime int64
		}{
			{[]int64{0, 1, 2}, "0@1000 a=one, 1@3000 =null, 2@500 c=", 3000},
			{[]int64{0, 2}, "0@1000 a=one, 2@500 c=", 1000},
			{[]int64{0, 1}, "0@1000 a=one, 1@3000 =null", 3000},
			{[]int64{2}, "2@500 c=", 500},
			{nil, "", 3000},
		} {
			b, err := sample(t, codec).Filter(Compression{}, func(r Record) bool { return slices.Contains(c.keep, r.Offset) })
			if err == nil {
				_, err = Parse(b)
			}
			if err != nil {
				t.Fatal(err)
			}
			if got := describe(t, b); got != c.want || b.MaxTime() != c.maxTime || b.LastOffset() != 2 {
				t.Errorf("%s, keeping %v: %s, greatest time %d, last offset %d", codec, c.keep, got, b.MaxTime(), b.LastOffset())
			}
			if len(c.keep) > 0 && b.Codec() != codec {
				t.Errorf("%s became %s", codec, b.Codec())
			}
		}
	}
}

func TestAFaultInADecoderReturnsItsBudget(t *testing.T) {
	defer func() {
		if recover() == nil || !budget.TryAcquire(expandBudget) {
			t.Fatal("the budget is not whole after a fault")
		}
		budget.Release(expandBudget)
	}()
	_, _, _ = tiers[0].decode(func(_, _ []byte) ([]byte, error) { panic("fault") }, nil)
}
