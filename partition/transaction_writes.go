package partition

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
)

// Verification is the transaction coordinator's answer on whether a producer's open transaction
// includes a partition.
type Verification struct {
	// Began orders the transaction among the producer's markers. It is positive, above the
	// batch.Marker.Decision of all its earlier transactions, and below that of this one.
	Began int64
	// Err is the coordinator's refusal, which AppendVerified returns.
	Err error
}

// NeedsVerification reports whether a batch would open a transaction on this partition, which the
// coordinator must verify first. Otherwise a batch that arrived after its transaction's marker
// would open a hanging transaction, and hold back the last stable offset for ever.
func (p *Partition) NeedsVerification(ctx context.Context, data []byte) bool {
	b := batch.Batch(data)
	if len(b) < batch.HeaderBytes || !b.IsTransactional() || b.Producer().ID < 0 {
		return false
	}
	l, err := p.serving(-1)
	if err != nil || l.acquire(ctx, len(b)) != nil {
		return true // or the batch would fail for good if this replica became leader before the append
	}
	defer l.release()
	return !l.producerState(b.Producer().ID).continues(b)
}

// checkTransaction checks a batch against its producer's transaction. began is from its
// Verification, or 0.
func (l *leader) checkTransaction(b batch.Batch, h *producerState, began int64) error {
	id := b.Producer().ID
	switch {
	case h.continues(b) || !h.inTransaction && !b.IsTransactional():
		return nil
	case h.inTransaction:
		return kafkaerr.New(kerr.InvalidTxnState, "producer %d has a transaction open on %s, and the batch is not part of it", id, l.p.name)
	case began <= h.decision:
		return kafkaerr.New(kerr.InvalidTxnState, "producer %d has no open transaction that includes %s", id, l.p.name)
	}
	l.p.mu.Lock()
	open, aborted := len(l.p.state.transactions.open), l.p.state.transactions.abortedCount
	l.p.mu.Unlock()
	if open >= maxOpenTransactions || aborted >= maxAborted {
		return kafkaerr.New(kerr.PolicyViolation, "%s holds %d open and %d aborted transactions, and the limits are %d and %d",
			l.p.name, open, aborted, maxOpenTransactions, maxAborted)
	}
	return nil
}

// EndTransaction writes a marker, and returns once it has committed. A marker
// that is already in the log, or older than one that is, writes nothing.
func (p *Partition) EndTransaction(ctx context.Context, m batch.Marker) error {
	l, err := p.serving(-1)
	if err != nil {
		return err
	}
	if m.ProducerID < 0 || m.Decision <= 0 {
		return kafkaerr.New(kerr.InvalidRequest, "a marker has producer %d and decision %d", m.ProducerID, m.Decision)
	}
	b := m.Encode(time.Now().UnixMilli())
	if err := l.acquire(ctx, len(b)); err != nil {
		return p.writeError(err)
	}
	proposal, err := l.writeMarker(b, m)
	l.release()
	if err == nil {
		_, err = proposal.Committed(ctx, 0)
	}
	if err != nil {
		return p.writeError(err)
	}
	return nil
}

// isTransactional reports whether e belongs to a transaction, and so must be synced even with write
// caching. Otherwise a transaction could commit without its records after a power cut, or lose a
// marker that the coordinator will not send again.
func isTransactional(e log.Entry) bool { return batch.Batch(e.Data).IsTransactional() }

// Producer is what a partition remembers of an idempotent producer.
type Producer struct {
	ID               int64
	Epoch            int16
	LastSequence     int32 // -1 if it has written nothing in this epoch
	LastWrite        time.Time
	TransactionStart int64 // the first offset of its open transaction, or -1
}

// Producers lists the producers by their last write, oldest first, with the keyed ones
// last. Unlike the other reads it works on a follower too, which may lag.
func (p *Partition) Producers() []Producer {
	p.mu.Lock()
	defer p.mu.Unlock()
	var listed []Producer
	for known := range p.state.producers.all {
		one := Producer{ID: known.id, Epoch: known.epoch, LastSequence: -1, LastWrite: time.Unix(0, known.lastWrite), TransactionStart: -1}
		if known.size > 0 {
			one.LastSequence = known.last().sequenceAt(known.last().count - 1)
		}
		if first, open := p.state.transactions.open[known.id]; open {
			one.TransactionStart = first
		}
		listed = append(listed, one)
	}
	return listed
}

// AbortMarkers returns an abort marker for each open transaction. Writing one does nothing if its
// transaction has ended meanwhile. It works on a follower too.
func (p *Partition) AbortMarkers() (markers []batch.Marker) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id := range p.state.transactions.open {
		h := p.state.producers.producerState(id)
		// Verification.Began lies strictly between two of a producer's decisions, so the last
		// decision plus one is below that of the coordinator's own marker.
		markers = append(markers, batch.Marker{ProducerID: id, Epoch: h.epoch, Decision: h.decision + 1})
	}
	return markers
}
