package httpapi

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/http"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	maxKeyBytes = 255
	// A user keeps maxLanes idle producer ids, each until it has written to maxLanePartitions.
	maxLanes          = 256
	maxLanePartitions = 1024
)

// spot is a place in a partition, or in a request's share of one.
type spot struct {
	topic     client.TopicID
	partition int32
	offset    int64
}

// A numbering gives batches the producer id and sequence by which a partition stores each once.
type numbering interface {
	next(in spot, records []batch.Record) batch.Producer
	// done hears a batch's outcome, and returns it in the words for the caller.
	done(in spot, count int, f *failure) *failure
}

func outOfSequence(f *failure) bool {
	return f != nil && (errors.Is(f.cause, kerr.OutOfOrderSequenceNumber) || errors.Is(f.cause, kerr.InvalidProducerEpoch))
}

// A lane is an idempotent producer that one write uses at a time.
type lane struct {
	id        int64
	sequences map[spot]int32 // the next, by partition
	spoilt    bool           // the partition may expect another
}

func (ac *account) takeLane(ctx context.Context, cl *kgo.Client) (l *lane, err error) {
	ac.mu.Lock()
	if last := len(ac.lanes) - 1; last >= 0 {
		l, ac.lanes = ac.lanes[last], ac.lanes[:last]
	}
	ac.mu.Unlock()
	if l != nil {
		return l, nil
	}
	err = client.Retry(ctx, passing, func() error {
		resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, cl)
		if err != nil {
			return err
		}
		l = &lane{id: resp.ProducerID, sequences: map[spot]int32{}}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	return l, err
}

func (ac *account) returnLane(l *lane) {
	ac.mu.Lock()
	defer ac.mu.Unlock()
	if !l.spoilt && len(l.sequences) < maxLanePartitions && len(ac.lanes) < maxLanes {
		ac.lanes = append(ac.lanes, l)
	}
}

func (l *lane) next(in spot, _ []batch.Record) batch.Producer {
	in.offset = 0
	return batch.Producer{ID: l.id, Sequence: l.sequences[in]}
}

func (l *lane) done(in spot, count int, f *failure) *failure {
	switch in.offset = 0; {
	case f == nil:
		l.sequences[in] = (l.sequences[in] + int32(count)) & math.MaxInt32
	case outOfSequence(f):
		l.spoilt, f.cause = true, refuse(http.StatusServiceUnavailable, "the partition has lost earlier writes; send again (%v)", f.cause)
	case f.maybeStored:
		l.spoilt = true
	}
	return f
}

// idempotencyKey returns "" if the request has none.
func (c *call) idempotencyKey() (string, error) {
	keys := c.r.Header.Values("Idempotency-Key")
	if len(keys) == 0 {
		return "", nil
	} else if len(keys) > 1 || keys[0] == "" || len(keys[0]) > maxKeyBytes {
		return "", invalid("give one Idempotency-Key, of 1 to %d bytes", maxKeyBytes)
	}
	return keys[0], kafkaerr.RequireLevel(c.api.cfg.Level(), formats.Level2, "an idempotency key")
}

// keyed makes a producer of each batch of a request. Its id is a hash of the user and the key,
// and its epoch and sequence are a hash of those and the records. The partition remembers those together
// with the batch itself, so it knows a repeat exactly if the first was stored, and it refuses
// other records under the same key as out of sequence.
//
// Brokers of different releases must derive the same numbers, and cut the same batches.
type keyed struct {
	rights *access.Rights
	key    string
}

func hashOf(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

func (k keyed) next(in spot, records []batch.Record) batch.Producer {
	name := fmt.Sprintf("%q %q %d", k.rights.User, k.key, in.offset)
	id := int64(hashOf(name)%batch.KeyedProducer) | batch.KeyedProducer
	if k.rights.Restricted() { // admin's mark would change with the cluster's first ACL
		id = k.rights.ProducerID(id)
	}
	content, scratch := sha256.New(), []byte(nil)
	add := func(field []byte) {
		size := int64(len(field))
		if field == nil {
			size = -1
		}
		scratch = binary.AppendVarint(scratch[:0], size)
		content.Write(scratch)
		content.Write(field)
	}
	add([]byte(name))           // or else two keys that share an id would make equal records a repeat
	for _, r := range records { // but for their times, which may be the request's
		add(r.Key)
		add(r.Value)
		for name, value := range r.Headers() {
			add(name)
			add(value)
		}
		add(nil) // which no name is
	}
	sum := binary.BigEndian.Uint64(content.Sum(nil))
	// Under a higher epoch, the sequence 0 would be taken.
	return batch.Producer{ID: id, Epoch: int16(sum >> 32 % math.MaxInt16), Sequence: int32(1 + uint32(sum)%math.MaxInt32)}
}

func (k keyed) done(_ spot, _ int, f *failure) *failure {
	if outOfSequence(f) {
		return &failure{cause: refuse(http.StatusUnprocessableEntity, "the idempotency key has been used for other records")}
	}
	return f
}
