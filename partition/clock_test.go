package partition

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestAWrongClockExpiresNothing(t *testing.T) {
	t.Parallel()
	var yearsAhead [4]atomic.Int32
	yearsAhead[1].Store(1)
	hosts := hosttest.Start(t, 3, func(cfg *replication.Config) {
		years := &yearsAhead[cfg.ID]
		cfg.WallClock = func() time.Time { return time.Now().AddDate(int(years.Load()), 0, 0) }
	})
	wait.For(t, "host 1 to be outvoted", func() bool { return time.Until(hosts.Host(1).Now()) < time.Hour })
	kept := openOn(t, hosts, 1, topic.Settings{Delete: true, Retention: 24 * time.Hour, RetentionBytes: -1})
	delayed := openOn(t, hosts, 2, topic.Settings{Delay: time.Hour})
	offsets := func(s *replicaSet) Offsets {
		s.clean()
		offsets, _ := s.leader().Offsets(-1)
		return offsets
	}
	for _, s := range []*replicaSet{kept, delayed} {
		wait.For(t, "host 1 to lead", func() bool { return s.leaderID() == 1 })
		s.produce(plain("k=0"))
	}
	equal(t, "a record has expired", offsets(kept).Start == 1, false)
	equal(t, "a record is due", offsets(delayed).HighWatermark == 1, false)

	yearsAhead[2].Store(1)
	wait.For(t, "the majority's time to count", func() bool { return offsets(kept).Start == 1 && offsets(delayed).HighWatermark == 1 })
}
