package batch

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Rules are what a topic asks of the batches produced to it.
type Rules struct {
	MaxBytes    int
	RequireKeys bool
	AppendTime  int64 // if not 0, the Unix milliseconds that replace the producer's timestamps
	// MaxDecompressedBytes, if not 0, limits each record of a compressed batch. As in Kafka, a
	// record's length field does not count.
	MaxDecompressedBytes int
	// Check, if set, may refuse a record. It is bound as Each's visit is. A
	// POLICY_VIOLATION is no fault of that record, and so names none.
	Check func(Record) error
	// CheckJob, if set, is a further Check for the records that have a job's headers. A batch with
	// any is then marked: see HasJobs.
	CheckJob func(Record) error
}

// Validate checks a producer's batch down to each record, and sets its greatest
// timestamp in place. It allocates nothing for a sound, uncompressed batch. If
// records break the rules, the error is a *BadRecords.
func Validate(data []byte, rules Rules) (Batch, error) {
	if len(data) > rules.MaxBytes {
		return nil, kafkaerr.New(kerr.MessageTooLarge, "the batch has %d bytes, and the topic's max.message.bytes is %d", len(data), rules.MaxBytes)
	}
	b, err := Parse(data)
	if err != nil {
		return nil, err
	}
	if err := b.checkHeader(); err != nil {
		return nil, err
	}
	maxTime, jobs, err := b.checkRecords(rules)
	if err != nil {
		return nil, err
	}
	if jobs {
		b.markJobs()
	}
	if rules.AppendTime != 0 {
		b.SetAppendTime(rules.AppendTime)
	} else if jobs || maxTime != b.MaxTime() {
		b.putInt64(maxTimeAt, maxTime)
		b.seal()
	}
	return b, nil
}

// SetAppendTime gives every record the broker's time, in Unix milliseconds.
func (b Batch) SetAppendTime(now int64) {
	b.setFlags(b.flags() | appendTimeBit)
	b.putInt64(maxTimeAt, now)
	b.seal()
}

func (b Batch) checkHeader() error {
	count, span := b.Count(), int64(b.int32(lastOffsetDeltaAt))+1
	switch producer := b.Producer(); {
	case b.IsControl():
		return kafkaerr.New(kerr.InvalidRecord, "a client may not write a control batch")
	case b.IsTransactional() && producer.ID < 0:
		return kafkaerr.New(kerr.InvalidRecord, "the batch belongs to a transaction, but has no producer id")
	case b.HasAppendTime():
		return kafkaerr.New(kerr.InvalidTimestamp, "a client may not set the timestamp type LogAppendTime")
	case count < 1:
		return kafkaerr.New(kerr.InvalidRecord, "the batch claims %d records, and needs at least one", count)
	case int64(count) != span:
		return kafkaerr.New(kerr.InvalidRecord, "the batch claims %d records but spans %d offsets", count, span)
	case producer.ID >= 0 && (producer.Epoch < 0 || producer.Sequence < 0):
		return kafkaerr.New(kerr.InvalidRecord, "producer %d sent epoch %d and sequence %d, and neither may be negative", producer.ID, producer.Epoch, producer.Sequence)
	}
	return nil
}

func (b Batch) checkRecords(rules Rules) (maxTime int64, jobs bool, err error) {
	records, held, err := b.expand()
	if err != nil {
		return 0, false, err
	}
	defer held.release()

	maxTime = math.MinInt64
	c := b.cursor(records)
	var r Record
	var bad []BadRecord
	limited := b.Codec() != None && rules.MaxDecompressedBytes > 0
	for place := int64(0); len(bad) < MaxBadRecords && c.next(&r); place++ {
		if delta := r.Offset - c.baseOffset; delta != place {
			return 0, false, kafkaerr.New(kerr.InvalidRecord, "record %d of the batch has offset delta %d", place, delta)
		}
		var refusal error
		if rules.RequireKeys && r.Key == nil {
			refusal = errNoKey
		} else if limited && r.bodyBytes() > rules.MaxDecompressedBytes {
			refusal = kafkaerr.New(kerr.InvalidRecord, "it has %d bytes once decompressed, and the topic's max.decompressed.message.bytes is %d", r.bodyBytes(), rules.MaxDecompressedBytes)
		} else if rules.Check != nil {
			refusal = rules.Check(r)
		}
		if r.headerCount > 0 && refusal == nil && rules.CheckJob != nil && r.isJob() {
			jobs, refusal = true, rules.CheckJob(r)
		}
		if refusal != nil {
			if errors.Is(refusal, kerr.PolicyViolation) {
				return 0, false, refusal
			}
			bad = append(bad, BadRecord{Index: int32(place), Err: refusal})
		}
		maxTime = max(maxTime, r.Time)
	}
	if len(bad) > 0 {
		return 0, false, &BadRecords{bad}
	}
	return maxTime, jobs, c.err()
}

var errNoKey = kafkaerr.New(kerr.InvalidRecord, "it has no key, and the topic is compacted")
