package partition

import (
	"testing"

	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestRetentionByAgeWaitsForAnOpenTransaction(t *testing.T) {
	s := start(t, 1, topic.Settings{Delete: true, Retention: 0, RetentionBytes: -1})
	x := s.transactor(1)
	s.produce(plain("before=0"))
	x.send("prepared=1")
	s.produce(plain("after=2"))
	wait.For(t, "all to expire", func() bool { expired, err := s.leader().Expired(); return err == nil && expired == 3 })
	s.clean()
	x.end(true)
	s.committedIs("after the commit", "1:prepared=1 2:after=2")
	s.converge("")
}
