package group

import (
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
)

const (
	// sweepInterval is how often a leader looks for state to delete. It is also the least time for
	// which a group with neither members nor offsets stays listed.
	sweepInterval = 10 * time.Minute
	// sweepPause separates the sweeps that a crowded shard asks for.
	sweepPause = 2 * time.Second

	// A shard that is past either of these is crowded, and drops idle groups. The remaining tenth
	// of its limit is room for what arrives meanwhile.
	crowdedGroups      = maxShardGroups / 10 * 9
	crowdedOffsetBytes = maxShardOffsetBytes / 10 * 9
	// minIdle is how long a group must be idle before it may be dropped. The longest session
	// timeout protects groups that commit without joining, or whose members are restarting.
	minIdle = classic.MaxSessionTimeout
	// maxDrops keeps one round of deletions well within the backlog.
	maxDrops = 1000
)

// runSweeps sweeps the shard until the session ends.
func (l *leader) runSweeps() {
	for {
		l.sweep(l.cfg.Now())
		if !notify.Sleep(l.Context(), sweepPause, nil) || !notify.Sleep(l.Context(), sweepInterval-sweepPause, l.crowded) {
			return
		}
	}
}

// sweep removes, through the log, the offsets of deleted topics and those that have
// expired, and then idle groups if the shard is still crowded. What does not
// commit, the next leader's sweep finds again.
func (l *leader) sweep(now time.Time) {
	l.sweeping.Lock()
	defer l.sweeping.Unlock()
	if topics := l.store.Topics(); l.checkMetadata() == nil {
		for _, topic := range topics {
			if !l.topicExists(topic) {
				l.Lock()
				_, _ = l.Propose(store.Encode(&store.DropTopic{Topic: topic}))
				l.Unlock()
			}
		}
	}
	for _, group := range l.store.Expired(now.UnixMilli(), now.Add(-sweepInterval).UnixMilli()) {
		l.Lock()
		if !l.isLive(group) { // a live one has members joining
			_, _ = l.Propose(store.Encode(&store.Expire{Group: group, Time: now.UnixMilli()}))
		}
		l.Unlock()
	}
	l.applyRetention(now)
	for more := l.checkMetadata() == nil; more; {
		more = l.dropIdle(now)
	}
}

// dropIdle deletes some of the longest-idle groups of a crowded shard, and reports
// whether more may have to go. A DeleteGroup would also undo a write that is ahead
// of it in the log. So the groups are chosen once all earlier writes are applied,
// and those that are written to meanwhile are spared.
func (l *leader) dropIdle(now time.Time) (more bool) {
	l.Lock()
	l.used = map[string]bool{}
	last := l.LastProposal()
	l.Unlock()

	var excess []store.IdleGroup
	if shard.Committed(l.Context(), last) == nil {
		excess = l.store.Excess(crowdedGroups, crowdedOffsetBytes, now.Add(-minIdle).UnixMilli())
	}

	l.Lock()
	dropped := make([]store.IdleGroup, 0, min(len(excess), maxDrops))
	for _, g := range excess {
		if len(dropped) == maxDrops || l.used[g.ID] || l.isLive(g.ID) {
			continue
		}
		if _, err := l.Propose(store.Encode(&store.DeleteGroup{Group: g.ID})); err == nil {
			dropped = append(dropped, g)
		}
	}
	l.used = nil
	l.Unlock()
	for _, g := range dropped {
		l.Logger.Warn("dropping an idle group and its offsets, since the shard is near its limit",
			"group", g.ID, "idle_since", time.UnixMilli(g.Since))
	}
	return len(dropped) == maxDrops
}

// noteUse precedes a write for a group. The caller holds the lock.
func (l *leader) noteUse(group string) {
	if l.used != nil {
		l.used[group] = true
	}
}
