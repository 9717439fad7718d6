package group

import (
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
)

const (
	// sweepInterval is how often a leader looks for what can go. It is also how
	// long a group with neither members nor offsets stays listed, at the least.
	sweepInterval = 10 * time.Minute
	// sweepPause separates the sweeps that a crowded shard asks for.
	sweepPause = 2 * time.Second

	// Past either of these a shard drops idle groups. The rest of its limit takes
	// what arrives meanwhile.
	crowdedGroups      = MaxShardGroups / 10 * 9
	crowdedOffsetBytes = MaxShardOffsetBytes / 10 * 9
	// minIdle spares a group that commits without joining, or whose members are
	// restarting, for as long as a member may be silent.
	minIdle = classic.MaxSessionTimeout
	// maxDrops keeps one round of deletions well within the backlog.
	maxDrops = 1000
)

// sweep removes, through the log, the offsets of deleted topics and those that have
// expired, and then idle groups if the shard is still crowded. What does not
// commit, the next leader's sweep finds again.
func (t *tenure) sweep(now time.Time) {
	t.sweeping.Lock()
	defer t.sweeping.Unlock()
	s := t.shard
	if topics := s.store.Topics(); s.checkMetadata() == nil {
		for _, topic := range topics {
			if !s.topicExists(topic) {
				t.mu.Lock()
				_, _ = t.propose(store.Encode(&store.DropTopic{Topic: topic}))
				t.mu.Unlock()
			}
		}
	}
	for _, group := range s.store.Expired(now.UnixMilli(), now.Add(-sweepInterval).UnixMilli()) {
		t.mu.Lock()
		if !t.isLive(group) { // or else its first members are joining
			_, _ = t.propose(store.Encode(&store.Expire{Group: group, Time: now.UnixMilli()}))
		}
		t.mu.Unlock()
	}
	for more := s.checkMetadata() == nil; more; {
		more = t.dropIdle(now)
	}
}

// dropIdle deletes some of the longest-idle groups of a crowded shard, and reports
// whether more may have to go. A DeleteGroup would also undo a write that is ahead
// of it in the log. So the groups are chosen once all earlier writes are applied,
// and those that are written to meanwhile are spared.
func (t *tenure) dropIdle(now time.Time) (more bool) {
	t.mu.Lock()
	t.used = map[string]bool{}
	last := t.last
	t.mu.Unlock()

	var excess []store.IdleGroup
	if last == nil || committed(t.ctx, last) == nil {
		excess = t.shard.store.Excess(crowdedGroups, crowdedOffsetBytes, now.Add(-minIdle).UnixMilli())
	}

	t.mu.Lock()
	dropped := make([]store.IdleGroup, 0, min(len(excess), maxDrops))
	for _, g := range excess {
		if len(dropped) == maxDrops || t.used[g.ID] || t.isLive(g.ID) {
			continue
		}
		if _, err := t.propose(store.Encode(&store.DeleteGroup{Group: g.ID})); err == nil {
			dropped = append(dropped, g)
		}
	}
	t.used = nil
	t.mu.Unlock()
	for _, g := range dropped {
		t.shard.logger.Warn("dropping an idle group and its offsets, since the shard is near its limit",
			"group", g.ID, "idle_since", time.UnixMilli(g.Since))
	}
	return len(dropped) == maxDrops
}

// noteUse precedes a write for a group. The caller holds t.mu.
func (t *tenure) noteUse(group string) {
	if t.used != nil {
		t.used[group] = true
	}
}

func (t *tenure) sweepSoon() {
	select {
	case t.crowded <- struct{}{}:
	default:
	}
}
