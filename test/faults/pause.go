//go:build faults

package faults

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/test/checker"
)

// freeze pauses a leader until its successors have committed more. Requests are waiting for it
// when it wakes, and it may answer none from what it knew before.
func freeze(s *scene) injury {
	id := s.pickOne()
	s.processes.Signal(id, syscall.SIGSTOP)
	var committed []int64 // by partition
	return injury{working: s.network.others(id), verify: func() {
		others := slices.DeleteFunc(s.network.addrs(), func(addr string) bool { return addr == s.network.clients[id].addr() })
		for partition := range probeTopic.Partitions {
			committed = append(committed, s.commitThrough(others, partition))
		}
	}, heal: func() {
		const queueing, asking = 50 * time.Millisecond, 400 * time.Millisecond
		var askers errgroup.Group
		until := time.Now().Add(asking)
		for partition, offset := range committed {
			for _, ask := range []question{fetchCommitted, writeAfterCommitted} {
				askers.Go(func() (err error) {
					link := checker.NewLink(s.network.clients[id].addr())
					defer link.Close()
					for ; err == nil && time.Now().Before(until); time.Sleep(5 * time.Millisecond) {
						err = ask(link, int32(partition), offset)
					}
					return err
				})
			}
		}
		time.Sleep(queueing)
		s.processes.Signal(id, syscall.SIGCONT)
		if err := askers.Wait(); err != nil {
			s.t.Fatalf("after its pause, broker %d %v", id, err)
		}
	}}
}

// commitThrough returns the offset of a new record, which is some way past the partition's former end.
func (s *scene) commitThrough(addrs []string, partition int32) (offset int64) {
	link := checker.NewLink(addrs...)
	defer link.Close()
	for range 20 {
		s.await("a write", func() (err error) {
			offset, err = link.Produce(probeRequest(partition, acksAll))
			return err
		})
	}
	return offset
}

// question returns an error if the answer ignores a committed offset. A refusal does not.
type question func(link *checker.Link, partition int32, committed int64) error

func fetchCommitted(link *checker.Link, partition int32, committed int64) error {
	answer, err := link.Fetch(probeTopic.Name, partition, committed)
	if errors.Is(err, kerr.OffsetOutOfRange) || err == nil && answer.HighWatermark <= committed {
		return fmt.Errorf("said that %s-%d ends before the committed offset %d", probeTopic.Name, partition, committed)
	}
	return nil
}

func writeAfterCommitted(link *checker.Link, partition int32, committed int64) error {
	if offset, err := link.Produce(probeRequest(partition, acksLeader)); err == nil && offset <= committed {
		return fmt.Errorf("acknowledged a write to %s-%d at offset %d, though offset %d was committed", probeTopic.Name, partition, offset, committed)
	}
	return nil
}
