//go:build faults

package faults

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/test/checker"
	"github.com/raftwood/raftwood/test/rig/faultfs"
)

// fillOneDisk fills a disk to the brim, and half the time restarts its broker on it.
func fillOneDisk(s *scene) injury {
	id := s.pickOne()
	free := s.nodes.disks[id].fill()
	hurt := injury{working: s.network.others(id), heal: free}
	if s.random.IntN(2) == 0 {
		s.note("  and a restart")
		s.kill(id)
		s.restart(id)
	}
	return hurt
}

// fillAllDisks leaves each broker only its reserve.
func fillAllDisks(s *scene) injury {
	var frees []func()
	for _, d := range s.nodes.disks {
		frees = append(frees, d.fill())
	}
	return injury{heal: together(frees...), verify: func() {
		s.awaitRefusalsAndReads()
		ids := s.pick(1 + s.random.IntN(len(s.network.ids)))
		s.kill(ids...)
		s.restart(ids...)
		s.awaitServing(ids...)
		s.awaitRefusalsAndReads()
	}}
}

func (s *scene) awaitRefusalsAndReads() {
	link := checker.NewLink(s.network.addrs()...)
	defer link.Close()
	s.await("writes to be refused for want of room", func() error {
		errs := s.probeAll(acksAll, s.network.ids...)
		if slices.Contains(errs, nil) || !errors.Is(errors.Join(errs...), kerr.KafkaStorageError) {
			return fmt.Errorf("the answers were %v", errs)
		}
		return nil
	})
	for partition := range probeTopic.Partitions {
		s.await("a read from full disks", func() error {
			answer, err := link.Fetch(probeTopic.Name, partition, 0)
			if err == nil && len(answer.RecordBatches) == 0 {
				err = errors.New("it was empty")
			}
			return err
		})
	}
}

// syncFault stands in for a sync until healed or off is closed.
type syncFault func(healed, off <-chan struct{}) error

func failSync(_, _ <-chan struct{}) error { return syscall.EIO }

func hangSync(healed, off <-chan struct{}) error {
	select {
	case <-healed:
	case <-off:
	}
	return nil
}

// breakSyncsOf applies a fault to the syncs of the files that match.
func (d *disk) breakSyncsOf(match func(path string) bool, fault syncFault) (heal func()) {
	healed := make(chan struct{})
	d.failWith(func(op faultfs.Op, off <-chan struct{}) error {
		if (op.Kind == faultfs.Sync || op.Kind == faultfs.SyncDir) && match(op.Path) {
			return fault(healed, off)
		}
		return nil
	})
	return func() {
		d.failWith(nil)
		close(healed)
	}
}

// breakSyncs ends, half the time, with a power cut on all brokers, which shows
// whether any of them trusted what a failed sync left in the page cache.
func breakSyncs(n int, fault syncFault) func(*scene) injury {
	return func(s *scene) injury {
		ids := s.pick(n)
		var heals []func()
		for _, id := range ids {
			heals = append(heals, s.nodes.disks[id].breakSyncsOf(func(string) bool { return true }, fault))
		}
		hurt := injury{working: s.survivors(ids), heal: together(heals...)}
		if hurt.working == nil {
			hurt.verify = func() { s.expectNoAcknowledgement(acksAll, "that no majority had synced", s.network.ids...) }
		}
		if s.random.IntN(2) == 0 {
			hurt.healed = func() {
				s.note("  and a power cut on all")
				s.blackOut(s.network.ids...)
				s.restart(s.network.ids...)
				s.awaitHealth()
			}
		}
		return hurt
	}
}
