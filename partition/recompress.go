package partition

import (
	"context"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// recompressed holds the memory of a batch that the leader has recompressed. The nil value is that
// of a batch that is stored as it came.
type recompressed func()

// recompress returns b in the topic's codec, or b itself if it needs no change or with an error. It
// can take long, so the caller holds no lock.
//
// The first release stored compression.type and ignored it. The setting waits for feature level 2,
// so that it can be deleted during the upgrade from a topic whose consumers lack the codec.
func (p *Partition) recompress(ctx context.Context, b batch.Batch, settings *topic.Settings) (batch.Batch, recompressed, error) {
	if !settings.Recompress || b.Codec() == settings.Compression.Codec || p.host.FeatureLevel() < formats.Level2 {
		return b, nil, nil
	}
	changed, release, err := b.Recompress(ctx, settings.Compression, settings.MaxBatchBytes)
	if err != nil {
		return b, nil, err
	}
	return changed, release, nil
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
