package partition

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// recompressed holds the memory of a batch that the leader has recompressed. The nil value is that
// of a batch that is stored as it came.
type recompressed func()

// maxHoldWait is how long a recompressed batch may wait for its partition.
const maxHoldWait = 100 * time.Millisecond

// prepared is a batch as it will be stored.
type prepared struct {
	batch.Batch
	memory recompressed
	err    error // why the batch is still as it came, though the topic has another codec
}

// acquireFor is acquire for a batch, which it also gives the topic's codec.
//
// All partitions share the memory for recompression, so a batch does not hold it through a wait for a
// backlog. Recompression is slow, so it runs outside proposeLock, unless it must be repeated after such a wait.
func (l *leader) acquireFor(ctx context.Context, b batch.Batch, settings *topic.Settings) (prepared, error) {
	if err := l.acquire(ctx, len(b)); err != nil || !l.p.recompresses(b, settings) {
		return prepared{Batch: b}, err
	}
	l.release()
	first := recompress(ctx, b, settings)
	size := len(first.Batch)
	if first.err != nil {
		return first, l.acquire(ctx, size)
	}
	brief, cancel := context.WithTimeout(ctx, maxHoldWait)
	defer cancel()
	if l.acquire(brief, size) == nil {
		return first, nil
	}
	first.memory()
	if err := l.acquire(ctx, size); err != nil {
		return prepared{}, err
	}
	return recompress(ctx, b, settings), nil
}

// recompresses reports whether b must be stored in another codec.
//
// The first release stored compression.type and ignored it. The setting waits for feature level 2,
// so that it can be deleted during the upgrade from a topic whose consumers lack the codec.
func (p *Partition) recompresses(b batch.Batch, settings *topic.Settings) bool {
	return settings.Recompress && b.Codec() != settings.Compression.Codec && p.host.FeatureLevel() >= formats.Level2
}

func recompress(ctx context.Context, b batch.Batch, settings *topic.Settings) prepared {
	changed, release, err := b.Recompress(ctx, settings.Compression, settings.MaxBatchBytes)
	if err != nil {
		return prepared{Batch: b, err: err}
	}
	return prepared{Batch: changed, memory: release}
}

// releaseAfter gives the memory back once the log has the batch of w, or never will. It does not
// leave that to Write.Wait: a request appends all its batches before it waits for any, so it could
// wait for memory that it holds itself.
func (release recompressed) releaseAfter(w *Write) {
	switch {
	case release == nil:
	case w == nil || w.retry:
		release()
	default:
		go func() {
			_ = w.proposal.Appended(context.Background()) // it ends with the leadership at the latest
			release()
		}()
	}
}
