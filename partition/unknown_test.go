package partition

import (
	"errors"
	"testing"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestAnUnknownCommandStopsTheReplicaAndNotTheBroker(t *testing.T) {
	for name, data := range map[string][]byte{
		"kind":    command{kind: 200}.encode(),
		"version": append([]byte{commandVersion + 1}, command{kind: barrier}.encode()[1:]...),
		"field":   append(command{kind: moveStart}.encode(), 7),
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, 1, keepAll())
			other := openOn(t, s.hosts, 2, keepAll())
			s.produce(plain("k=0"))
			proposal, err := s.leader().leader.Load().session.Propose(log.Entry{Data: data, Time: -1})
			must(t, err)
			if _, err := proposal.Committed(t.Context(), 0); !errors.Is(err, replication.ErrUnknown) {
				t.Errorf("the command gave %v", err)
			}
			for range 2 {
				wait.For(t, "the replica to stop", func() bool { return s.open[1].group.Log() == nil })
				_, led := s.hosts.Host(1).Leader(s.group)
				equal(t, "led", led, false)
				other.produce(plain("k=1"))
				s.restart(1)
				other.join(1, true)
			}
		})
	}
}
