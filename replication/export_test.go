package replication

import (
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/mesh"
)

// HangVotes stands for a disk on which the sync of the votes file does not return.
func HangVotes(h *Host) (release func()) {
	h.votes.updates.writing.Lock()
	timed := h.votes.writing.start()
	return func() {
		h.votes.writing.stop(timed)
		h.votes.updates.writing.Unlock()
	}
}

// Freeze keeps a host from reviewing its groups or answering for them, as a pause
// of its process does.
func Freeze(h *Host) (thaw func()) {
	h.groups.mu.Lock()
	return sync.OnceFunc(h.groups.mu.Unlock)
}

// HangAppends keeps a follower from taking its leader's entries.
func HangAppends(g *Group) (release func()) {
	r := g.replica.Load()
	r.receiving.Lock()
	return sync.OnceFunc(r.receiving.Unlock)
}

// AskToSetAside has a damaged follower ask now what it would ask within a moment.
func AskToSetAside(g *Group, leader int32) {
	if r := g.replica.Load(); r != nil {
		r.askToSetAside(leader)
	}
}

// Fail stops a replica, as a fault does.
func Fail(g *Group, cause error) { g.replica.Load().fail(cause) }

// IsEmpty reports whether a replica waits to be re-replicated.
func IsEmpty(g *Group) bool { return g.empty.Load() }

// SetSnapshotIdleTimeout shortens the time for which a receiver keeps a copy that does not grow.
func SetSnapshotIdleTimeout(cfg *Config, d time.Duration) { cfg.snapshotIdleTimeout = d }

// SetCacheTimes shortens, unless given 0, the wait of an unclean election and the time
// after which an idle log is synced.
func SetCacheTimes(cfg *Config, uncleanWait, idle time.Duration) {
	cfg.uncleanWait, cfg.cacheIdleTime = uncleanWait, idle
}

// IsUnclean reports whether a replica may lack records that it acknowledged.
func IsUnclean(g *Group) bool { return g.hardState.unclean() }

// SetRecovering makes a replica one that has yet to get back what it acknowledged to its partner.
func SetRecovering(g *Group, partner int32) { g.hardState.setRecovering(true, partner) }

// HasCached reports whether a power cut would leave a replica unclean.
func HasCached(g *Group) bool {
	g.hardState.mu.Lock()
	defer g.hardState.mu.Unlock()
	return g.hardState.stored.CachedIn != 0
}

// IsOutdated reports whether a replica has stopped at an entry that it does not know.
func IsOutdated(g *Group) bool { return g.outdated.Load() && g.replica.Load() == nil }

// KnownClocks counts the peers whose clock a host has read.
func KnownClocks(h *Host) int {
	h.clock.reading.Lock()
	defer h.clock.reading.Unlock()
	return len(h.clock.peers)
}

// ProposedVoters counts the voters of the configuration that a leader is about to write.
func ProposedVoters(g *Group) int {
	if r := g.replica.Load(); r != nil && r.proposedConfiguration.Load() != nil {
		return len(r.proposedConfiguration.Load().voters)
	}
	return 0
}

// Acknowledged returns the last index that a leader knows a follower to hold.
func Acknowledged(g *Group, follower int32) uint64 {
	return g.replica.Load().leaderTerm.Load().follower(follower).match.Load()
}

// RenewHistory begins a generation now, as a host that writes does every few seconds.
func RenewHistory(h *Host) error {
	h.history.mu.Lock()
	defer h.history.mu.Unlock()
	return h.history.renew(false)
}

// IsMutual reports whether a peer has answered a ping, and has this host for alive.
func IsMutual(h *Host, node int32) bool { return h.mesh.Mutual(node) }

// Campaign has a replica campaign without a pre-vote.
func Campaign(g *Group) { g.replica.Load().campaign(g.hardState.term(), false, false) }

// ForgetGenerations keeps a host from telling any peer that its folder has gone back.
func ForgetGenerations(h *Host) { h.history.peers.Clear() }

// HearOfGeneration has a peer say that it has seen another process under the host's id.
func HearOfGeneration(h *Host, peer int32, number uint64) error {
	return h.history.hearGenerations(peer, pack(nil, &generations{Yours: generation{Number: number, Process: h.mesh.Process() + 1}}))
}

// Checkpoint stores one of all that a replica has applied.
func Checkpoint(g *Group) error {
	r := g.replica.Load()
	return r.saveThrough(r.appliedIndex.Load())
}

// WithdrawClaim makes a leader look as it does between its election and its first commit.
func WithdrawClaim(g *Group) { g.host.claims.publish(g.cfg.ID, Leadership{}) }

// SetJournalBytes shrinks the journal, so that a test wraps and fills it.
func SetJournalBytes(cfg *Config, bytes int64) { cfg.journalBytes = bytes }

// Journaled counts the groups that depend on a host's journal.
func Journaled(h *Host) int { return len(h.journal.Streams()) }

// FlushGroup syncs a group's log, as the journal does to make room.
func FlushGroup(g *Group) { g.host.flushGroup(uint64(g.cfg.ID)) }

// ErrUnreachable is the error of a call that was never sent.
var ErrUnreachable = mesh.ErrUnreachable

// MarkRecovering makes a replica as it is just after a snapshot from its partner in a pair.
func MarkRecovering(g *Group, partner int32) error {
	g.hardState.setRecovering(true, partner)
	return g.hardState.flush()
}

// TakeStaleReply leaves a leader as it is after a reply that a follower sent before it restarted.
func TakeStaleReply(g *Group, node int32) {
	f := g.replica.Load().leaderTerm.Load().follower(node)
	f.incarnation.Add(1)
	f.leaseEpoch.Store(0)
	g.requestReview()
}

// MayPromote reports whether the leader takes a follower to be healthy and in its current incarnation.
func MayPromote(g *Group, node int32) bool {
	return g.replica.Load().leaderTerm.Load().mayPromote(node, 0)
}
