package batch

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

var noProducer = Producer{ID: -1, Epoch: -1, Sequence: -1}

// ValidateStored checks, down to each record, that data is a batch that a partition's log could hold.
// Unlike a producer's, it may be a control batch, and compaction may have removed some of its records.
func ValidateStored(data []byte) (Batch, error) {
	b, err := Parse(data)
	if err != nil {
		return nil, err
	}
	base, span := b.BaseOffset(), int64(b.int32(lastOffsetDeltaAt))+1
	if base < 0 || span < 1 || span > math.MaxInt32 || base > math.MaxInt64-span {
		return nil, kafkaerr.New(kerr.InvalidRecord, "the batch claims %d offsets from %d", span, base)
	}
	if !b.hasKnownKind() {
		return nil, kafkaerr.New(kerr.InvalidRecord, "the batch's attributes do not fit its producer %d or its records", b.Producer().ID)
	}
	next, ascending := base, true
	err = b.Each(func(r Record) bool {
		ascending, next = next <= r.Offset && r.Offset < base+span, r.Offset+1
		return ascending
	})
	if err != nil {
		return nil, err
	} else if !ascending {
		return nil, kafkaerr.New(kerr.InvalidRecord, "the batch's records do not ascend within its offsets")
	}
	return b, nil
}

// hasKnownKind reports whether b is a batch of records, a private one, a marker or a Gap.
func (b Batch) hasKnownKind() bool {
	identified := b.Producer().ID >= 0
	switch {
	case b.IsPrivate():
		return !identified && !b.IsTransactional()
	case !b.IsControl():
		return identified || !b.IsTransactional()
	case b.Codec() != None || b.Count() != 1 || identified != b.IsTransactional():
		return false
	case identified:
		_, isMarker := b.Marker()
		return isMarker
	}
	var r Record
	c := b.cursor(b[HeaderBytes:])
	return c.next(&r) && len(r.Key) == 4 && len(r.Value) == 6 && r.headerCount == 0
}

// Empty returns a batch that takes count offsets and has no records, like one that compaction has emptied.
func Empty(count int32) Batch {
	header := make(Batch, HeaderBytes)
	header.putHeader(noProducer, count, -1)
	b, _ := assemble(header, Compression{}, nil, 0, -1) // only compression can fail
	return b
}

// DropProducer makes a batch of records one that has no producer and is in no transaction, in place.
func (b Batch) DropProducer() {
	b.setFlags(b.flags() &^ transactionalBit)
	b.SetProducer(noProducer)
}
