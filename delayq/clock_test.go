package delayq

import (
	"fmt"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// skewed returns a rig in which these hosts' clocks are ahead, once all hosts agree on the time.
func skewed(t *testing.T, ahead map[int32]time.Duration) *rig {
	r := newRig(t, func(cfg *replication.Config) {
		cfg.WallClock = func() time.Time { return time.Now().Add(ahead[cfg.ID]) }
	})
	wait.For(r, "the clocks to agree", func() bool {
		for _, one := range r.replicas {
			if one.target.Now().Sub(r.replicas[3].target.Now()).Abs() > time.Minute {
				return false
			}
		}
		return r.targetLeader() == 1 && r.queue() == r.replicas[2]
	})
	return r
}

func TestOneWrongClockReleasesNothingEarly(t *testing.T) {
	for _, leader := range []int32{1, 2} {
		for _, by := range []time.Duration{24 * time.Hour, -24 * time.Hour} {
			t.Run(fmt.Sprint(leader, " by ", by), func(t *testing.T) {
				r := skewed(t, map[int32]time.Duration{leader: by})
				r.stage(batch.Producer{ID: 1}, false,
					"far x-delay=3600000", fmt.Sprint("dated x-deliver-at=", time.Now().Add(time.Hour).UnixMilli()), "near x-delay=10")
				r.expect(2, "near")
			})
		}
	}
}

// Every other test would pass on this machine's clock too.
func TestReleasesFollowTheClustersClock(t *testing.T) {
	const behind = -24 * time.Hour
	r := skewed(t, map[int32]time.Duration{1: behind, 2: behind, 3: behind})
	r.stage(batch.Producer{ID: 1}, false, "far x-delay=3600000", "near x-delay=10")
	r.expect(1, "near")
}
