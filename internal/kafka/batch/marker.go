package batch

import "encoding/binary"

// Marker ends a producer's transaction in one partition.
type Marker struct {
	ProducerID       int64
	Epoch            int16
	Commit           bool
	CoordinatorEpoch int32
	// Decision is positive, and rises with each of the producer's transactions. It
	// keeps a marker that comes late, or twice, from ending the next one.
	Decision int64
}

// A marker is Kafka's control record, with the decision in a header that
// clients pass over.
const (
	decisionHeader = "decision"
	controlAbort   = 0
	controlCommit  = 1
)

// IsTransactional reports whether the batch is a transaction's records or its marker.
func (b Batch) IsTransactional() bool { return b.flags()&transactionalBit != 0 }

// IsControl reports whether the batch is a marker.
func (b Batch) IsControl() bool { return b.flags()&controlBit != 0 }

// Transactional makes b part of its producer's transaction, in place.
func (b Batch) Transactional() Batch {
	b.setFlags(b.flags() | transactionalBit)
	b.seal()
	return b
}

// Encode returns the marker as a batch, dated in Unix milliseconds.
func (m Marker) Encode(now int64) Batch {
	key := []byte{0, 0, 0, controlAbort}
	if m.Commit {
		key[3] = controlCommit
	}
	r := Record{Time: now, Key: key, Value: binary.BigEndian.AppendUint32([]byte{0, 0}, uint32(m.CoordinatorEpoch))}
	r = r.WithHeader(decisionHeader, binary.BigEndian.AppendUint64(nil, uint64(m.Decision)))
	b, _ := Build(None, Producer{ID: m.ProducerID, Epoch: m.Epoch, Sequence: -1}, r) // only compression can fail
	b.setFlags(controlBit)
	return b.Transactional()
}

// Marker decodes what Encode made. It reports false for any other batch.
func (b Batch) Marker() (m Marker, ok bool) {
	var r Record
	if c := b.cursor(b[HeaderBytes:]); !b.IsControl() || !c.next(&r) || len(r.Key) != 4 || len(r.Value) != 6 {
		return Marker{}, false
	}
	from := b.Producer()
	for name, value := range r.Headers() {
		if string(name) == decisionHeader && len(value) == 8 {
			return Marker{
				ProducerID: from.ID, Epoch: from.Epoch, Commit: r.Key[3] == controlCommit,
				CoordinatorEpoch: int32(binary.BigEndian.Uint32(r.Value[2:])), Decision: int64(binary.BigEndian.Uint64(value)),
			}, true
		}
	}
	return Marker{}, false
}
