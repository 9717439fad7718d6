package replication

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
)

const (
	// startupGrace is how long a replica that has just started waits for a more preferred one, on a live
	// broker, to start too.
	startupGrace = time.Second
	// preVoteSlotTime is how long a pre-vote can hold its slot, and distantPreVoteSlotTime is the same on
	// a slow network.
	preVoteSlotTime        = 500 * time.Millisecond
	distantPreVoteSlotTime = 50 * time.Millisecond
	// campaignStartTime covers the time from the start of a campaign to its vote requests.
	campaignStartTime = 100 * time.Millisecond
	// diskErrorPenalty is how long a replica leaves leadership to others after a disk error.
	diskErrorPenalty = 3 * time.Second
	// uncleanWait is how long an unclean election waits for voters that are down, after a power cut on a
	// majority. Machines that lose power together come back one by one.
	uncleanWait = 30 * time.Second
)

// election is a replica's state for finding a leader.
type election struct {
	seeking      job
	hasFollowed  atomic.Bool // it has accepted an append since it started
	votesAwaited atomic.Int32
	uncleanTerm  atomic.Uint64 // the last term for which it campaigned in an unclean election
	lossyTerm    atomic.Uint64 // the last for which it did so though it may lack committed records
	campaignedAt instant
	refusedAt    instant
	failedAt     instant
}

// refused notes that the disk has refused an append.
func (e *election) refused(cause error, logger *slog.Logger) {
	if !e.refusedAt.within(diskErrorPenalty) {
		logger.Error("cannot append to the log", "cause", cause)
	}
	e.refusedAt.mark()
}

// noteDiskError takes the result of a leader's read or sync. Even an error that leaves the log usable may
// recur every time, and then nothing commits until another replica leads.
func (r *replica) noteDiskError(err error) {
	if err == nil || errors.Is(err, log.ErrDamaged) || r.ctx.Err() != nil {
		return
	}
	if !r.election.failedAt.within(diskErrorPenalty) {
		r.logger.Error("cannot read or sync the log", "cause", err)
	}
	r.election.failedAt.mark()
}

// diskWorks is false while the disk hangs, and for a while after noteDiskError.
func (r *replica) diskWorks() bool {
	return !r.store.stalled() && r.host.votes.writing.elapsed() <= stallLimit && !r.election.failedAt.within(diskErrorPenalty)
}

func (r *replica) canLead() bool {
	return !r.host.supervisor.resigned.Load() && !r.impaired() && r.diskWorks() && !r.hardState.recovering() && !r.hardState.unclean() &&
		!r.election.refusedAt.within(diskErrorPenalty)
}

// impaired reports whether another replica would make a better leader.
func (r *replica) impaired() bool {
	return r.damage.Load() != nil || r.host.space.full.Load()
}

// campaigning reports whether this replica has recently become a candidate. That keeps the others from
// campaigning, so it must expire: the candidate's own vote may hang on its disk.
func (r *replica) campaigning() bool {
	timeout := campaignStartTime
	if r.election.votesAwaited.Load() > 0 {
		timeout = r.host.peers.controlTimeout()
	}
	return r.raft.isCandidate() && r.election.campaignedAt.within(timeout)
}

// status is this replica's answer to a pre-vote. If the asker has an entry from a later term, we are a
// stale leader, even if no follower is left to tell us.
func (r *replica) status(asker int32, askersLogTerm uint64) peerStatus {
	end := r.store.end()
	s := peerStatus{Presence: replicaRunning, CanLead: r.canLead(), Term: r.hardState.term(), Index: end.index, LogTerm: end.term()}
	s.Incarnation, s.PlacementEpoch, s.Unclean = r.incarnation, r.placement.Load().Epoch, r.hardState.uncleanReason()
	if committed := min(r.committedIndex(), end.index); r.host.FeatureLevel() >= formats.Level2 {
		s.Commit, s.Learner = commitRecord{committed, end.termAt(committed)}, !end.configuration.isVoter(r.host.cfg.ID)
	}
	s.Recovering = r.reportsRecovering()
	leader, claimed := r.host.Leader(r.cfg.ID)
	t := r.leaderTerm.Load()
	s.HasLeader = claimed && leader.Node != asker || t != nil && t.term >= askersLogTerm && t.canCommit() || r.campaigning()
	return s
}

func (r *replica) reportsRecovering() bool {
	return r.hardState.recovering() && r.host.FeatureLevel() >= formats.Level2
}

// survives reports whether this replica is the survivor of a pair, whose partner has the status s. It then
// counts the partner's vote as granted, since it must lead before it can re-replicate to the partner. If it
// is clean, it holds every committed entry. A recovering partner would refuse if it holds entries that the
// survivor had sent and not yet synced when it lost power, and it cannot campaign itself.
func (r *replica) survives(c *configuration, s peerStatus) bool {
	return c.Paired && (s.Presence == replicaEmpty || s.Recovering && !r.hardState.uncleanReason().restored())
}

// statuses asks the replicas on the other nodes for their status, and yields the answers as they come.
func (r *replica) statuses(ctx context.Context, nodes []int32) iter.Seq2[int32, peerStatus] {
	head := pack(nil, &envelope{Group: r.cfg.ID, LogTerm: r.store.end().term()})
	return askAll(ctx, without(nodes, r.host.cfg.ID), func(ctx context.Context, node int32) peerStatus {
		s, _ := r.host.peers.ask(ctx, node, mesh.Control, callStatus, head) // no answer counts as replicaAbsent
		return s
	})
}

// seekLeader runs pre-votes while this replica sees no leader. It raises its term only once a majority
// sees none either and would vote for it, so a replica that is cut off disturbs nobody. Each replica waits
// according to its rank, so votes do not split.
func (r *replica) seekLeader() {
	const firstPause, maxPause = 4 * time.Millisecond, 250 * time.Millisecond
	r.host.supervisor.seekers.Add(1)
	defer r.host.supervisor.seekers.Add(-1)
	var eligibleSince time.Time
	missing := missingVoters{replica: r}
	for pause := firstPause; r.leaderless(); pause = min(pause+pause/2, maxPause) {
		c := r.configuration()
		self := slices.Index(c.voters, r.host.cfg.ID)
		if self < 0 {
			return
		}
		p, opening := r.runPreVote(c, self)
		rank, eligible := p.rank(self)
		// Do not campaign again while the last campaign's requests are pending, as on a hung disk.
		eligible = eligible && !r.hardState.recovering() && r.election.votesAwaited.Load() == 0 && !missing.mustWait(c, p)
		var term uint64
		if eligible && p.mayHaveForgottenVoters(c) {
			var awaited []int32
			term, awaited, eligible = r.askOutsiders(r.ctx, c)
			missing.warn(awaited)
		}
		if r.damage.Load() != nil && p.anotherWouldWin(self) {
			rank += len(p) // go last, even after one that would rather not lead: see stepDownIfDamaged
		}
		if !eligible || eligibleSince.IsZero() {
			eligibleSince = time.Now()
		}
		if eligible && !opening && time.Since(eligibleSince) >= time.Duration(rank)*r.host.peers.rankDelay() && r.leaderless() {
			for _, s := range p {
				term = max(term, s.Term)
			}
			r.campaign(term, p.isUnclean() || p[self].isUnclean(), p.mayHaveLostRecords(c))
			pause = max(pause, campaignStartTime)
		}
		// In a mass election, pre-votes must leave room for the votes, and for the pings that keep the
		// peers alive.
		crowded := max(pause, time.Duration(r.host.supervisor.seekers.Load())*500*time.Microsecond)
		if !notify.Sleep(r.ctx, crowded+rand.N(crowded/2), nil) {
			return
		}
	}
}

// missingVoters makes an unclean election wait for the voters that are down.
type missingVoters struct {
	*replica
	logged    bool
	lostSince time.Time // when a majority was first seen to have lost records
}

// mustWait reports whether a voter that is down may hold records that no other does.
func (m *missingVoters) mustWait(c *configuration, p preVote) bool {
	if !p.mayHaveLostRecords(c) || p.allAnswered() {
		return false
	}
	m.warn(slices.DeleteFunc(slices.Clone(c.voters), func(node int32) bool { return p[slices.Index(c.voters, node)].Presence != replicaAbsent }))
	if !p.majorityHasLost() {
		return true
	}
	if m.lostSince.IsZero() {
		m.lostSince = time.Now()
	}
	return time.Since(m.lostSince) < m.host.cfg.uncleanWait
}

func (m *missingVoters) warn(awaited []int32) {
	if !m.logged && len(awaited) > 0 {
		m.logged = true
		m.logger.Warn("after a power cut or a restore, waiting for replicas that may hold more records", "brokers", awaited)
	}
}

// runPreVote collects the voters' statuses. It also reports whether a more preferred replica is likely
// about to start.
func (r *replica) runPreVote(c *configuration, self int) (p preVote, opening bool) {
	p = make(preVote, len(c.voters))
	if r.campaigning() {
		return p, false
	}
	select {
	case r.host.supervisor.preVoteSlots <- struct{}{}:
		// The slots limit the use of the CPU, so a pre-vote that only waits for a slow peer gives its slot
		// up.
		leave := sync.OnceFunc(func() { <-r.host.supervisor.preVoteSlots })
		defer leave()
		slotTime := preVoteSlotTime
		if r.host.mesh.LongestRoundTrip() > distantPreVoteSlotTime {
			slotTime = distantPreVoteSlotTime
		}
		defer time.AfterFunc(slotTime, leave).Stop()
	case <-r.ctx.Done():
		return p, false
	}
	if !r.leaderless() {
		return p, false
	}
	// Wait up to controlTimeout for each live peer, since the slowest may be the one that has just won.
	for node, s := range r.statuses(r.ctx, c.voters) {
		at := slices.Index(c.voters, node)
		if r.survives(c, s) {
			s.Presence, s.Index, s.LogTerm = replicaRunning, 0, 0
		}
		p[at] = s
		opening = opening || at < self && s.Presence == replicaAbsent && r.host.Alive(node) && time.Since(r.started) < r.host.Timeout(startupGrace, 2)
	}
	p[self] = r.status(r.host.cfg.ID, 0)
	r.discountForks(c, p)
	return p, opening
}

func (r *replica) leaderless() bool {
	_, claimed := r.host.Leader(r.cfg.ID)
	return !claimed && r.leaderTerm.Load() == nil && r.configuration().isVoter(r.host.cfg.ID) && r.hasQuorum(r.host.mesh.Mutual)
}

// campaign starts an election for a term above after. With unclean, the votes of unclean replicas count.
// With lossy, the term begins with a gap in the offsets.
func (r *replica) campaign(after uint64, unclean, lossy bool) {
	r.raft.prepareCampaign(after)
	if unclean {
		r.election.uncleanTerm.Store(r.hardState.term() + 1)
	}
	if lossy {
		r.election.lossyTerm.Store(r.hardState.term() + 1)
	}
	r.election.campaignedAt.mark()
	r.raft.campaign()
}

// requestVote asks one voter for its vote, and returns that voter's term.
func (r *replica) requestVote(voter int32, term, lastIndex, lastTerm uint64) (granted bool, votersTerm uint64, err error) {
	r.election.votesAwaited.Add(1)
	defer r.election.votesAwaited.Add(-1)
	if err := r.hardState.flush(); err != nil {
		return false, 0, err
	}
	env := envelope{Group: r.cfg.ID, Term: term, Index: lastIndex, LogTerm: lastTerm}
	end := r.store.end()
	s, err := r.host.peers.ask(r.ctx, voter, mesh.Control, callVote, pack(nil, &env))
	survives := err == nil && r.survives(end.configuration, s) && end.index == lastIndex && end.term() == lastTerm
	counts := r.election.uncleanTerm.Load() == term || !s.isUnclean() && !r.hardState.unclean()
	if granted = s.OK && counts || survives; granted {
		err = r.awaitRelease(term, voter) // the candidate's own vote must break no lease either
	}
	return granted, s.Term, err
}
