package delayq

import (
	"testing"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// The next leader could give that offset to another record, and cancelling the
// first would then withdraw the second.
func TestAnUncommittedOffsetIsNeverHandedOut(t *testing.T) {
	r := newRig(t)
	acknowledged := 0
	wait.For(r, "twenty writes", func() bool {
		b, err := batch.Build(batch.None, batch.Producer{ID: -1}, withHeaders("x-delay=3600000"))
		r.must(err)
		staging := r.queue().staging
		w, err := staging.Append(r.Context(), b, partition.AckLeader)
		if err != nil {
			return false
		}
		written, err := w.Wait(r.Context())
		if bounds, notLeader := staging.Offsets(-1); err == nil && notLeader == nil {
			if acknowledged++; written.Offset >= bounds.HighWatermark {
				t.Fatalf("offset %d was acknowledged, and the commits end at %d", written.Offset, bounds.HighWatermark)
			}
		}
		return acknowledged == 20
	})
}
