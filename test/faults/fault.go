//go:build faults

package faults

import (
	"slices"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/test/rig/faultfs"
)

// The time after which writes should have resumed, on a machine with nothing else to do.
const (
	afterDeath   = 500 * time.Millisecond
	afterSilence = 2 * time.Second
)

// stallMemory is how long a stall, such as the previous fault, lengthens the failure detector's
// timeout: 64 pings, and the longest lease that was granted meanwhile.
const stallMemory = 12 * time.Second

// needs says on which rig a fault can happen.
type needs uint8

const (
	anyRig needs = iota
	realProcesses
	faultyDisks
)

// fault is one way to break a cluster.
type fault struct {
	name  string
	needs needs
	// inject starts the fault on a healthy cluster, or on one with another fault.
	inject func(*scene) injury
	// goal is how soon writes should resume, if that is promised.
	goal time.Duration
	// layer names what the fault takes hold of. Faults of one layer do not overlap.
	layer layer
}

type layer uint8

const (
	lives layer = iota // starts and stops brokers
	links
	clocks
	stores
	load  // needs a working cluster to start on, and so comes first
	whole // needs a working cluster throughout, and overlaps with nothing
)

// injury is a fault in progress.
type injury struct {
	// since is when it struck, if that was not at the start of inject.
	since time.Time
	// working lists brokers that must take writes meanwhile; nil if none need.
	working []int32
	// verify checks what else must hold meanwhile. It is optional.
	verify func()
	heal   func()
	// finish may wait for the cluster, since it follows the healing of all faults. It is optional.
	finish func()
	// healed checks what must hold once all faults are healed. It is optional.
	healed func()
}

var allFaults = []fault{
	{"power cut on one", faultyDisks, cutPower(1), afterDeath, lives},
	{"power cut on two", faultyDisks, cutPower(2), 0, lives},
	{"power cut on all", faultyDisks, cutPower(3), 0, lives},
	{"power cut in start-up", faultyDisks, cutPowerInStartUp, 0, lives},
	{"power cut in Bolt's votes", faultyDisks, cutPowerInBolt(votesFile), 0, lives},
	{"power cut in Bolt's log", faultyDisks, cutPowerInBolt(controllerFile), 0, lives},
	{"kill one", anyRig, killSome(1), afterDeath, lives},
	{"kill two", realProcesses, killSome(2), 0, lives},
	{"kill all", realProcesses, killSome(3), 0, lives},
	{"kill in start-up and catch-up", realProcesses, killRepeatedly, 0, lives},
	{"terminate", realProcesses, terminate, afterDeath, lives},
	{"SIGSTOP", realProcesses, freeze, afterSilence, lives},
	{"isolate silently", anyRig, isolateSilently, afterSilence, links},
	{"isolate with resets", realProcesses, isolateWithResets, afterSilence, links},
	{"one-way silence", realProcesses, silenceOneWay, afterSilence, links},
	{"one-way dialling", anyRig, refuseOneWay, afterSilence, links},
	{"cut between two", realProcesses, cutBetweenTwo, afterSilence, links},
	{"lost replies", realProcesses, loseReplies, 0, lives},
	{"flipped bit", realProcesses, damage(flipBit), 0, lives},
	{"cut-off file", realProcesses, damage(cutOff), 0, lives},
	{"flipped bit in cold data", realProcesses, rotColdData, 0, lives},
	{"power cut and a damaged journal", faultyDisks, damageJournal, 0, lives},
	{"emptied folder", anyRig, emptyFolder, 0, lives},
	{"hot copy put back", anyRig, restoreOne(hotCopy), 0, lives},
	{"copy put back beside a laggard", anyRig, restoreBesideALaggard, 0, lives},
	{"second process from a copy", realProcesses, startTwin, 0, load},
	{"slow links", anyRig, slowLinks, 0, links},
	{"lossy links", anyRig, lossyLinks, 0, links},
	{"one full disk", faultyDisks, fillOneDisk, 0, lives},
	{"all disks full", faultyDisks, fillAllDisks, 0, lives},
	{"failed syncs on one", faultyDisks, breakSyncs(1, failSync), 0, lives},
	{"failed syncs on two", faultyDisks, breakSyncs(2, failSync), 0, lives},
	{"failed syncs in Bolt", faultyDisks, failInBolt(faultfs.Sync, syscall.EIO), 0, lives},
	{"no room in Bolt", faultyDisks, failInBolt(faultfs.Write, syscall.ENOSPC), 0, lives},
	{"hung syncs on one", faultyDisks, breakSyncs(1, hangSync), 0, lives},
	{"hung syncs on two", faultyDisks, breakSyncs(2, hangSync), 0, lives},
	{"object store gone", anyRig, loseStore, 0, stores},
	{"clock jump", realProcesses, jumpClock, 0, clocks},
	{"5,000 bad connections", realProcesses, crowd, 0, load},
	{"producer faster than the disk", faultyDisks, outrunDisk, 0, load},
}

// slowFaults are left out of a short run unless it names them.
var slowFaults = []fault{
	{"join and decommission", realProcesses, visit, 0, lives},
	{"cold copy put back", anyRig, restoreOne(coldCopy), 0, lives},
	{"copy put back with one down", anyRig, restoreWithOneDown, 0, lives},
	{"copies put back on two", anyRig, restoreTwo, 0, whole},
	{"copies put back on all", anyRig, restoreAll, 0, lives},
	{"hot copies put back on all", anyRig, restoreHotCopies, 0, whole},
	{"object store hangs", faultyDisks, hangStore, 0, stores},
	{"new addresses for all", anyRig, moveAll, 0, whole},
}

// possible returns the faults that the scene's rig can have.
func (s *scene) possible(among []fault) []fault {
	return slices.DeleteFunc(slices.Clone(among), func(f fault) bool {
		return f.needs == realProcesses && s.processes == nil || f.needs == faultyDisks && s.nodes == nil
	})
}

// maxHold is the longest that a fault lasts once its checks are done.
const maxHold = 1200 * time.Millisecond

// suffer runs one fault alone, or several that overlap, and returns once the
// cluster has recovered unaided.
func (s *scene) suffer(faults ...fault) {
	s.mixed = len(faults) > 1
	s.leaders, _ = s.probeLeaders()
	var injuries []injury
	for _, f := range faults {
		s.note("%s", f.name)
		began := time.Now()
		hurt := f.inject(s)
		injuries = append(injuries, hurt)
		s.tally.count(f, s.mixed)
		if !s.mixed && hurt.working != nil {
			if !hurt.since.IsZero() {
				began = hurt.since
			}
			s.tally.resumed(f, s.awaitWrites(hurt.working...).Sub(began))
		}
		if !s.mixed && hurt.verify != nil {
			hurt.verify()
		}
		s.linger(maxHold)
	}
	for _, i := range s.random.Perm(len(faults)) {
		s.note("healing: %s", faults[i].name)
		injuries[i].heal()
		s.linger(maxHold / 4)
	}
	for _, hurt := range injuries {
		if hurt.finish != nil {
			hurt.finish()
		}
	}
	s.awaitHealth()
	for _, hurt := range injuries {
		if hurt.healed != nil {
			hurt.healed()
		}
	}
	s.note("healthy")
}

// mix returns f and one more fault that can overlap with it, in the order to inject them.
func (s *scene) mix(f fault, among []fault) []fault {
	others := slices.DeleteFunc(s.possible(among), func(other fault) bool {
		return other.layer == f.layer || other.layer == load || other.layer == whole || f.layer == whole || f.layer == load && other.layer == lives
	})
	if len(others) == 0 {
		return []fault{f}
	}
	return []fault{f, others[s.random.IntN(len(others))]}
}
