package journal

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/raftwood/raftwood/test/rig/faultfs"
)

func TestTheRecordLimitFollowsTheDisk(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 0, 1)
		f.begin()
		for _, step := range []struct {
			syncTime     time.Duration
			syncs, bytes int
			want         int64
		}{
			{time.Millisecond, 200, 1, 128 << 10},
			{time.Minute, 200, 1, mostRecordLimit},
			{time.Microsecond, 1, 1, leastRecordLimit},
			{time.Minute, 1, 1, leastRecordLimit},
			{time.Minute, 100, timedBytes, leastRecordLimit},
		} {
			f.disk.Inject(func(op faultfs.Op) error {
				if op.Kind == faultfs.Sync {
					time.Sleep(step.syncTime)
				}
				return nil
			})
			for range step.syncs {
				f.write(1, string(make([]byte, step.bytes)))
			}
			if got := f.Stream(1).RecordLimit(); got != step.want {
				t.Errorf("after %+v, the limit is %d", step, got)
			}
		}
	})
}
