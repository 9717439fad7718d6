package delayq

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/kafka/batch"
)

const someTime = 1_800_000_000_000

// stage applies one batch of n records, appended at a time.
func stage(t testing.TB, s *state, now int64, n int, header string, value func(i int) int64) {
	t.Helper()
	stageEach(t, s, now, n, func(i int) string { return fmt.Sprint(header, "=", value(i)) })
}

// stageEach is stage for any headers, as withHeaders reads them.
func stageEach(t testing.TB, s *state, now int64, n int, headers func(i int) string) {
	t.Helper()
	records := make([]batch.Record, n)
	for i := range records {
		records[i] = withHeaders(headers(i))
	}
	b, err := batch.Build(batch.None, batch.Producer{ID: -1}, records...)
	if err == nil {
		b.Stamp(s.records.end, 1)
		err = s.applyBatch(b, now*int64(time.Millisecond))
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestCancelledRecordsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	const n = maxCancellations + 1
	s := new(state)
	stage(t, s, someTime, n+1, "x-delay", func(int) int64 { return maxDelayMillis })
	stage(t, s, someTime, 1, "x-cancel", func(int) int64 { return 0 })
	stage(t, s, someTime, n-1, "x-cancel", func(i int) int64 { return int64(i + 1) })
	if s.wheel.count != 1 || len(s.records.rows) > 2 || s.records.First() != n {
		t.Errorf("%d tickets and %d rows are left, from offset %d", s.wheel.count, len(s.records.rows), s.records.First())
	}
	if first, second := s.outcome(0, n+1), s.outcome(1, n+2); first != Forgotten || second != Cancelled {
		t.Errorf("the outcomes are %d and %d", first, second)
	}
	stage(t, s, someTime+cancellationMillis+1, 1, "x-delay", func(int) int64 { return 0 })
	if outcome := s.outcome(1, n+2); outcome != Forgotten || s.cancels.won != nil {
		t.Errorf("after an hour the outcome is %d, and %d are remembered", outcome, len(s.cancels.won))
	}
}

func TestDamagedStateIsRefused(t *testing.T) {
	t.Parallel()
	s := new(state)
	stage(t, s, someTime, 10, "x-delay", func(i int) int64 { return int64(i * i * i) })
	stage(t, s, someTime, 1, "x-cancel", func(int) int64 { return 5 })
	saved := s.frozen().appendTo(nil)
	for n := 1; n < len(saved); n++ {
		if _, err := decodeState(saved[:n]); err == nil {
			t.Fatalf("%d of %d bytes were taken for a state", n, len(saved))
		}
	}
	if _, err := decodeState(codec.Append(nil, formatVersion+1)); err == nil || !strings.Contains(err.Error(), "version 3") {
		t.Errorf("a later version gave %v", err)
	}
}

func TestAnOpenTransactionKeepsOnlyCancelsThatCanWin(t *testing.T) {
	t.Parallel()
	s := new(state)
	stage(t, s, someTime, 10, "x-delay", func(i int) int64 { return int64(i%2) * maxDelayMillis })
	var records []batch.Record
	for offset := range 100 {
		records = append(records, withHeaders(fmt.Sprint("x-cancel=", offset)))
	}
	b, err := batch.Build(batch.None, batch.Producer{ID: 1}, records...)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		b    batch.Batch
		want int64
	}{{b.Transactional(), 5}, {b, 10}, {batch.Marker{ProducerID: 1, Decision: 1}.Encode(0), 0}} {
		step.b.Stamp(s.records.end, 1)
		if err := s.applyBatch(step.b, someTime*int64(time.Millisecond)); err != nil {
			t.Fatal(err)
		}
		restored, err := decodeState(s.frozen().appendTo(nil))
		if err != nil || s.openCancels != step.want || restored.openCancels != step.want {
			t.Fatalf("%d cancels are kept, and %d once restored, want %d: %v", s.openCancels, restored.openCancels, step.want, err)
		}
	}
}

func TestWhatIsNotUnderstoodChangesNothing(t *testing.T) {
	t.Parallel()
	s := new(state)
	stage(t, s, someTime, 3, "x-delay", func(i int) int64 { return int64(i+1) * 10 })
	before := s.frozen().appendTo(nil)
	later := int64(someTime + 1000)

	b, err := batch.Build(batch.None, batch.Producer{ID: 1}, withHeaders("x-delay=5"), withHeaders("x-cancel=2"), withHeaders("x-every=60000"))
	if err != nil {
		t.Fatal(err)
	}
	b.Stamp(s.records.end, 1)
	for what, apply := range map[string]func() error{
		"a new instruction":   func() error { return s.applyBatch(b, later*int64(time.Millisecond)) },
		"a later note":        func() error { return s.applyNote(codec.Append(nil, formatVersion+1, later, 0)) },
		"a note's next field": func() error { return s.applyNote(codec.Append(note{sealThrough: later}.encode(), 7)) },
	} {
		if err := apply(); err == nil || !bytes.Equal(s.frozen().appendTo(nil), before) {
			t.Fatalf("%s gave %v, or changed the state", what, err)
		}
	}
}
