package simulation

import (
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/replication"
)

// scenario is the shape of a history.
type scenario struct {
	seed     uint64
	founders int
	// withController runs the controller and the replica set. Without it, each host opens
	// one group for each of storages, and the simulator places them.
	withController bool
	storages       []replication.Storage
	writeCaching   bool
	// losesAll has a power cut take all that is not synced, and not a random part of it.
	losesAll bool

	latency, syncTime time.Duration
	stepTime          time.Duration // the mean time between two steps
	faultTime         time.Duration // and between two faults
	ambushes          float64       // the chance that a fault follows at once on an election, a snapshot or the like
	largeWrites       float64       // their share
	rounds            int
	// faults are those that may happen. A history with few kinds goes deeper into each.
	faults []faultKind

	// These plant bugs. wrapConn is given the dialler's end of each connection.
	wrapDisk func(vfs.FS) vfs.FS
	wrapConn func(net.Conn) net.Conn
}

func newScenario(seed uint64) scenario {
	d := newDice(seed, scenarioStream)
	s := scenario{
		seed:           seed,
		founders:       pick(d, []int{2, 3, 3, 3, 3, 4, 5}),
		withController: d.chance(0.06),
		writeCaching:   d.chance(0.15),
		losesAll:       d.chance(0.4),
		latency:        d.duration(50*time.Microsecond, 30*time.Millisecond),
		syncTime:       d.duration(50*time.Microsecond, 10*time.Millisecond),
		stepTime:       d.duration(40*time.Millisecond, 300*time.Millisecond),
		faultTime:      d.duration(200*time.Millisecond, 2*time.Second),
		largeWrites:    pick(d, []float64{0, 0, 0.05}),
		rounds:         pick(d, []int{1, 1, 2, 2, 3}),
	}
	for range pick(d, []int{1, 1, 2, 3}) {
		storage := pick(d, []replication.Storage{replication.RecordLog, replication.RecordLog, replication.StateLog})
		if d.chance(0.1) { // it costs several times as much
			storage = replication.BoltLog
		}
		s.storages = append(s.storages, storage)
	}
	s.writeCaching = s.writeCaching && !s.withController && slices.Contains(s.storages, replication.RecordLog)
	all := slices.Sorted(faultKinds(s.withController))
	s.faults = sample(d, all, d.between(3, len(all)))
	s.ambushes = pick(d, []float64{0, 0.2, 0.6})
	// What matters most is made more likely: that brokers forget, and that groups move.
	for _, kind := range []faultKind{lostFolder, rollback, move} {
		if d.chance(0.25) {
			s.faults = append(s.faults, kind, kind)
		}
	}
	if s.withController {
		s.faults = append(s.faults, join, drain)
	}
	return s
}

func (s scenario) founderIDs() []int32 {
	ids := make([]int32, s.founders)
	for i := range ids {
		ids[i] = int32(i + 1)
	}
	return ids
}

func (s scenario) String() string {
	groups := fmt.Sprintf("groups with storage %v, write caching %v", s.storages, s.writeCaching)
	if s.withController {
		groups = "the controller"
	}
	return fmt.Sprintf("seed %d: %d brokers, %s, latency %v, syncs %v, faults %q", s.seed, s.founders, groups, s.latency, s.syncTime, s.faults)
}
