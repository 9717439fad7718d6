package partition

import (
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
)

// Only its history keeps the last transaction's marker, sent again, from ending this one.
func TestProducerWithAnOpenTransactionIsNeverForgotten(t *testing.T) {
	var s state
	apply := func(b batch.Batch, at time.Duration) {
		b.Stamp(s.highWatermark, 1)
		must(t, applyWhole(&s, log.Entry{Offset: s.highWatermark, Count: 1, AppendedAt: int64(at), Data: b}))
	}
	remembered := func(when string) {
		t.Helper()
		if h := s.producers.producerState(0); h.decision != 2 || !h.inTransaction || h.size != 1 {
			t.Fatalf("%s, the history is %+v", when, h)
		}
	}
	apply(batch.Marker{Commit: true, Decision: 2}.Encode(0), 0)
	apply(sequenced(0, 0, 0, "k=v").Transactional(), 0)
	for id := range int64(maxProducers) {
		applyFrom(t, &s, 1+id, 0, 0)
	}
	remembered("at the cap")
	equal(t, "producers at the cap", len(s.producers.byID), maxProducers)
	passTime(t, &s, 2*producerExpiry)
	remembered("after two days")
	equal(t, "producers after two days", len(s.producers.byID), 1)

	// Opening batches that were in flight together can pass the cap.
	for id := range int64(maxProducers) {
		apply(sequenced(1+id, 0, 0, "k=v").Transactional(), 2*producerExpiry)
	}
	s, err := decodeState(s.frozen().encode())
	must(t, err)
	remembered("among open transactions only")
}
