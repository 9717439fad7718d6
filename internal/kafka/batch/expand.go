package batch

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	// MaxRecordsBytes caps a batch's records once decompressed.
	MaxRecordsBytes = 64 << 20

	// decoderBytes is charged for a decoder's own state. The largest is lz4's,
	// with two blocks of 4 MiB.
	decoderBytes = 8 << 20
	// slackBytes lets a decoder that has filled a buffer's size see its end.
	slackBytes = 64
)

// expandBudget bounds the memory in use by all decompressions of the process. Past it
// they wait their turn.
const expandBudget = 256 << 20

var (
	budget    = semaphore.NewWeighted(expandBudget)
	fitBudget sync.Once
)

// FitBudget lowers that bound, once, to what share makes of it, but leaves room for the
// largest batch. It lowers the bound on recompressions too.
func FitBudget(share func(most int64) int64) {
	fitBudget.Do(func() {
		excess := expandBudget - max(share(expandBudget), MaxRecordsBytes+decoderBytes)
		_ = budget.Acquire(context.Background(), excess) // only the context could fail it
		withheld.Store(recompressBudget - share(recompressBudget))
		_ = recompressing.Acquire(context.Background(), withheld.Load())
	})
}

// tiers are the buffer sizes, tried in turn. Starting afresh in a larger buffer
// repeats a little work, but nobody waits for memory while holding some.
var tiers = [...]tier{{size: 2 << 20}, {size: 12 << 20}, {size: MaxRecordsBytes}}

type tier struct {
	size int
	free sync.Pool
}

// buffer is a share of the budget.
type buffer struct {
	tier  *tier
	bytes []byte
}

func (t *tier) acquire() *buffer {
	_ = budget.Acquire(context.Background(), int64(t.size+decoderBytes)) // fails only with its context
	if b, ok := t.free.Get().(*buffer); ok {
		return b
	}
	return &buffer{tier: t, bytes: make([]byte, t.size+slackBytes)}
}

func (b *buffer) release() {
	if b == nil {
		return
	}
	b.tier.free.Put(b)
	budget.Release(int64(b.tier.size + decoderBytes))
}

// decode returns a buffer only if it holds all of src. Otherwise its share of the
// budget goes back, even if src is a mapping that faults.
func (t *tier) decode(with func(dst, src []byte) ([]byte, error), src []byte) (records []byte, held *buffer, err error) {
	b := t.acquire()
	defer func() {
		if held == nil {
			b.release()
		}
	}()
	if records, err = with(b.bytes, src); err != nil || len(records) > MaxRecordsBytes {
		return nil, nil, err
	}
	return records, b, nil
}

// expand returns the uncompressed records, valid until held is released.
func (b Batch) expand() (records []byte, held *buffer, err error) {
	src := b[HeaderBytes:]
	if b.Codec() == None {
		return src, nil, nil
	}
	if int(b.Codec()) >= len(codecs) {
		return nil, nil, kafkaerr.New(kerr.UnsupportedCompressionType, "the batch is compressed with unknown %s", b.Codec())
	}
	codec := &codecs[b.Codec()]
	for i := range tiers {
		if records, held, err = tiers[i].decode(codec.decode, src); held != nil {
			return records, held, nil
		}
		if err != nil && !errors.Is(err, errNoRoom) {
			return nil, nil, kafkaerr.New(kerr.InvalidRecord, "the batch's %s data is malformed: %v", codec.name, err)
		}
		if len(src) < tiers[i].size/codec.maxRatio {
			return nil, nil, kafkaerr.New(kerr.InvalidRecord, "the batch's %s data claims a size that its %d bytes cannot hold", codec.name, len(src))
		}
	}
	return nil, nil, kafkaerr.New(kerr.MessageTooLarge, "the batch's records exceed %d MiB once decompressed", MaxRecordsBytes>>20)
}
