//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/checker"
	"github.com/raftwood/raftwood/test/rig/proctest"
)

// backup copies a serving broker's folder, and returns where. The broker runs again afterwards.
type backup func(s *scene, id int32) string

func coldCopy(s *scene, id int32) string {
	s.note("  a cold copy of broker %d", id)
	s.stop(id)
	s.down[id] = true
	defer s.restart(id)
	return s.copyFolder(id)
}

func hotCopy(s *scene, id int32) string {
	s.note("  a hot copy of broker %d", id)
	return s.copyFolder(id)
}

func eitherCopy(s *scene, id int32) string {
	return []backup{coldCopy, hotCopy}[s.random.IntN(2)](s, id)
}

// copyFolder takes the files in order of name, as tar and rsync do, and passes
// over those that vanish meanwhile.
func (s *scene) copyFolder(id int32) string {
	from, to := s.dir(id), filepath.Join(s.t.TempDir(), "copy")
	err := filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		target := filepath.Join(to, strings.TrimPrefix(path, from))
		if err == nil && entry.IsDir() {
			err = os.Mkdir(target, 0o755)
		} else if err == nil {
			err = copyFile(path, target)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	if err != nil {
		s.t.Fatal(err)
	}
	return to
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// putBack kills a broker, and replaces its folder with a copy.
func (s *scene) putBack(id int32, copied string) {
	s.note("  broker %d's copy is put back", id)
	s.removeFolder(id)
	if err := os.Rename(copied, s.dir(id)); err != nil {
		s.t.Fatal(err)
	}
}

// outdate lets the cluster move on from the copies that have been made.
func (s *scene) outdate() {
	if !s.mixed {
		s.awaitHealth()
	}
	s.linger(2 * time.Second)
}

// restoreOne puts an older copy back on one broker, while the others run.
func restoreOne(take backup) func(*scene) injury {
	return func(s *scene) injury {
		id := s.pickOne()
		copied := take(s, id)
		s.outdate()
		since := time.Now()
		s.putBack(id, copied)
		s.restart(id)
		return injury{since: since, working: s.network.ids, heal: func() {}}
	}
}

// restoreWithOneDown starts an older copy while another broker is down. The two
// that run are then no majority.
func restoreWithOneDown(s *scene) injury {
	ids := s.pick(2)
	restored, absent := ids[0], ids[1]
	copied := eitherCopy(s, restored)
	s.outdate()
	s.kill(absent)
	s.putBack(restored, copied)
	s.restart(restored)
	return s.withoutMajority(absent, "with one broker down and one restored")
}

// restoreBesideALaggard has two brokers take writes that the third misses. One of
// the two is then restored and started with the third, so that only the broker
// that is down holds those writes.
func restoreBesideALaggard(s *scene) injury {
	ids := s.pick(3)
	restored, absent, laggard := ids[0], ids[1], ids[2]
	copied := eitherCopy(s, restored)
	s.outdate()
	s.kill(laggard)
	if !s.mixed {
		s.awaitWrites(restored, absent)
	}
	s.linger(2 * time.Second)
	s.kill(absent)
	s.putBack(restored, copied)
	s.restart(restored, laggard)
	return s.withoutMajority(absent, "while the only broker with the latest records was down")
}

// restoreTwo puts older copies back on two brokers, beside a third that holds all
// that was acknowledged.
func restoreTwo(s *scene) injury {
	ids := s.pick(2)
	first := eitherCopy(s, ids[0])
	s.awaitHealth()
	second := eitherCopy(s, ids[1])
	s.outdate()
	// A group whose leader was elected by the second and the third has all its commits on both.
	third := slices.DeleteFunc(s.network.others(ids[0]), func(id int32) bool { return id == ids[1] })[0]
	s.kill(s.network.ids...)
	s.restart(ids[1], third)
	s.awaitLeaders(ids[1], third)
	s.putBack(ids[0], first)
	s.putBack(ids[1], second)
	s.restart(ids...)
	return injury{since: time.Now(), working: s.network.ids, heal: func() {}}
}

// awaitLeaders returns once each of the brokers knows one of them as the leader of every partition.
func (s *scene) awaitLeaders(ids ...int32) {
	s.awaitServing(ids...)
	for _, id := range ids {
		link := checker.NewLink(s.network.clients[id].addr())
		defer link.Close()
		s.await("every partition to have a leader", func() error {
			view, err := link.Describe()
			if err != nil {
				return err
			}
			for _, topic := range view.Topics {
				for _, p := range topic.Partitions {
					if !slices.Contains(ids, p.Leader) {
						return fmt.Errorf("%s-%d has the leader %d", *topic.Topic, p.Partition, p.Leader)
					}
				}
			}
			return nil
		})
	}
}

// restoreAll replaces every folder with a copy that was made after all brokers
// had stopped or been killed, as when a cluster moves to new disks.
func restoreAll(s *scene) injury {
	if s.random.IntN(2) == 0 {
		s.note("  stopped in good order")
		for _, id := range s.network.ids {
			s.stop(id)
			s.down[id] = true
		}
	}
	s.kill(s.network.ids...)
	for _, id := range s.network.ids {
		s.putBack(id, s.copyFolder(id))
	}
	return injury{heal: s.restarter(s.network.ids...)}
}

// restoreHotCopies copies the brokers one after another while the probe topic takes writes,
// and later puts all the copies back. The checker's clients are cut off a while before, since
// a copy promises nothing about what is written, released or redelivered during it.
func restoreHotCopies(s *scene) injury {
	const longestDelayOrLock = 2500 * time.Millisecond
	var releases []func()
	for _, id := range s.network.ids {
		releases = append(releases, s.network.clients[id].refuse())
	}
	var sides []string
	for _, id := range s.network.ids {
		side := startProxy(s.t, s.network.listen[id])
		side.secure(s.network.trust)
		sides = append(sides, side.addr())
	}
	stopWriting := s.writeAside(sides)
	time.Sleep(longestDelayOrLock)
	var promised []int64
	for partition := range probeTopic.Partitions {
		promised = append(promised, s.commitThrough(sides, partition))
	}
	copies := map[int32]string{}
	for _, id := range s.network.ids {
		copies[id] = hotCopy(s, id)
	}
	s.linger(time.Second)
	stopWriting()
	s.kill(s.network.ids...)
	together(releases...)()
	for _, id := range s.network.ids {
		s.putBack(id, copies[id])
	}
	return injury{heal: s.restarter(s.network.ids...), healed: func() {
		for partition, offset := range promised {
			s.expectProbeAt(int32(partition), offset)
		}
	}}
}

// writeAside keeps each partition of the probe topic busy.
func (s *scene) writeAside(addrs []string) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var writers sync.WaitGroup
	s.t.Cleanup(writers.Wait)
	for partition := range probeTopic.Partitions {
		writers.Go(func() {
			link := checker.NewLink(addrs...)
			defer link.Close()
			for notify.Sleep(ctx, time.Millisecond, nil) {
				_, _ = link.Produce(probeRequest(partition, acksAll))
			}
		})
	}
	return together(cancel, writers.Wait)
}

// expectProbeAt fails the test if an offset has been skipped.
func (s *scene) expectProbeAt(partition int32, offset int64) {
	link := checker.NewLink(s.network.addrs()...)
	defer link.Close()
	s.await("a read", func() error {
		answer, err := link.Fetch(probeTopic.Name, partition, offset)
		if b := batch.Batch(answer.RecordBatches); err == nil && (len(b) == 0 || b.IsControl() || b.BaseOffset() != offset) {
			s.t.Fatalf("%s-%d lacks offset %d, which was acknowledged before the copying began", probeTopic.Name, partition, offset)
		}
		return err
	})
}

// startTwin runs a second process from a copy of a live broker's folder, on other
// ports. It must exit, and no client may be served by it or sent to it.
func startTwin(s *scene) injury {
	id := s.pickOne()
	listen, raft := proctest.ReserveAddr(s.t), proctest.ReserveAddr(s.t)
	peers := s.network.peers(id)
	peers[id] = raft
	copied := hotCopy(s, id)
	_, epochs := s.probeLeaders()
	twin := s.processes.LaunchTwin(id, "--data", copied, "--listen", listen, "--advertise", listen, "--raft", raft, "--peers", peersFlag(peers))
	front := startProxy(s.t, listen)
	front.secure(s.network.trust)
	s.await("the second process to exit", func() error {
		for partition := range probeTopic.Partitions {
			if probeAt(front.addr(), partition, acksLeader) == nil {
				s.t.Fatalf("a second process under id %d acknowledged a write", id)
			}
		}
		s.expectNoBrokerAt(listen)
		if !twin.Exited() {
			return errors.New("it runs on")
		}
		return nil
	})
	if !twin.Failed() || !strings.Contains(twin.Output(), fmt.Sprint("another process that runs as broker ", id)) {
		s.t.Fatalf("a second process under id %d did not fail with the reason:\n%s", id, twin.Output())
	}
	_, after := s.probeLeaders()
	s.tally.twinElections += after - epochs
	if err := os.RemoveAll(copied); err != nil {
		s.t.Fatal(err)
	}
	return injury{since: time.Now(), working: s.network.ids, heal: func() {}}
}

// expectNoBrokerAt fails the test if any broker sends clients to addr.
func (s *scene) expectNoBrokerAt(addr string) {
	for _, id := range s.network.ids {
		link := checker.NewLink(s.network.clients[id].addr())
		view, err := link.Describe()
		if link.Close(); err != nil {
			continue // an error is no observation
		}
		for _, b := range view.Brokers {
			if fmt.Sprintf("%s:%d", b.Host, b.Port) == addr {
				s.t.Fatalf("broker %d sends clients of broker %d to %s", id, b.NodeID, addr)
			}
		}
	}
}
