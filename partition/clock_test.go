package partition

import (
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/hosttest"
	"github.com/raftwood/raftwood/internal/wait"
	"github.com/raftwood/raftwood/replication"
)

func TestAWrongClockExpiresNothing(t *testing.T) {
	t.Parallel()
	hosts := hosttest.Start(t, 3, func(cfg *replication.Config) {
		if cfg.ID == 1 {
			cfg.WallClock = func() time.Time { return time.Now().AddDate(1, 0, 0) }
		}
	})
	wait.For(t, "host 1 to be outvoted", func() bool { return time.Until(hosts.Host(1).Now()) < time.Hour })
	s := openOn(t, hosts, 1, Settings{Delete: true, Retention: 24 * time.Hour, RetentionBytes: -1, Delay: time.Hour})
	wait.For(t, "host 1 to lead", func() bool { return s.leaderID() == 1 })
	s.produce(plain("k=0"))
	s.clean()

	offsets, err := s.open[1].Offsets(-1)
	must(t, err)
	equal(t, "the start", offsets.Start, 0)
	equal(t, "the end of what is due", offsets.End, 0)
	dated := time.Unix(0, s.open[1].group.Log().Segments()[0].LastAppendedAt)
	equal(t, "dated by the others' clocks", time.Until(dated) < time.Hour, true)
}
