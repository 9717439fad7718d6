package batch

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// recompressBudget bounds the memory of all the process's recompressions: their encoders, and their
// results until those are released. It is taken before the budget for decompression and never
// after it, so a wait here holds up no topic that stores batches as they were sent.
const recompressBudget = 128 << 20

var (
	recompressing = semaphore.NewWeighted(recompressBudget)
	// withheld is the part of recompressBudget that FitBudget has taken away.
	withheld atomic.Int64
)

// Recompress returns a copy of a valid batch that differs only in its compression. A result of
// more than maxBytes gives MESSAGE_TOO_LARGE, and a wait for memory that outlasts ctx gives
// REQUEST_TIMED_OUT. Unless it fails, the caller must call release once it has let go of the copy.
func (b Batch) Recompress(ctx context.Context, to Compression, maxBytes int) (_ Batch, release func(), err error) {
	recordsBytes := MaxRecordsBytes
	if b.Codec() == None {
		recordsBytes = len(b) - HeaderBytes
	}
	// No codec grows its input by more than this, and the sink allocates no more.
	limit := min(maxBytes, recordsBytes+recordsBytes/4+1024)

	// A recompression that needs more than the whole budget runs alone.
	share := min(int64(limit+to.encoderBytes()), recompressBudget-withheld.Load())
	if !recompressing.TryAcquire(share) && recompressing.Acquire(ctx, share) != nil {
		return nil, nil, kafkaerr.New(kerr.RequestTimedOut, "the batch was not written: too many others are waiting to be recompressed")
	}
	var kept int64
	defer func() { recompressing.Release(share - kept) }()

	records, held, err := b.expand()
	if err != nil {
		return nil, nil, err
	}
	defer held.release()
	out, err := assembleWithin(limit, b, to, records, b.Count(), b.MaxTime())
	if errors.Is(err, errNoRoom) {
		return nil, nil, kafkaerr.New(kerr.MessageTooLarge,
			"the batch has %d bytes as it was sent, but more than the topic's max.message.bytes of %d once its compression is changed to %s", len(b), maxBytes, to.Codec)
	} else if err != nil {
		return nil, nil, err
	}
	kept = min(share, int64(cap(out)))
	return out, func() { recompressing.Release(kept) }, nil
}
