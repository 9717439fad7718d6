package partition

import (
	"errors"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	maxRefusals = 1024
	// refusalExpiry outlasts the requests that a client had in flight with the refused one.
	refusalExpiry = 30 * time.Second
)

// refusals remembers the unknown producers whose first batch failed with a retriable error. An
// unknown producer may start at any sequence, so without this the batch pipelined behind the
// refused one could be accepted first, out of order.
type refusals struct {
	mu   sync.Mutex
	byID map[int64]refusal
}

type refusal struct {
	batch.Producer
	at time.Time
}

// precedes reports whether the refused batch comes before from's.
func (r refusal) precedes(from batch.Producer) bool {
	ahead := (from.Sequence - r.Sequence) & math.MaxInt32
	return from.Epoch == r.Epoch && ahead > 0 && ahead < math.MaxInt32/2 && time.Since(r.at) < refusalExpiry
}

func (p *Partition) noteRefusal(from batch.Producer, cause error) {
	if from.ID < 0 || !kerr.IsRetriable(cause) && !errors.Is(cause, kerr.ConcurrentTransactions) {
		return
	}
	p.mu.Lock()
	known := p.state.producers.producerState(from.ID).sequenced
	p.mu.Unlock()
	if known {
		return
	}
	r := &p.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier, noted := r.byID[from.ID]
	if noted && earlier.precedes(from) || !noted && len(r.byID) >= maxRefusals {
		return
	}
	if r.byID == nil {
		r.byID = make(map[int64]refusal)
	}
	r.byID[from.ID] = refusal{from, time.Now()}
}

// check refuses an unknown producer's batch if an earlier one is to be retried.
func (r *refusals) check(from batch.Producer) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if earlier, noted := r.byID[from.ID]; noted && earlier.precedes(from) {
		return kafkaerr.New(kerr.OutOfOrderSequenceNumber,
			"producer %d sent sequence %d, but its batch with sequence %d was refused and comes first", from.ID, from.Sequence, earlier.Sequence)
	}
	return nil
}

// freeIdle forgets the refusals that have expired.
func (r *refusals) freeIdle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byID, func(_ int64, r refusal) bool { return time.Since(r.at) >= refusalExpiry })
	if len(r.byID) == 0 {
		r.byID = nil
	}
}
