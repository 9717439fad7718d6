package replication

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/log"
)

const (
	scrubRate       = 16 << 20 // bytes a second
	scrubBurstBytes = 1 << 20
	// scrubReplicaBytes is charged for each replica, so that a pass over many
	// small ones is spread out too.
	scrubReplicaBytes = 256 << 10
)

// scrub reads all stored data again and again, with a pause between passes. So damage to data
// that nobody reads is found while the other replicas are still intact.
func scrub(ctx context.Context, groups *groupTable, pause time.Duration) {
	limiter := rate.NewLimiter(scrubRate, scrubBurstBytes)
	for notify.Sleep(ctx, pause, nil) {
		for _, g := range groups.list(nil) {
			if pace(ctx, limiter, scrubReplicaBytes) != nil {
				return
			}
			if r := g.acquire(); r != nil {
				r.reportDamage(r.verify(limiter))
				r.release()
			}
		}
	}
}

func (r *replica) verify(limiter *rate.Limiter) error {
	r.saving.Lock()
	_, err := readCheckpoint(r.host.cfg.FS, r.dir)
	r.saving.Unlock()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.Join(err, log.ErrDamaged)
	case err != nil || r.segments == nil:
		return err // a BoltLog holds little, and is read whole at every start
	}
	return r.segments.Verify(r.ctx, func(bytes int) error {
		return errors.Join(r.host.ctx.Err(), pace(r.ctx, limiter, bytes))
	})
}
