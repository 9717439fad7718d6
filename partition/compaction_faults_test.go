package partition

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/hosttest"
)

// TestPowerCutDuringCompaction cuts the power ever later in a compaction that
// removes values and their tombstones at once, over several segments and passes.
func TestPowerCutDuringCompaction(t *testing.T) {
	t.Parallel()
	t.Run("in passes", func(t *testing.T) { cutPowerDuringCompaction(t, 0) })
	t.Run("spilled", func(t *testing.T) { cutPowerDuringCompaction(t, maxSpilledRecords) })
}

func cutPowerDuringCompaction(t *testing.T, maxSpilled int) {
	t.Parallel()
	disk := faultfs.New(t.TempDir(), 1)
	hosts := hosttest.Start(t, 1, func(cfg *replication.Config) { cfg.FS = disk })
	padding := strings.Repeat("v", 200)
	cuts := 0
	for steps := 0; ; steps += 3 {
		s := openOn(t, hosts, replication.GroupID(steps+1), topic.Settings{Compact: true, SegmentBytes: 400, MinCleanableRatio: 2})
		var m model
		for _, texts := range [][]string{{"a=1", "x=" + padding}, {"b=1", "y=" + padding}, {"a", "z=" + padding}, {"b", "x=2"}} {
			s.produce(plain(texts...))
			m.add(texts)
		}
		want := compactModel(m.records, true)
		p := s.leader()
		p.cleaner.maxKeys, p.cleaner.maxSpilled = 4, maxSpilled
		must(t, p.leader.Load().commit(t.Context(), command{kind: planCompaction, offset: 8, tombstones: 8}))

		disk.CutAfter(steps)
		_ = p.Compact(t.Context()) // fails unless the cut comes later
		finished := !disk.Off()
		disk.Cut()
		s.stop(1)
		must(t, disk.Reboot())
		s.restart(1)

		if got := compactModel(strings.Fields(consume(t, s.leader())), true); !slices.Equal(got, want) {
			t.Fatalf("after %d steps, a consumer ends with %v, want %v", steps, got, want)
		}
		s.converge(strings.Join(want, " "))
		must(t, s.open[1].Delete())
		if finished {
			break
		}
		cuts++
	}
	if cuts < 5 {
		t.Fatalf("only %d cuts fell inside the compaction", cuts)
	}
}

// TestReplicasConvergeUnderLoad gives each replica its own segment size and pace.
func TestReplicasConvergeUnderLoad(t *testing.T) {
	settings := eager()
	settings.DeleteRetention, settings.WriteCaching = 0, true
	s := start(t, 3, settings)
	s.awaitInSync(3)
	stop := make(chan struct{})
	var cleaners sync.WaitGroup
	defer cleaners.Wait()
	stopCleaners := sync.OnceFunc(func() { close(stop) })
	defer stopCleaners()
	var nudges []chan struct{}
	for id, p := range s.open {
		settings.SegmentBytes = 700 * int64(id)
		p.Configure(settings)
		p.cleaner.maxKeys, p.cleaner.maxSpilled = 6*int(id), 50*int(id-1)
		nudge := make(chan struct{}, 1)
		nudges = append(nudges, nudge)
		cleaners.Go(func() {
			for {
				select {
				case <-stop:
					return
				case <-nudge:
				}
				if err := p.Compact(t.Context()); err != nil {
					t.Error(err)
				}
			}
		})
	}

	var m model
	for i := range 200 {
		texts := []string{fmt.Sprint("k", i%17, "=", i), fmt.Sprint("k", i*7%19)}
		s.produce(build(batch.Codec(i%5), batch.Producer{ID: 1, Sequence: int32(2 * i)}, records(texts...)))
		m.add(texts)
		notify.Poke(nudges[i*i%7%3])
	}
	stopCleaners()
	cleaners.Wait()
	s.converge(strings.Join(compactModel(m.records, true), " "))
}

func TestADamagedKeySupersedesNothing(t *testing.T) {
	s := start(t, 1, keepAll())
	s.produce(plain("user-11=sound"))
	s.produce(plain("user-10=other"))
	keys, flip := newKeyMap(), sync.OnceFunc(func() { s.hosts.FlipBit(1, []byte("user-10"), len("user-1")) })
	_, err := keys.load(t.Context(), s.leader().group.Log(), 0, 2, 10, func(batch.Batch) bool { flip(); return false })
	must(t, err)
	equal(t, "superseded", keys.supersedes(batch.Record{Key: []byte("user-11")}), false)
}

func TestAFaultWhileListingAbortedLeavesNoLock(t *testing.T) {
	p := new(Partition)
	p.state.transactions.abortedCount = 1
	defer func() {
		equal(t, "panicked", recover() != nil, true)
		equal(t, "unlocked", p.mu.TryLock(), true)
	}()
	p.listAborted(&Records{Batches: [][]byte{nil}}, true, 0)
}
