package partition

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestRetriesSurviveFailoverAndRestart(t *testing.T) {
	s := start(t, 3, keepAll())
	first, second := sequenced(7, 0, 0, "a=1", "b=2"), sequenced(7, 0, 2, "c=3")
	s.produce(first)
	old := s.leaderID()
	before, err := s.open[old].Offsets(-1)
	must(t, err)

	s.stop(old)
	equal(t, "retry after failover", s.produce(first).Offset, 0)
	equal(t, "next batch", s.produce(second).Offset, 2)

	p := s.leader()
	after, err := p.Offsets(-1)
	must(t, err)
	_, err = p.Offsets(before.Epoch)
	refused(t, err, kerr.FencedLeaderEpoch)
	for asked, want := range map[int32][2]int64{
		before.Epoch:    {int64(before.Epoch), 2},
		after.Epoch:     {int64(after.Epoch), 3},
		after.Epoch + 1: {-1, -1},
		-1:              {-1, -1},
	} {
		epoch, end, err := p.EpochEnd(after.Epoch, asked)
		must(t, err)
		equal(t, "epoch and its end", [2]int64{int64(epoch), end}, want)
	}

	for id := range s.open {
		s.stop(id)
	}
	for _, id := range s.hosts.IDs() {
		s.restart(id)
	}
	equal(t, "first retry after restart", s.produce(first).Offset, 0)
	equal(t, "second retry after restart", s.produce(second).Offset, 2)
	s.converge("0:a=1 1:b=2 2:c=3")
}

func TestCutOffLeader(t *testing.T) {
	s := start(t, 3, keepAll())
	s.produce(sequenced(7, 0, 0, "a=1"))
	old := s.leaderID()
	p := s.open[old]
	wake := make(chan struct{}, 1)
	p.Watch(wake)
	defer p.Unwatch(wake)

	s.hosts.Isolate(old)
	lost := sequenced(7, 0, 1, "b=2")
	// A slow machine may find the leader gone already, which is as good.
	if w, err := p.Append(t.Context(), lost, AckAll); err == nil {
		var got Records
		if err := p.Read(ReadRequest{Epoch: -1, Offset: 2, MaxBytes: 1000}, &got); !errors.Is(err, kerr.NotLeaderForPartition) {
			must(t, err)
			equal(t, "high watermark and bytes", [2]int64{got.HighWatermark, int64(got.Bytes)}, [2]int64{1, 0})
		}
		written, err := w.Wait(t.Context())
		if !errors.Is(err, kerr.NotLeaderForPartition) {
			refused(t, err, kerr.RequestTimedOut)
		}
		equal(t, "offset with an error", written.Offset, -1)
	}
	<-wake
	refused(t, p.Read(ReadRequest{Epoch: -1, Offset: 99}, new(Records)), kerr.NotLeaderForPartition)

	written, err := write(t.Context(), s.open[s.leaderID(old)], plain("other=1"), AckAll)
	must(t, err)
	equal(t, "offset of the other write", written.Offset, 1)
	s.hosts.Heal()
	s.converge("0:a=1 1:other=1")

	// The old leader must not remember its batch as written.
	s.session(old)
	equal(t, "offset of the retry", s.produce(sequenced(7, 0, 1, "b=2")).Offset, 2)
	s.converge("0:a=1 1:other=1 2:b=2")
}

// session makes one replica the leader, by having the others resign.
func (s *replicaSet) session(id int32) {
	s.t.Helper()
	s.awaitInSync(len(s.open))
	for other := range s.open {
		if other != id {
			s.hosts.Host(other).Resign(s.t.Context())
		}
	}
	wait.For(s.t, "the chosen leader", func() bool { return s.leaderID() == id })
}
