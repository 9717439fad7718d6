package partition

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/objectstest"
)

// tieredSet is a replicaSet whose hosts share an object store.
type tieredSet struct {
	*replicaSet
	store   *objectstest.Store
	cfg     remote.Config
	tiers   map[int32]*remote.Tier
	foreign atomic.Bool // the store is not the cluster's
}

var errForeign = errors.New("the store is another cluster's")

// evictAll are settings under which the store keeps everything, and the disks nothing.
func evictAll() topic.Settings {
	s := keepAll()
	s.Tiering = topic.Tiering{Enabled: true}
	return s
}

// onTiered runs a test on virtual time, with objects of a few batches and pages of two.
func onTiered(t *testing.T, hosts int, settings topic.Settings, test func(*testing.T, *tieredSet)) {
	hosttest.AloneOnVirtualTime(t, func(t *testing.T) {
		s := &tieredSet{store: objectstest.New(t), tiers: map[int32]*remote.Tier{}}
		s.cfg = remote.Config{Store: s.store, ObjectBytes: 600, UploadAfter: time.Second, Timeout: 2 * time.Second, Fanout: 2}
		s.replicaSet = &replicaSet{t: t, hosts: hosttest.Start(t, hosts), group: 1, settings: settings, open: map[int32]*Partition{}, remotes: map[int32]*remote.Log{}}
		for _, id := range s.hosts.IDs() {
			s.newTier(id)
			s.join(id, true)
		}
		test(t, s)
	})
}

func (s *tieredSet) newTier(id int32) {
	tier := remote.New(s.cfg)
	s.t.Cleanup(tier.Close)
	s.tiers[id], s.remotes[id] = tier, tier.Log(remote.Prefix("cluster", [16]byte{1}, 0), func() (uint64, error) {
		if s.foreign.Load() {
			return 0, errForeign
		}
		return 7, nil
	})
}

// reboot restarts a host with an empty cache.
func (s *tieredSet) reboot(id int32) {
	s.stop(id)
	s.tiers[id].Close()
	s.newTier(id)
	s.restart(id)
}

// replace gives a host an empty disk, and waits until it has been re-replicated.
func (s *tieredSet) replace(id int32) {
	s.hosts.Wipe(id)
	s.hosts.Restart(id)
	s.join(id, false)
	s.roundsUntil("the new replica", func() bool {
		_, end := s.open[id].bounds()
		_, want := s.leader().bounds()
		return end == want && s.open[id].group.Log() != nil && len(s.leader().leader.Load().session.InSync()) == len(s.open)
	})
}

// rounds runs the periodic work for a while.
func (s *tieredSet) rounds(d time.Duration) {
	s.t.Helper()
	for began := time.Now(); time.Since(began) < d; time.Sleep(250 * time.Millisecond) {
		s.clean()
	}
}

func (s *tieredSet) roundsUntil(what string, done func() bool) {
	s.t.Helper()
	for began := time.Now(); !done(); s.rounds(1) {
		if time.Since(began) > time.Minute {
			s.t.Fatalf("waited in vain for %s: %+v", what, s.leader().TierStatus())
		}
	}
}

// drain waits until no disk has a record below the last stable offset.
func (s *tieredSet) drain() {
	s.t.Helper()
	s.roundsUntil("the eviction", func() bool {
		offsets, err := s.leader().PrivateOffsets(-1)
		for _, p := range s.open {
			lg := p.group.Log()
			if err != nil || lg == nil || p.LocalStart() < offsets.LastStable ||
				offsets.LastStable == offsets.HighWatermark && lg.Bounds().FirstOffset < offsets.LastStable {
				return false
			}
		}
		return true
	})
}

// fill produces so many batches of one record, and returns how consume shows them.
func (s *tieredSet) fill(batches int) (shown []string) {
	for range batches {
		text := fmt.Sprintf("k=%0100d", len(shown))
		shown = append(shown, fmt.Sprintf("%d:%s", s.produce(plain(text)).Offset, text))
	}
	return shown
}

// sweep deletes the garbage, and returns the objects that are left.
func (s *tieredSet) sweep() (kept []remote.Name) {
	s.t.Helper()
	census, err := s.leader().Census(s.t.Context())
	must(s.t, err)
	for _, text := range s.store.Keys(s.t, "") {
		key, ok := remote.ParseKey(text)
		equal(s.t, "parsed "+text, ok, true)
		garbage, err := census.Garbage(s.t.Context(), key.Name)
		must(s.t, err)
		if garbage {
			must(s.t, s.store.Inner.Delete(s.t.Context(), text))
		} else {
			kept = append(kept, key.Name)
		}
	}
	return kept
}

// contiguous checks that the objects of records have no gap or overlap, and returns their end.
func contiguous(t testing.TB, names []remote.Name) (end int64) {
	t.Helper()
	for _, name := range names {
		if name.Level == 0 {
			if end > 0 && name.First != end {
				t.Fatalf("%v follows an object that ends at %d", name, end)
			}
			end = name.End
		}
	}
	return end
}
