package partition

import (
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// withFollower runs a test on virtual time, with a follower that has accepted an invitation.
func withFollower(t *testing.T, test func(t *testing.T, s *replicaSet, follower *Partition), adjust ...func(*replication.Config)) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		s := openOn(t, hosttest.Start(t, 3, adjust...), 1, keepAll())
		time.Sleep(10 * time.Second) // the preferred replica takes over
		s.awaitInSync(3)
		id, in, ok := s.leader().Invite(ReadRequest{Epoch: -1}, []int32{s.followerID()})
		equal(t, "invited", ok, true)
		_, err := readFollower(s.open[id], 0, false)
		refused(t, err, kerr.NotLeaderForPartition)
		s.open[id].Accept(in)
		test(t, s, s.open[id])
	})
}

type followerRead struct{ batches, aborted int }

func readFollower(p *Partition, offset int64, committed bool) (followerRead, error) {
	var r Records
	defer r.Release()
	err := p.Read(ReadRequest{Epoch: -1, Offset: offset, MaxBytes: 1 << 20, Committed: committed, Follower: true}, &r)
	return followerRead{len(r.Batches), len(r.Aborted)}, err
}

func wantRead(t *testing.T, p *Partition, offset int64, committed bool, want followerRead) {
	t.Helper()
	got, err := readFollower(p, offset, committed)
	must(t, err)
	equal(t, "the read", got, want)
}

func oneRecord() batch.Batch {
	return build(batch.None, anonymous, []batch.Record{{Time: 1, Value: []byte("v")}})
}

// roundTrips is far less than the interval at which a leader reviews an idle follower.
const roundTrips = 2 * time.Millisecond

func TestAFollowerServesARecordAsSoonAsItCommitsAndNoSooner(t *testing.T) {
	withFollower(t, func(t *testing.T, s *replicaSet, follower *Partition) {
		leader, wake := s.leader(), make(chan struct{}, 1)
		follower.Watch(wake)
		for offset := range int64(5) {
			_, err := write(t.Context(), leader, oneRecord(), AckLeader)
			must(t, err)
			for follower.group.Log().Bounds().NextOffset == offset {
				time.Sleep(time.Microsecond)
			}
			_, committed := leader.bounds()
			equal(t, "the leader's high watermark", committed, offset)
			wantRead(t, follower, offset, false, followerRead{})
			time.Sleep(roundTrips)
			equal(t, "wake-ups", len(wake), 1)
			<-wake
			wantRead(t, follower, offset, false, followerRead{batches: 1})
		}
		_, err := readFollower(follower, 6, false)
		refused(t, err, kerr.OffsetNotAvailable)
	})
}

func TestAFollowerHoldsBackOpenTransactionsAndListsAbortedOnes(t *testing.T) {
	withFollower(t, func(t *testing.T, s *replicaSet, follower *Partition) {
		aborted, open := s.transactor(1), s.transactor(2)
		aborted.send("a=1")
		aborted.end(false)
		open.send("b=2")
		time.Sleep(roundTrips)
		wantRead(t, follower, 0, true, followerRead{batches: 2, aborted: 1})
		wantRead(t, follower, 0, false, followerRead{batches: 3})
	})
}

func TestAFollowerServesNothingBelowItsLeadersStart(t *testing.T) {
	withFollower(t, func(t *testing.T, s *replicaSet, follower *Partition) {
		s.produce(oneRecord())
		s.produce(oneRecord())
		time.Sleep(roundTrips)
		earlier := *follower.Accepted()
		follower.Accept(Invitation{Leader: earlier.Leader, Epoch: earlier.Epoch, Start: 1})
		follower.Accept(earlier)
		_, err := readFollower(follower, 0, false)
		refused(t, err, kerr.OffsetNotAvailable)
		wantRead(t, follower, 1, false, followerRead{batches: 1})
	})
}

func TestAFollowerStopsServing(t *testing.T) {
	for name, cause := range map[string]func(*replicaSet){
		"under a delay": func(s *replicaSet) { s.configure(func(s *topic.Settings) { s.Delay = time.Hour }) },
		"when cut off from its leader": func(s *replicaSet) {
			s.hosts.Cut(s.leaderID(), s.followerID())
			time.Sleep(roundTrips)
		},
		"when damaged": func(s *replicaSet) { s.open[s.followerID()].group.ReportDamage(log.ErrDamaged) },
		"under a new leader": func(s *replicaSet) {
			leader := s.leaderID()
			s.stop(leader)
			s.restart(leader)
			time.Sleep(10 * time.Second)
			s.awaitInSync(3)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withFollower(t, func(t *testing.T, s *replicaSet, follower *Partition) {
				s.produce(oneRecord())
				wait.For(t, "the record", func() bool { got, _ := readFollower(follower, 0, false); return got.batches == 1 })
				cause(s)
				_, err := readFollower(follower, 0, false)
				refused(t, err, kerr.NotLeaderForPartition)
			})
		})
	}
}

// Only the leader hears of the delay, as when the follower's broker is losing the controller.
func TestAFollowerWithOldSettingsShowsNoDelayedRecord(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		t.Run(fmt.Sprint("restarts ", restarts), func(t *testing.T) {
			withFollower(t, func(t *testing.T, s *replicaSet, follower *Partition) {
				leader, id, delayed := s.leader(), s.followerID(), s.settings
				delayed.Delay = time.Hour
				for offset := range int64(2) {
					_, in, _ := leader.Invite(ReadRequest{Epoch: -1}, []int32{id})
					leader.Configure(delayed)
					s.produce(oneRecord())
					time.Sleep(roundTrips)
					if restarts { // from a checkpoint, which leaves it no entry to apply
						must(t, s.hosts.Host(id).Checkpoint())
						s.stop(id)
						s.restart(id)
						time.Sleep(10 * time.Second)
						follower = s.open[id]
					}
					follower.Accept(in) // it may arrive late
					_, err := readFollower(follower, offset, false)
					refused(t, err, kerr.NotLeaderForPartition)
					_, in, _ = leader.Invited()
					follower.Accept(in)
					_, err = readFollower(follower, offset, false)
					refused(t, err, kerr.NotLeaderForPartition)

					leader.Configure(s.settings)
					_, in, _ = leader.Invite(ReadRequest{Epoch: -1}, []int32{id})
					follower.Accept(in)
					wantRead(t, follower, offset, false, followerRead{batches: 1})
				}
			})
		})
	}
}

func TestARestoredFollowerServesOnlyOnceItHasCaughtUp(t *testing.T) {
	withFollower(t, func(t *testing.T, s *replicaSet, _ *Partition) {
		leader, id, backup := s.leader(), s.followerID(), t.TempDir()
		s.produce(oneRecord())
		time.Sleep(roundTrips)
		must(t, s.hosts.Host(id).Checkpoint())
		must(t, os.CopyFS(backup, os.DirFS(s.hosts.Dir(id))))
		s.produce(oneRecord())
		_, err := leader.DeleteRecords(t.Context(), 1)
		must(t, err)
		_, in, _ := leader.Invite(ReadRequest{Epoch: -1, Offset: 1}, []int32{id})

		s.hosts.Wipe(id)
		must(t, os.CopyFS(s.hosts.Dir(id), os.DirFS(backup)))
		s.restart(id)
		follower := s.open[id]
		_, end := follower.bounds()
		equal(t, "the end of the backup", end, 1)
		_, err = readFollower(follower, 0, false)
		refused(t, err, kerr.NotLeaderForPartition)
		follower.Accept(in)
		_, err = readFollower(follower, 1, false)
		refused(t, err, kerr.NotLeaderForPartition)

		must(t, s.hosts.Host(id).Reconciled())
		wait.For(t, "the record that the backup lacks", func() bool {
			if _, err := readFollower(follower, 0, false); err == nil {
				t.Fatal("it serves a deleted record")
			}
			got, _ := readFollower(follower, 1, false)
			return got.batches == 1
		})
	})
}

func TestAFollowerThatFallsBehindStopsServing(t *testing.T) {
	disk := faultfs.New(t.TempDir(), 1)
	withFollower(t, func(t *testing.T, s *replicaSet, follower *Partition) {
		hung := make(chan struct{})
		defer close(hung)
		disk.Inject(func(op faultfs.Op) error {
			if op.Kind == faultfs.Write {
				<-hung
			}
			return nil
		})
		s.produce(oneRecord())
		wantRead(t, follower, 0, false, followerRead{})
		time.Sleep(11 * time.Second)
		_, err := readFollower(follower, 0, false)
		refused(t, err, kerr.NotLeaderForPartition)
		_, _, invited := s.leader().Invite(ReadRequest{Epoch: -1}, []int32{2})
		equal(t, "invited again", invited, false)
	}, func(cfg *replication.Config) {
		if cfg.ID == 2 {
			cfg.FS = disk
		}
	})
}

func TestAFollowerThatLostItsDataServesOnlyOnceItHasItBack(t *testing.T) {
	withFollower(t, func(t *testing.T, s *replicaSet, _ *Partition) {
		s.produce(oneRecord())
		id, in, _ := s.leader().Invite(ReadRequest{Epoch: -1}, []int32{s.followerID()})
		s.hosts.Wipe(id)
		s.hosts.Restart(id)
		s.join(id, false)
		s.open[id].Accept(in)
		refusals := 0
		for ; refusals < 100_000; refusals++ {
			if _, err := readFollower(s.open[id], 0, false); err == nil {
				break
			}
			time.Sleep(100 * time.Microsecond)
		}
		equal(t, "refused at first", refusals > 0, true)
		wantRead(t, s.open[id], 0, false, followerRead{batches: 1})
	})
}

type evictionCounter struct {
	vfs.FS
	count *atomic.Int32
}

type countedFile struct {
	vfs.File
	count *atomic.Int32
}

func (c evictionCounter) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := c.FS.Open(path, mode)
	return countedFile{f, c.count}, err
}

func (f countedFile) Evict(vfs.Mapping, int64, int64) { f.count.Add(1) }

func TestAFollowerWithReadersKeepsItsLogCached(t *testing.T) {
	var evictions [4]atomic.Int32
	withFollower(t, func(t *testing.T, s *replicaSet, _ *Partition) {
		for range 20 {
			s.produce(build(batch.None, anonymous, []batch.Record{{Time: 1, Value: make([]byte, 500<<10)}}))
		}
		for _, id := range s.hosts.IDs() {
			must(t, s.hosts.Host(id).Checkpoint())
		}
		equal(t, "evictions with readers", evictions[2].Load(), 0)
		equal(t, "evicts without", evictions[3].Load() > 0, true)
	}, func(cfg *replication.Config) { cfg.FS = evictionCounter{vfs.OS, &evictions[cfg.ID]} })
}
