//go:build faults

package faults

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

// lostMajority ends a round, since it leaves other brokers than the founders.
var lostMajority = fault{"lost majority", realProcesses, loseMajority, 0, whole}

// loseMajority destroys two brokers of three under load, recovers the cluster from the third,
// and has the spares join it. The survivor has a part in every commit, so nothing may be lost.
func loseMajority(s *scene) injury {
	ids := s.pick(3)
	survivor, lost := ids[0], ids[1:]
	s.kill(ids...)
	s.restart(survivor, lost[0])
	s.awaitLeaders(survivor, lost[0])
	s.linger(2 * time.Second)
	for _, id := range lost {
		s.removeFolder(id)
	}
	if s.random.IntN(2) == 0 {
		s.note("  and a restart of the survivor")
		s.kill(survivor)
		s.restart(survivor)
	}
	return injury{heal: func() {
		s.recoverWithout(lost, survivor)
		s.network.ids = []int32{survivor}
		s.awaitServing(survivor)
		for _, id := range s.network.spares {
			s.join(id)
		}
		s.awaitServing(s.network.ids...)
		s.awaitBalance()
	}}
}

func (s *scene) recoverWithout(lost []int32, survivor int32) {
	cl, err := kgo.NewClient(kgo.SeedBrokers(s.network.clients[survivor].addr()), client.OwnRequests(), kgo.ClientID(clustermsg.OperatorClient))
	if err != nil {
		s.t.Fatal(err)
	}
	defer cl.Close()
	s.await("a recovery", func() error {
		ctx, cancel := context.WithTimeout(s.t.Context(), 2*clustermsg.RecoverTimeout)
		defer cancel()
		return inspect.Recover(ctx, cl, lost)
	})
}
