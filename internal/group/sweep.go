package group

import (
	"time"

	"github.com/raftwood/raftwood/internal/group/store"
)

// sweepInterval is how often a leader looks for what can go. It is also how
// long a group with neither members nor offsets stays listed, at the least.
const sweepInterval = 10 * time.Minute

// sweep removes, through the log, expired offsets and those of deleted topics.
// It awaits nothing: what does not commit, the next leader's sweep finds again.
func (t *tenure) sweep(now time.Time) {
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
}
