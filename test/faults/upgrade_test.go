//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/checker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
)

// lastRelease is the commit from which a running cluster must be able to upgrade.
const lastRelease = "e1db68c"

// senders write to every partition of a topic with a producer's default settings. Each
// send must succeed, at the next offset.
type senders struct {
	*scene
	sent   atomic.Int64
	finish func()
}

func (s *scene) startSenders() *senders {
	const topic, partitions = "rolling", 6
	brokertest.CreateTopic(s.t, s.network.addrs(), topic, partitions, nil)
	p, err := producer.New(s.t.Context(), producer.Config{Brokers: s.network.addrs()})
	if err != nil {
		s.t.Fatal(err)
	}
	ctx, stop := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	all := &senders{scene: s}
	all.finish = sync.OnceFunc(func() {
		stop()
		running.Wait()
		_ = p.Close()
		s.t.Logf("%d sends", all.sent.Load())
	})
	for partition := range int32(partitions) {
		running.Go(func() {
			for next := int64(0); notify.Sleep(ctx, 5*time.Millisecond, nil); next++ {
				r, err := p.Send(s.t.Context(), producer.Message{Topic: topic, Partition: &partition, Value: []byte("v")})
				if err != nil || r.Offset != next {
					s.t.Errorf("send %d to partition %d got offset %d: %v", next, partition, r.Offset, err)
					return
				}
				all.sent.Add(1)
			}
		})
	}
	return all
}

func (s *senders) awaitSends() {
	before := s.sent.Load()
	s.await("more sends", func() error {
		if s.sent.Load() < before+100 && !s.t.Failed() {
			return fmt.Errorf("there were %d", s.sent.Load()-before)
		}
		return nil
	})
}

// roll stops a broker, calls meanwhile, and returns once the broker is in sync again.
func (s *senders) roll(id int32, meanwhile func()) {
	s.note("restarting broker %d", id)
	s.stop(id)
	s.awaitSends()
	meanwhile()
	s.launch(id)
	s.awaitInSync()
}

func TestRollingRestartFailsNoSend(t *testing.T) {
	t.Parallel()
	s := scaleScene(t, 0).startSenders()
	defer s.finish()
	for _, id := range s.network.ids {
		s.roll(id, func() {})
	}
	s.finish()
	s.expectCleanVerdict()
}

func TestRollingUpgradeFailsNoSend(t *testing.T) {
	t.Parallel()
	released := proctest.Release(t, lastRelease)
	current, err := buildForFaults()
	if err != nil {
		t.Fatal(err)
	}
	scene := newScene(t, brokers, *seedFlag, newTally()).onProcesses(released)
	scene.begin(workloads(0)...)
	s := scene.startSenders()
	defer s.finish()
	install := func(id int32, program proctest.Program) {
		s.roll(id, func() { s.processes.Install(id, program) })
		s.awaitPreferredLeader(id)
		s.awaitSends()
	}
	raised := func() bool {
		return strings.Contains(s.output(1)+s.output(2)+s.output(3), "raised the cluster's feature level")
	}

	install(1, current)
	install(2, current)
	// The release must read the checkpoints that this build sends, and the folders that it leaves.
	s.roll(3, func() {
		if err := os.RemoveAll(s.dir(3)); err != nil {
			t.Fatal(err)
		}
	})
	install(2, released)
	install(3, current)
	if raised() {
		t.Fatal("the level rose while a broker ran the last release")
	}
	install(2, current)
	s.await("the level to rise", func() error {
		if !raised() {
			return errors.New("no broker has said so")
		}
		return nil
	})

	s.roll(1, func() {
		s.processes.Install(1, released)
		s.launch(1)
		s.await("the last release to refuse the folder", func() error {
			if !s.processes.Exited(1) || !strings.Contains(s.output(1), "written by a later version of Raftwood") {
				return errors.New("broker 1 has not ended with the reason")
			}
			return nil
		})
		s.processes.Install(1, current)
	})
	s.finish()
	s.expectCleanVerdict()
}

// awaitPreferredLeader waits until a restarted broker leads again, so that each build
// writes entries for the other.
func (s *scene) awaitPreferredLeader(id int32) {
	link := checker.NewLink(s.network.addrs()...)
	defer link.Close()
	s.await("leadership to return", func() error {
		view, err := link.Describe()
		if err != nil {
			return err
		}
		for _, topic := range view.Topics {
			for _, p := range topic.Partitions {
				if p.Replicas[0] == id && p.Leader != id {
					return fmt.Errorf("%s-%d is led by broker %d", *topic.Topic, p.Partition, p.Leader)
				}
			}
		}
		return nil
	})
}
