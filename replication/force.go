package replication

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/raftwood/raftwood/log"
)

// A group that has lost its majority for good is recovered in three steps. Every survivor fences the lost
// brokers, after which the group's logs no longer change. Assess picks the most complete log. Force makes
// that replica the only voter, and a Placement then adds the others.

const (
	// termJump takes a forced group past the terms of the lost brokers, which clients have seen as leader
	// epochs.
	termJump = 1 << 16
	// offsetJump is the fewest offsets that a forced group skips if it may have lost records. Its log goes
	// on at a multiple of this.
	offsetJump = 1_000_000_000
	// maxDoublings is how many recoveries of a group double what the next one skips.
	maxDoublings = 10
)

// ReplicaStates holds the state of one group's replica on each surviving broker.
type ReplicaStates map[int32]ReplicaState

// Assessment says how a group goes on without its lost brokers.
type Assessment struct {
	// Best is the broker with the most complete replica, or -1 if there is none.
	Best int32
	// Stuck says that the survivors cannot elect a leader.
	Stuck bool
	// Lossy says that some committed entries may be on no survivor.
	Lossy bool
	// Term is the highest among the survivors.
	Term uint64
}

// Assess must be given every surviving broker. It treats all others as lost.
func (all ReplicaStates) Assess() Assessment {
	v := Assessment{Best: -1}
	for _, node := range slices.Sorted(maps.Keys(all)) {
		r := all[node]
		if v.Term = max(v.Term, r.Term); r.Index > 0 && (v.Best < 0 || !all[v.Best].covers(r)) {
			v.Best = node
		}
	}
	if v.Best < 0 {
		return Assessment{Best: -1, Stuck: true, Lossy: true, Term: v.Term}
	}
	for node, r := range all {
		if slices.Contains(r.Voters, node) && all.canElect(r) && !all.yieldsToOutsider(r) {
			return v
		}
	}
	// Only the survivor of a pair is sure to hold every commit. Two of four voters are not: the other two
	// can commit the removal of a survivor, and are then a majority by themselves.
	best := all[v.Best]
	v.Stuck = true
	v.Lossy = !best.Paired || all.count(best.Voters, func(r ReplicaState) bool { return r.Clean }) == 0
	return v
}

func (r ReplicaState) covers(other ReplicaState) bool {
	return r.LogTerm > other.LogTerm || r.LogTerm == other.LogTerm && r.Index >= other.Index
}

// canElect mirrors preVote: unclean voters count only if all voters are present.
func (all ReplicaStates) canElect(candidate ReplicaState) bool {
	present := all.count(candidate.Voters, func(ReplicaState) bool { return true }) == len(candidate.Voters)
	votes := all.count(candidate.Voters, func(r ReplicaState) bool { return r.Index > 0 && (r.Clean || present) && candidate.covers(r) })
	return votes > len(candidate.Voters)/2
}

// yieldsToOutsider mirrors askOutsiders.
func (all ReplicaStates) yieldsToOutsider(candidate ReplicaState) bool {
	if len(candidate.Voters) > 2 || all.count(candidate.Voters, func(r ReplicaState) bool { return !r.Clean }) == 0 {
		return false
	}
	for node, r := range all {
		if !slices.Contains(candidate.Voters, node) && slices.Contains(r.Voters, node) && !candidate.covers(r) {
			return true
		}
	}
	return false
}

func (all ReplicaStates) count(voters []int32, holds func(ReplicaState) bool) (n int) {
	for _, node := range voters {
		if r, survives := all[node]; survives && holds(r) {
			n++
		}
	}
	return n
}

// ForceRequest tells one replica to become its group's only voter.
type ForceRequest struct {
	Group GroupID `json:"group"`
	// Index and LogTerm are its ReplicaState's. Term and Lossy are the Assessment's.
	Index   uint64 `json:"index"`
	LogTerm uint64 `json:"logTerm"`
	Term    uint64 `json:"term"`
	Lossy   bool   `json:"lossy"`
	// Earlier counts the group's previous recoveries. The replica may have missed them, so its term and
	// offsets jump further than all of theirs together.
	Earlier uint64 `json:"earlier,omitempty"`
	// Proposal, if there is one, is applied before the group serves again.
	Proposal []byte `json:"proposal,omitempty"`
}

// OffsetAfterLoss returns where a lossy ForceRequest takes a log that ends at offset.
func OffsetAfterLoss(offset int64, earlier uint64) int64 {
	return (offset/offsetJump + 2*gapsAfter(earlier)) * offsetJump
}

// gapsAfter returns how many entries such a ForceRequest needs, since each takes fewer than 2^31 offsets.
func gapsAfter(earlier uint64) int64 {
	doublings := min(earlier, maxDoublings)
	return 1<<doublings + int64(earlier-doublings)
}

// Force makes this broker the only voter of an open group, which commits its whole log. An empty replica
// begins a new log. Force fails if the log has changed since it was assessed.
//
// The configuration is written last. So after a crash the group is either forced, or still stuck with this
// replica as its most complete.
func (h *Host) Force(f ForceRequest) error {
	g := h.groups.get(f.Group)
	if g == nil {
		return fmt.Errorf("group %d is not open: %w", f.Group, ErrBusy)
	}
	g.lifecycle.Lock()
	defer g.lifecycle.Unlock()
	r := g.replica.Load()
	if g.closed || g.outdated.Load() || r == nil && !g.empty.Load() {
		return fmt.Errorf("group %s: %w", g.cfg.Name, errAbsent)
	}
	if (r == nil) != (f.Index == 0) {
		return fmt.Errorf("group %s: %w", g.cfg.Name, errLogChanged)
	}
	// From here on, a failure leaves the supervisor to start whatever is there.
	g.offline.Store(true)
	g.discardSnapshot()
	_ = g.stop() // a log that fails to close is checked when it is opened
	err := g.force(f)
	if err := errors.Join(err, g.start()); err != nil {
		return fmt.Errorf("group %s: %w", g.cfg.Name, err)
	}
	return nil
}

var errLogChanged = errors.New("its log has changed meanwhile")

func (g *Group) force(f ForceRequest) error {
	s, c, err := g.loadForForcing(f)
	if err != nil {
		return err
	}
	kept := s.end().offset
	err = g.writeForced(f, s)
	if err = errors.Join(err, s.Close()); err == nil && f.Index == 0 {
		err = g.adoptEmptyLog(c)
	}
	if err != nil {
		return err
	}
	g.termJumped = false
	switch {
	case f.Index == 0:
		g.logger.Error("no replica has survived, so the group begins again with nothing", "next", s.end().offset)
	case f.Lossy:
		g.logger.Error("going on without the lost brokers, which may have held later entries", "from", kept, "next", s.end().offset)
	default:
		g.logger.Warn("going on without the lost brokers")
	}
	g.hardState.noteCaughtUp(g.host.votes.restoreCounts().Restores)
	return g.hardState.flush()
}

func (g *Group) writeForced(f ForceRequest, s *store) error {
	term := max(f.Term, g.hardState.term(), 2*f.Earlier*termJump) + 1
	if !g.termJumped { // a jump at each retry would soon exceed the largest leader epoch
		term, g.termJumped = term+termJump, true
	}
	g.hardState.follow(term, g.host.cfg.ID)
	if err := g.hardState.flush(); err != nil {
		return err
	}
	g.hardState.history = votesRecorded
	write := func(entries []log.Entry) error {
		if err := g.host.space.withReserve(func() error { return s.appendEntries(entries) }); err != nil {
			return err
		}
		return s.syncThrough(s.end().index)
	}
	entries := g.forcedEntries(f, s.end(), term)
	if !g.hardState.recovering() {
		return write(entries)
	}
	// A recovering replica never campaigns, so the flag must be cleared before the configuration is
	// written. It must stay set until the gap is durable, or a retry would assess the survivor of a pair
	// as having lost nothing.
	last := len(entries) - 1
	if err := write(entries[:last]); err != nil {
		return err
	}
	g.hardState.setRecovering(false, 0)
	if err := g.hardState.flush(); err != nil {
		return err
	}
	return write(entries[last:])
}

// loadForForcing opens the replica's log. For an empty replica it creates one in the snapshot folder,
// which the next start deletes if Force does not finish.
func (g *Group) loadForForcing(f ForceRequest) (s *store, c checkpoint, err error) {
	if f.Index > 0 {
		if s, c, err = g.load(); err == nil && (s.end().index != f.Index || s.end().term() != f.LogTerm) {
			err = errors.Join(errLogChanged, s.Close())
		}
		return s, c, err
	}
	c = bootstrapCheckpoint([]int32{g.host.cfg.ID})
	if g.cfg.Gap != nil {
		// The end of the lost log is unknown. But apart from jumps it grew by less than an offset a
		// microsecond, so the time in microseconds lies beyond it.
		c.offset = OffsetAfterLoss(g.Now().UnixMicro(), f.Earlier)
	}
	entries, err := g.createLog(g.host.cfg.FS, g.dir+snapshotSuffix, bootstrapIndex+1, c.offset)
	s = &store{entryLog: entries}
	s.setEnd(c.logEnd)
	return s, c, err
}

// adoptEmptyLog moves the new log into place, and sets aside any damaged replica that is there.
func (g *Group) adoptEmptyLog(c checkpoint) error {
	h := g.host
	if err := writeCheckpoint(h.cfg.FS, g.dir+snapshotSuffix, c); err != nil {
		return err
	}
	if err := h.dirs.moveAside(g.dir, damagedSuffix); err != nil {
		return err
	}
	return g.adoptSnapshotDir()
}

func (g *Group) forcedEntries(f ForceRequest, end logEnd, term uint64) (entries []log.Entry) {
	at := max(g.Now().UnixNano(), end.appendedAt)
	add := func(kind uint8, count int64, data func(log.Entry) []byte) {
		e := log.Entry{Index: end.index + 1, Term: term, Kind: kind, Offset: end.offset, Count: int32(count), Time: -1, AppendedAt: at}
		e.Data = data(e)
		e.Sum = log.Checksum(e.Data)
		entries, end.index, end.offset = append(entries, e), e.Index, e.Offset+count
	}
	switch {
	case g.cfg.Gap == nil:
	case f.Index == 0:
		add(KindProposal, 1, g.cfg.Gap) // tells the state machine where the offsets go on
	case f.Lossy:
		for range gapsAfter(f.Earlier) {
			add(KindProposal, OffsetAfterLoss(end.offset, 0)-end.offset, g.cfg.Gap)
		}
	}
	if f.Proposal != nil {
		add(KindProposal, 0, func(log.Entry) []byte { return f.Proposal })
	}
	add(kindConfiguration, 0, func(e log.Entry) []byte {
		// With epoch 0, the group accepts whichever placement comes next.
		return (&configuration{configurationHeader: configurationHeader{Index: e.Index}, voters: []int32{g.host.cfg.ID}}).encode(nil)
	})
	return entries
}
