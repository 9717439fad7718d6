package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	anySize   = Rules{MaxBytes: 1 << 30}
	anonymous = Producer{ID: -1, Epoch: -1, Sequence: -1}
	allCodecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}
)

func build(t testing.TB, codec Codec, records ...Record) Batch {
	t.Helper()
	b, err := Build(codec, anonymous, records...)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func sample(t testing.TB, codec Codec) Batch {
	return build(t, codec,
		Record{Time: 1000, Key: []byte("a"), Value: []byte("one")},
		Record{Time: 3000, Key: []byte{}, Value: nil},
		Record{Time: 500, Key: []byte("c"), Value: []byte{}},
	)
}

// withBody returns a sealed batch that claims count records in body.
func withBody(t testing.TB, codec Codec, count int32, body []byte) Batch {
	b := append(sample(t, None)[:HeaderBytes], body...)
	b.setFlags(byte(codec))
	b.putInt32(countAt, count)
	b.putInt32(lastOffsetDeltaAt, count-1)
	b.seal()
	return b
}

// record frames a record whose fields after the attributes are all varints.
func record(fields ...int64) []byte {
	body := []byte{0}
	for _, f := range fields {
		body = binary.AppendVarint(body, f)
	}
	return appendField(nil, body)
}

func describe(t testing.TB, b Batch) string {
	t.Helper()
	var out []string
	err := b.Each(func(r Record) bool {
		s := fmt.Sprintf("%d@%d %s=%s", r.Offset, r.Time, text(r.Key), text(r.Value))
		for name, value := range r.Headers() {
			s += fmt.Sprintf(" %s:%s", name, text(value))
		}
		out = append(out, s)
		return true
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(out, ", ")
}

func text(b []byte) string {
	if b == nil {
		return "null"
	}
	return string(b)
}

func TestValidateRefuses(t *testing.T) {
	changed := func(change func(Batch)) Batch {
		b := sample(t, None)
		change(b)
		b.seal()
		return b
	}
	flipped := sample(t, None)
	flipped[len(flipped)-2] ^= 1
	shortLength := sample(t, None)
	shortLength.putInt32(lengthAt, -5)
	plain := record(0, 0, -1, -1, 0)

	for _, c := range []struct {
		name  string
		data  []byte
		code  *kerr.Error
		cause string
	}{
		{"nothing", nil, kerr.CorruptMessage, "0 bytes"},
		{"cut short", sample(t, None)[:70], kerr.CorruptMessage, "claims"},
		{"negative length", shortLength, kerr.CorruptMessage, "claims"},
		{"flipped bit", flipped, kerr.CorruptMessage, "checksum"},
		{"two batches", append(sample(t, None), sample(t, None)...), kerr.InvalidRecord, "one batch"},
		{"old format", changed(func(b Batch) { b[magicAt] = 1 }), kerr.InvalidRecord, "format 1"},
		{"control", changed(func(b Batch) { b.setFlags(controlBit) }), kerr.InvalidRecord, "control"},
		{"transactional", changed(func(b Batch) { b.setFlags(transactionalBit) }), kerr.InvalidRecord, "transaction"},
		{"client's append time", changed(func(b Batch) { b.setFlags(appendTimeBit) }), kerr.InvalidTimestamp, "LogAppendTime"},
		{"unknown codec", changed(func(b Batch) { b.setFlags(5) }), kerr.UnsupportedCompressionType, "codec 5"},
		{"wide range", changed(func(b Batch) { b.putInt32(lastOffsetDeltaAt, 9) }), kerr.InvalidRecord, "spans 10"},
		{"no sequence", changed(func(b Batch) { b.putInt64(producerIDAt, 7) }), kerr.InvalidRecord, "negative"},
		{"no records", withBody(t, None, 0, nil), kerr.InvalidRecord, "at least one"},
		{"too few records", withBody(t, None, 1<<31-1, plain), kerr.InvalidRecord, "holds 1"},
		{"too many records", withBody(t, None, 1, slices.Concat(plain, record(0, 1, -1, -1, 0))), kerr.InvalidRecord, "holds 2"},
		{"repeated offset", withBody(t, None, 2, slices.Concat(plain, plain)), kerr.InvalidRecord, "offset delta 0"},
		{"trailing byte", withBody(t, None, 1, slices.Concat(plain, []byte{0})), kerr.InvalidRecord, "record 1"},
		{"long key", withBody(t, None, 1, record(0, 0, 1<<30, -1, 0)), kerr.InvalidRecord, "malformed"},
		{"key of -2 bytes", withBody(t, None, 1, record(0, 0, -2, -1, 0)), kerr.InvalidRecord, "malformed"},
		{"wide varint", withBody(t, None, 1, record(0, 1<<32, -1, -1, 0)), kerr.InvalidRecord, "malformed"},
		{"many headers", withBody(t, None, 1, record(0, 0, -1, -1, 1<<31-1)), kerr.InvalidRecord, "malformed"},
		{"negative headers", withBody(t, None, 1, record(0, 0, -1, -1, -1)), kerr.InvalidRecord, "malformed"},
		{"null header name", withBody(t, None, 1, record(0, 0, -1, -1, 1, -1, -1)), kerr.InvalidRecord, "malformed"},
		{"slack in a record", withBody(t, None, 1, record(0, 0, -1, -1, 0, 0)), kerr.InvalidRecord, "malformed"},
	} {
		if _, err := Validate(c.data, anySize); !errors.Is(err, c.code) || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s: got %v, want %s naming %q", c.name, err, c.code.Message, c.cause)
		}
	}
}

func TestValidateAppliesTopicRules(t *testing.T) {
	b := sample(t, None)
	if _, err := Validate(b, Rules{MaxBytes: len(b), RequireKeys: true}); err != nil {
		t.Errorf("a batch at the limit, with an empty key: %v", err)
	}
	if _, err := Validate(b, Rules{MaxBytes: len(b) - 1}); !errors.Is(err, kerr.MessageTooLarge) {
		t.Errorf("a batch over the limit: %v", err)
	}
	if _, err := Validate(build(t, Gzip, Record{}), Rules{MaxBytes: 1000, RequireKeys: true}); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("a keyless record: %v", err)
	}
}

func TestValidateSetsTheGreatestTime(t *testing.T) {
	for appendTime, want := range map[int64]string{
		0:    "10@1000 a=one, 11@3000 =null, 12@500 c=",
		9000: "10@9000 a=one, 11@9000 =null, 12@9000 c=",
	} {
		b := sample(t, LZ4)
		b.putInt64(maxTimeAt, -1)
		b.seal()
		if _, err := Validate(b, Rules{MaxBytes: 1000, AppendTime: appendTime}); err != nil {
			t.Fatal(err)
		}
		b.Stamp(10, 4)
		if _, err := Parse(b); err != nil || b.MaxTime() != max(3000, appendTime) || b.LeaderEpoch() != 4 || b.LastOffset() != 12 {
			t.Errorf("greatest time %d, epoch %d, last offset %d, error %v", b.MaxTime(), b.LeaderEpoch(), b.LastOffset(), err)
		}
		if got := describe(t, b); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestReadsAnotherEncodersBatch(t *testing.T) {
	r := kmsg.Record{TimestampDelta64: 5, Key: []byte("k"), Headers: []kmsg.Header{{Key: "h", Value: []byte("v")}, {Key: "none"}}}
	r.Length = int32(len(r.AppendTo(nil)) - 1)
	b := Batch((&kmsg.RecordBatch{
		FirstOffset: 40, Magic: 2, FirstTimestamp: 100, MaxTimestamp: 105,
		ProducerID: 7, ProducerEpoch: 8, FirstSequence: 9, NumRecords: 1, Records: r.AppendTo(nil),
	}).AppendTo(nil))
	b.seal()
	if _, err := Validate(b, anySize); err != nil {
		t.Fatal(err)
	}
	if got, want := describe(t, b), "40@105 k=null h:v none:null"; got != want || b.Producer() != (Producer{7, 8, 9}) {
		t.Errorf("got %s from %v, want %s", got, b.Producer(), want)
	}
}

func TestValidateDoesNotAllocate(t *testing.T) {
	b := sample(t, None)
	if n := testing.AllocsPerRun(10, func() { _, _ = Validate(b, anySize) }); n != 0 {
		t.Errorf("%v allocations for an uncompressed batch", n)
	}
}

// FuzzValidate seals its input, so that changes get past the checksum.
func FuzzValidate(f *testing.F) {
	for _, codec := range allCodecs {
		f.Add([]byte(sample(f, codec)))
	}
	f.Add([]byte(withBody(f, Snappy, 3, xerial(sample(f, None)[HeaderBytes:], 10))))
	f.Add([]byte(withBody(f, None, 1, record(0, 0, -1, -1, 1, 0, -1))))
	f.Fuzz(func(t *testing.T, data []byte) {
		data = bytes.Clone(data)
		if len(data) >= HeaderBytes {
			Batch(data).seal()
		}
		b, err := Validate(data, anySize)
		if err != nil {
			if _, coded := errors.AsType[*kerr.Error](err); !coded {
				t.Fatalf("no error code in %v", err)
			}
			return
		}
		b.Stamp(0, 0)
		odd, err := b.Filter(Compression{}, func(r Record) bool { return r.Offset%2 == 1 })
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Parse(odd); err != nil || odd.Count() != b.Count()/2 {
			t.Fatalf("kept %d of %d records: %v", odd.Count(), b.Count(), err)
		}
		describe(t, odd)
	})
}

func BenchmarkValidate(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{100, 1024} {
		records := make([]Record, 256<<10/size)
		for i := range records {
			records[i].Value = make([]byte, size)
			for j := range size / 2 {
				records[i].Value[j] = byte(random.Uint32())
			}
		}
		for _, codec := range allCodecs {
			b.Run(fmt.Sprintf("%s/%dB", codec, size), func(b *testing.B) {
				data := build(b, codec, records...)
				b.SetBytes(int64(size * len(records)))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := Validate(data, anySize); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
