package group

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
)

// syncTimeout is how long a sweep waits for the controller to confirm the settings.
const syncTimeout = 5 * time.Second

// applyRetention removes the offsets that have outlived offsets.retention.minutes at now. As in
// Kafka, those are all offsets of a group without members, and otherwise those of the topics to
// which no member subscribes.
func (l *leader) applyRetention(now time.Time) {
	retention := l.cfg.Settings().OffsetsRetention
	if retention == 0 {
		return
	}
	before := now.Add(-retention).UnixMilli()
	due := l.store.Lapsed(before)
	if len(due) == 0 {
		return
	}
	// This broker may be cut off from the controller, which may have been told to keep more.
	ctx, cancel := context.WithTimeout(l.Context(), syncTimeout)
	defer cancel()
	if l.cfg.SyncMetadata(ctx) != nil {
		return
	}
	for group, topics := range due {
		l.Lock()
		if l.cfg.Settings().OffsetsRetention == retention {
			l.proposeLapse(group, topics, before)
		}
		l.Unlock()
	}
}

// proposeLapse takes the topics in which a group has old offsets. The caller holds the lock.
func (l *leader) proposeLapse(group string, topics []string, before int64) {
	record := &store.Lapse{Group: group, Before: before}
	if l.isLive(group) {
		subscribed, known := l.subscribed(group)
		for _, topic := range topics {
			if known && !subscribed[topic] {
				record.Unsubscribed = append(record.Unsubscribed, topic)
			}
		}
		if len(record.Unsubscribed) == 0 {
			return
		}
	}
	if _, err := l.Propose(store.Encode(record)); err == nil {
		l.Logger.Info("removing offsets older than offsets.retention.minutes", "group", group)
	}
}

// subscribed returns the topics that a live group's members read. That is not known while a
// classic group rebalances, nor if the members are not consumers or the last has just left.
func (l *leader) subscribed(group string) (topics map[string]bool, known bool) {
	if g := l.managed[group]; g != nil {
		return g.Subscribed(l.cfg.Catalog()), g.Kind() == managed.Consumer && g.Len() > 0
	}
	if g := l.live[group]; g.State() == classic.Stable && g.ProtocolType() == "consumer" {
		return subscriptions(g.Members())
	}
	return nil, false
}
