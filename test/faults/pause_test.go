//go:build faults

package faults

import (
	"errors"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/test/checker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestAResumedLeaderGivesNoStaleAnswer(t *testing.T) {
	current, err := buildForFaults()
	if err != nil {
		t.Fatal(err)
	}
	for name, peers := range map[string]proctest.Program{"this build": current, "beside the last release": proctest.Release(t, lastRelease)} {
		t.Run(name, func(t *testing.T) {
			c := peers.New(t, brokers)
			c.Install(1, current)
			for _, id := range c.IDs() {
				c.Launch(id)
			}
			c.AwaitAll()
			brokertest.CreateTopic(t, c.Addrs(), pausedTopic, brokers, nil)
			for range 2 {
				pauseLeader(t, c)
			}
		})
	}
}

const pausedTopic = "paused"

// pauseLeader stops broker 1 until a successor has committed more, and then questions it.
func pauseLeader(t *testing.T, c *proctest.Cluster) {
	leader, others := checker.NewLink(c.Addrs()[0]), checker.NewLink(c.Addrs()[1:]...)
	defer leader.Close()
	defer others.Close()
	var partition int32
	write := func(link *checker.Link, acks int16) (int64, error) {
		return link.Produce(checker.ProduceRequest(pausedTopic, partition, acks, batchOf([]byte("v"))))
	}
	wait.For(t, "broker 1 to lead", func() bool {
		partition = (partition + 1) % brokers
		_, err := write(leader, acksAll)
		return err == nil
	})

	c.Signal(1, syscall.SIGSTOP)
	var committed int64
	for range 500 {
		wait.For(t, "a write on the successor", func() bool {
			var err error
			committed, err = write(others, acksAll)
			return err == nil
		})
	}

	var clients sync.WaitGroup
	until := time.Now().Add(500 * time.Millisecond)
	for range 2 {
		clients.Go(func() {
			link := checker.NewLink(c.Addrs()[0])
			defer link.Close()
			for stale := false; !stale && time.Now().Before(until); {
				got, err := link.Fetch(pausedTopic, partition, committed)
				if stale = errors.Is(err, kerr.OffsetOutOfRange) || err == nil && got.HighWatermark <= committed; stale {
					t.Errorf("offset %d is committed, and a fetch gave the end %d: %v", committed, got.HighWatermark, err)
				}
				if offset, err := write(link, acksLeader); err == nil && offset <= committed {
					stale = true
					t.Errorf("offset %d is committed, and a write got offset %d", committed, offset)
				}
			}
		})
	}
	c.Signal(1, syscall.SIGCONT)
	clients.Wait()
}
