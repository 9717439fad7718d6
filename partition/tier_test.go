package partition

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/test/rig/objectstest"
)

func spaced(texts []string) string { return strings.Join(texts, " ") }

func TestAbortedRecordsStayHiddenAtTheSeam(t *testing.T) {
	onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
		aborting, open := s.transactor(1), s.transactor(2)
		aborting.send("a=1")
		want := s.fill(8)
		aborting.send("a=2")
		open.send("b=1")
		aborting.send("a=3")
		s.rounds(3 * time.Second)
		if status := s.leader().TierStatus(); status.End != 0 || status.Err == nil || !strings.Contains(status.Err.Error(), "transaction") {
			t.Fatalf("behind an open transaction: %+v", status)
		}

		// The aborted transaction begins in one object, goes on in another, and ends on the disk.
		aborting.end(false)
		s.drain()
		equal(t, "the local start", s.leader().LocalStart(), 10)
		s.committedIs("with its marker on the disk", spaced(want))
		open.end(true)
		want = append(want, "10:b=1")
		s.committedIs("across the seam", spaced(want))
		s.drain()
		s.reboot(1)
		s.committedIs("from the store alone", spaced(want))
		equal(t, "aborted transactions in memory", s.leader().state.transactions.abortedCount, 0)
	})
}

func TestNothingIsEvictedBeforeItsUpload(t *testing.T) {
	onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
		var want []string
		for _, c := range []struct {
			rule objectstest.Rule
			says string
		}{
			{objectstest.Rule{Fault: objectstest.Down}, "injected"},
			{objectstest.Rule{Fault: objectstest.Hang}, "did not answer"},
			{objectstest.Rule{Fault: objectstest.LoseReply}, "injected"},
			{objectstest.Rule{Fault: objectstest.Late}, "injected"},
			{objectstest.Rule{Fault: objectstest.Down, Ops: objectstest.Reads}, "read it back"},
			{says: errForeign.Error()},
		} {
			before := s.leader().LocalStart()
			if s.foreign.Store(c.rule.Fault == 0); c.rule.Fault != 0 {
				s.store.Inject(c.rule)
			}
			want = append(want, s.fill(5)...)
			s.rounds(5 * time.Second)
			status := s.leader().TierStatus()
			if status.LocalStart != before || status.PendingBytes == 0 || status.Err == nil || !strings.Contains(status.Err.Error(), c.says) {
				t.Fatalf("with %+v: %+v", c, status)
			}
			s.store.Heal()
			s.foreign.Store(false)
			s.drain()
			_, err := s.store.ApplyLate()
			must(t, errors.Join(err, s.leader().TierStatus().Err))
		}
		equal(t, "the end of the objects", contiguous(t, s.sweep()), 30)
		equal(t, "the records", consume(t, s.leader()), spaced(want))
	})
}

func TestADeposedLeadersUploadLeavesNoGapOrOverlap(t *testing.T) {
	onTiered(t, 3, evictAll(), func(t *testing.T, s *tieredSet) {
		want := s.fill(2)
		s.store.Inject(objectstest.Rule{Fault: objectstest.Late, Times: 1})
		release := s.store.Inject(objectstest.Rule{Fault: objectstest.Hold, Times: 1})
		s.roundsUntil("an upload to hang", func() bool { return s.store.Counts().Blocked == 1 })
		old := s.leaderID()
		s.hosts.Isolate(old)
		release()
		s.leaderID(old)
		s.stop(old)
		want = append(want, s.fill(7)...)
		s.drain()
		_, err := s.store.ApplyLate()
		must(t, err)

		// The old leader is now behind the others' local start.
		s.hosts.Heal()
		s.restart(old)
		s.drain()
		stored := len(s.store.Keys(t, ""))
		kept := s.sweep()
		equal(t, "there was garbage", len(kept) < stored, true)
		equal(t, "the end of the objects", contiguous(t, kept), 9)
		s.awaitInSync(3)
		s.roundsUntil("the old leader to lead", func() bool { return s.leaderID() == old })
		equal(t, "the records", consume(t, s.leader()), spaced(want))
	})
}

func TestJoiningAndRestartingNeedNoStore(t *testing.T) {
	onTiered(t, 3, evictAll(), func(t *testing.T, s *tieredSet) {
		first := s.produce(sequenced(5, 0, 0, "k=once"))
		want := append([]string{"0:k=once"}, s.fill(20)...)
		s.drain()
		s.rounds(time.Second)
		calls := s.store.Counts().Calls()
		s.replace(2)
		s.reboot(3)
		s.awaitInSync(3)
		equal(t, "calls to the store", s.store.Counts().Calls(), calls)
		equal(t, "the new replica's first offset", s.open[2].group.Log().Bounds().FirstOffset, 21)
		equal(t, "the new replica's status", s.open[2].TierStatus(), s.open[3].TierStatus())

		s.stop(1)
		equal(t, "the leader", s.leaderID(), 2)
		equal(t, "a retry's offset", s.produce(sequenced(5, 0, 0, "k=once")).Offset, first.Offset)
		equal(t, "the records", consume(t, s.leader()), spaced(want))
	})
}

func TestReadsFromAFailingStore(t *testing.T) {
	onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
		want := s.fill(6)
		s.drain()
		var got Records
		defer got.Release()
		cold := ReadRequest{Epoch: -1, AtLeastOne: true}

		for _, fault := range []objectstest.Fault{objectstest.Damage, objectstest.Short, objectstest.Hang} {
			s.store.Fail(fault)
			refused(t, s.leader().Read(cold, &got), kerr.KafkaStorageError)
			_, err := s.leader().FindTime(-1, 0)
			refused(t, err, kerr.KafkaStorageError)
			s.store.Heal()
			time.Sleep(3 * s.cfg.Timeout)
		}

		s.reboot(1)
		s.store.Inject(objectstest.Rule{Fault: objectstest.Damage, Skip: 1, Times: 2})
		equal(t, "the records, after two damaged reads", consume(t, s.leader()), spaced(want))
		equal(t, "damaged reads", s.tiers[1].Stats().Damaged, 2)

		// A reader that does not wait is woken, and live traffic goes on meanwhile.
		s.reboot(1)
		p, wake := s.leader(), make(chan struct{}, 1)
		release := s.store.Fail(objectstest.Hold)
		cold.NoWait = true
		must(t, p.Read(cold, &got))
		equal(t, "loading", got.Loading != nil && !got.More && len(got.Batches) == 0, true)
		var live Records
		defer live.Release()
		must(t, p.Read(ReadRequest{Epoch: -1, Offset: s.produce(plain("k=live")).Offset, AtLeastOne: true}, &live))
		equal(t, "live batches", len(live.Batches), 1)
		p.Watch(wake)
		for release(); got.Loading != nil; must(t, p.Read(cold, &got)) {
			<-wake
		}
		equal(t, "cold batches", len(got.Batches), 1)

		delete(s.remotes, 1)
		s.restart(1)
		if err := s.leader().Read(cold, &got); !errors.Is(err, kerr.KafkaStorageError) || !strings.Contains(err.Error(), "no object store") {
			t.Fatalf("without a store: %v", err)
		}
		s.rounds(time.Second)
		equal(t, "the status without a store", s.leader().TierStatus().Err, errNoStore)
	})
}

func TestDeletingAPartitionWhileTheStoreHangs(t *testing.T) {
	onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
		s.fill(3)
		s.drain()
		s.store.Fail(objectstest.Hang)
		s.fill(5)
		s.roundsUntil("an upload to hang", func() bool { return s.store.Counts().Blocked > 0 })
		p, read := s.leader(), make(chan error)
		go func() { read <- p.Read(ReadRequest{Epoch: -1, AtLeastOne: true}, new(Records)) }()
		time.Sleep(time.Millisecond)

		began := time.Now()
		must(t, p.Delete())
		refused(t, <-read, kerr.NotLeaderForPartition)
		s.tiers[1].Close()
		equal(t, "it waited for a deadline", time.Since(began) > s.cfg.Timeout/4, false)
		equal(t, "calls that still hang", s.store.Counts().Blocked, 0)
	})
}

func TestRetentionAcrossTheSeam(t *testing.T) {
	onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
		startIs := func(what string, want int64) {
			t.Helper()
			s.rounds(2 * time.Second)
			start, _ := s.leader().bounds()
			equal(t, "the start "+what, start, want)
		}
		var want []string
		for range 8 { // an object of three batches every ten seconds
			want = append(want, s.fill(3)...)
			s.rounds(10 * time.Second)
		}
		status := s.leader().TierStatus()
		equal(t, "objects", status.Objects, 8)

		_, err := s.leader().DeleteRecords(t.Context(), 1)
		must(t, err)
		refused(t, s.leader().Read(ReadRequest{Epoch: -1}, new(Records)), kerr.OffsetOutOfRange)
		equal(t, "after DeleteRecords", consume(t, s.leader()), spaced(want[1:]))

		s.configure(func(s *topic.Settings) { s.Retention = 75 * time.Second })
		must(t, s.leader().RetainUnless(t.Context(), func(int64) int64 { return 0 }, nil))
		expired, err := s.leader().Expired()
		must(t, err)
		equal(t, "expired, but held for a queue", fmt.Sprint(expired, s.leader().state.start), "3 1")
		startIs("by age", 3)

		s.configure(func(s *topic.Settings) { s.Retention, s.RetentionBytes = -1, status.Bytes*9/16 })
		startIs("by size", 9)
		s.sweep()
		equal(t, "after the sweep", consume(t, s.leader()), spaced(want[9:]))

		// What waits for its upload counts too, and expires even while the store is down.
		s.store.Fail(objectstest.Down)
		s.fill(9)
		startIs("with records that are not uploaded", 21) // with their headers, they weigh nearly four objects
		s.configure(func(s *topic.Settings) { s.Retention = time.Second })
		startIs("when all has expired", 33)
		s.store.Heal()
		equal(t, "objects left", len(s.sweep()), 0)

		s.configure(func(s *topic.Settings) { s.Retention = -1 })
		want = s.fill(2)
		s.drain()
		equal(t, "after a new beginning", consume(t, s.leader()), spaced(want))
	})
}

func TestRetentionLeavesNoConsumerBeforeAPrivateRunInTheStore(t *testing.T) {
	onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
		s.produce(plain("k=0"))
		s.producePrivate(plain("p=1"))
		s.rounds(10 * time.Second)
		s.produce(plain("k=2"))
		s.drain()
		equal(t, "private runs in memory", len(s.leader().privateRuns()), 0)
		s.configure(func(s *topic.Settings) { s.Retention = 8 * time.Second })
		s.rounds(time.Second)
		start, _ := s.leader().bounds()
		equal(t, "the start", start, 1)
		equal(t, "public", consume(t, s.leader()), "2:k=2")
		equal(t, "private", consumePrivate(t, s.leader()), "1:p=1")
	})
}

func TestLocalRetention(t *testing.T) {
	settings := evictAll()
	settings.Tiering.LocalRetention, settings.Tiering.LocalRetentionBytes = 4*time.Second, -1
	onTiered(t, 3, settings, func(t *testing.T, s *tieredSet) {
		onDisks := func() (most int64) {
			for _, p := range s.open {
				b := p.group.Log().Bounds()
				most = max(most, b.NextOffset-b.FirstOffset)
			}
			return most
		}
		// No segment ever fills.
		for i := range int64(20) {
			s.fill(1)
			s.rounds(time.Second)
			if kept := i + 1 - s.leader().LocalStart(); kept < min(i+1, 3) || onDisks() > 14 {
				t.Fatalf("after %d s, the disks serve %d records and hold %d", i+1, kept, onDisks())
			}
		}
		s.drain()

		s.configure(func(s *topic.Settings) { s.Tiering.LocalRetention, s.Tiering.LocalRetentionBytes = -1, 2000 })
		s.fill(3)
		s.rounds(3 * time.Second)
		equal(t, "records on disk below the limit", onDisks(), 3)
		s.fill(12)
		s.drain()
	})
}

func TestABackupKeepsNoEvictedSegmentOnTheDisk(t *testing.T) {
	onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
		must(t, s.leader().Pin(7, 0, time.Hour))
		s.fill(6)
		v := s.cut()
		s.drain()
		equal(t, "the exported batches", len(s.export(v)), 6)
	})
}

// A partition that was rolled back may list objects that have been swept since.
func TestTheStatusTellsOfAMissingObject(t *testing.T) {
	onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
		want := s.fill(6)
		s.drain()
		p := s.leader()
		must(t, s.store.Inner.Delete(t.Context(), s.store.Keys(t, "")[0]))
		read := func() {
			t.Helper()
			refused(t, p.Read(ReadRequest{Epoch: -1, AtLeastOne: true}, new(Records)), kerr.KafkaStorageError)
		}
		read()
		if err := p.TierStatus().Err; err == nil || !strings.Contains(err.Error(), "offsets 0 to 2") {
			t.Fatalf("the status says: %v", err)
		}
		s.rounds(missingTime + time.Second)
		equal(t, "the status without a reader", p.TierStatus().Err, nil)

		read()
		_, err := p.DeleteRecords(t.Context(), 3)
		must(t, err)
		equal(t, "the status once the records are given up", p.TierStatus().Err, nil)
		equal(t, "the rest", consume(t, p), spaced(want[3:]))
	})
}

func TestTurningTieringOff(t *testing.T) {
	onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
		want := s.fill(4)
		s.drain()
		s.configure(func(s *topic.Settings) { s.Tiering.LocalRetention, s.Tiering.LocalRetentionBytes = -1, -1 })
		want = append(want, s.fill(2)...)
		s.rounds(2 * time.Second)
		for _, tiering := range []topic.Tiering{{Enabled: true, CopyDisabled: true}, {}} {
			s.configure(func(s *topic.Settings) { s.Tiering = tiering })
			want = append(want, s.fill(1)...)
			s.rounds(2 * time.Second)
			status := s.leader().TierStatus()
			equal(t, "the local start and the store's end", fmt.Sprint(status.LocalStart, status.End), "4 6")
			equal(t, "the records", consume(t, s.leader()), spaced(want))
		}

		s.configure(func(s *topic.Settings) { s.Tiering.Discard = true })
		s.rounds(time.Second)
		equal(t, "objects left", len(s.sweep()), 0)
		equal(t, "the local records", consume(t, s.leader()), spaced(want[4:]))

		s.configure(func(s *topic.Settings) { *s = evictAll() })
		s.drain()
		equal(t, "the records, tiered again", consume(t, s.leader()), spaced(want[4:]))
	})
}

func TestEpochsThatTheLogHasForgotten(t *testing.T) {
	onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
		var epochs []int32
		for i := range 72 { // a checkpoint keeps 64 terms
			if i < 6 || i == 71 {
				s.fill(1)
				epochs = append(epochs, s.leader().leader.Load().epoch)
			}
			if i == 2 || i == 71 {
				s.drain()
			}
			s.restart(1)
			s.leaderID()
		}
		s.fill(1)
		s.drain()
		s.reboot(1)
		if _, known, _ := s.leader().group.TermEnd(0); known < 6 {
			t.Fatalf("the log still knows the terms from offset %d", known)
		}
		for i, epoch := range epochs {
			found, end, err := s.leader().EpochEnd(-1, epoch)
			must(t, err)
			equal(t, "an epoch and its end", fmt.Sprint(found, end), fmt.Sprint(epoch, i+1))
		}
	})
}

func TestADamagedSegmentIsNeverUploaded(t *testing.T) {
	onTiered(t, 3, evictAll(), func(t *testing.T, s *tieredSet) {
		s.produce(plain("k=precious"))
		s.awaitInSync(3)
		s.hosts.FlipBit(s.leaderID(), []byte("precious"), 0)
		s.drain()
		equal(t, "the records", consume(t, s.leader()), "0:k=precious")
	})
}

func TestALogThatLostItsHeadBeforeTheEviction(t *testing.T) {
	settings := evictAll()
	settings.Tiering.LocalRetention, settings.Tiering.LocalRetentionBytes = -1, -1
	onTiered(t, 1, settings, func(t *testing.T, s *tieredSet) {
		want := s.fill(2)
		s.rounds(2 * time.Second)
		p := s.leader()
		must(t, p.group.DropHead(p.group.Log().Bounds().NextIndex)) // as a leader has a full follower do
		want = append(want, s.fill(1)...)
		equal(t, "the records", consume(t, p), spaced(want))
	})
}

func TestAFollowerServesFromTheStore(t *testing.T) {
	onTiered(t, 3, evictAll(), func(t *testing.T, s *tieredSet) {
		s.fill(4)
		s.drain()
		request := ReadRequest{Epoch: -1, MaxBytes: 1 << 20, Follower: true, Copy: true}
		id, invitation, ok := s.leader().Invite(request, []int32{s.followerID()})
		equal(t, "invited", ok, true)
		s.open[id].Accept(invitation)
		var got Records
		defer got.Release()
		for range 2 { // a copy may be changed, and the cache must not be
			s.roundsUntil("the follower to serve", func() bool { return s.open[id].Read(request, &got) == nil })
			_, err := batch.Parse(got.Batches[0])
			must(t, err)
			slices.Reverse(got.Batches[0])
		}
	})
}
