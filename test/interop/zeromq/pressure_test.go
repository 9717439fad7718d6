//go:build interop

package zeromq

import (
	"strconv"
	"testing"

	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func play(t *testing.T, args ...string) {
	t.Helper()
	run(t, ".", append([]string{python(t), testdata(t, "pressure.py")}, args...)...)
}

func TestAPushThatClosesDuringAnOutageLosesNothing(t *testing.T) {
	// The first is a little more than the gateway passes to its producer, and the
	// second a little more than it reads ahead of that unasked.
	for _, count := range []int{27_000, 43_000} {
		cluster := brokertest.Start(t)
		brokertest.CreateTopic(t, cluster.Addrs(), "t", 1, nil)
		g, endpoints := startGateway(t, cluster.Addrs(), "unused", nil)
		must(t, cluster.StopNode(2))
		must(t, cluster.StopNode(3))
		play(t, "push", endpoints[0], "t", strconv.Itoa(count))
		must(t, cluster.StartNode(t.Context(), 2))
		wait.For(t, "all to be written", func() bool { return g.Stats().Written == int64(count) })
	}
}

func TestAWorkerThatPausesBeyondItsHeartbeatMissesNothing(t *testing.T) {
	const count = 20_000
	brokers := brokertest.Start(t).Addrs()
	brokertest.CreateTopic(t, brokers, "t", 1, nil)
	p, err := producer.New(t.Context(), producer.Config{Brokers: brokers, Topic: "t"})
	must(t, err)
	for n := range count {
		p.SendAsync(t.Context(), producer.Message{Value: []byte(strconv.Itoa(n))}, nil)
	}
	must(t, p.Close())
	_, endpoints := startGateway(t, brokers, "t", nil)
	play(t, "pause", endpoints[2], strconv.Itoa(count))
}

func TestWorkersBehindAProxy(t *testing.T) {
	brokers := brokertest.Start(t).Addrs()
	brokertest.CreateTopic(t, brokers, "jobs", 1, nil)
	_, endpoints := startGateway(t, brokers, "unused", nil)
	play(t, "proxy", endpoints[3], "jobs")
}

func TestPeersOfOneGateway(t *testing.T) {
	brokers := brokertest.Start(t).Addrs()
	brokertest.CreateTopic(t, brokers, "jobs", 1, nil)
	brokertest.CreateTopic(t, brokers, "live", 1, nil)
	brokertest.CreateTopic(t, brokers, "keyed", 1, map[string]string{"cleanup.policy": "compact"})
	g, endpoints := startGateway(t, brokers, "jobs", nil)
	t.Run("a refused message fails alone", func(t *testing.T) {
		play(t, "refuse", endpoints[0], "keyed", "1000")
		wait.For(t, "every result", func() bool { s := g.Stats(); return s.Written+s.Failed == 2000 })
		if s := g.Stats(); s.Failed != 10 {
			t.Errorf("got %+v", s)
		}
	})
	t.Run("idle workers split a burst evenly", func(t *testing.T) { play(t, "split", endpoints[0], endpoints[2], "jobs") })
	t.Run("a time to live ends with the next traffic", func(t *testing.T) { play(t, "ttl", endpoints[0], "live") })
	t.Run("one cancel leaves one of two subscriptions", func(t *testing.T) { play(t, "subscribe", endpoints[0], endpoints[1], "live") })
}
