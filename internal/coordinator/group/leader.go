package group

import (
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// leader is a shard leader's state that is not replicated.
type leader struct {
	*shard.Session
	cfg      *Config
	store    *store.Store
	sweeping sync.Mutex    // held through a sweep, and taken before the session's lock
	crowded  chan struct{} // asks for a sweep before the next is due

	// The session's lock guards the rest.
	live        map[string]*liveGroup
	managed     map[string]*managedGroup
	memberBytes int
	tickets     classic.Ticket
	joins       map[classic.Ticket]chan<- classic.JoinReply
	syncs       map[classic.Ticket]chan<- classic.SyncReply
	confirming  map[int64][]*confirming // by producer id
	// used is nil except while a sweep is choosing groups to drop. It then collects the groups
	// that are written to, which the sweep must spare.
	used map[string]bool
}

// newLeader loads every stored group that has members.
func (c *Coordinator) newLeader(session *shard.Session, stored *store.Store) *leader {
	l := &leader{
		Session:    session,
		cfg:        &c.cfg,
		store:      stored,
		crowded:    make(chan struct{}, 1),
		live:       map[string]*liveGroup{},
		managed:    map[string]*managedGroup{},
		joins:      map[classic.Ticket]chan<- classic.JoinReply{},
		syncs:      map[classic.Ticket]chan<- classic.SyncReply{},
		confirming: map[int64][]*confirming{},
	}
	for id, generation := range stored.Generations() {
		if kind := l.kind(id); kind != "" {
			l.flushManaged(l.openManaged(id, kind))
		} else if len(generation.Members) > 0 {
			l.flush(l.open(id))
		}
	}
	l.OnEnd(l.stopTimers)
	l.Go(l.runSweeps)
	return l
}

func (l *leader) stopTimers() {
	for _, g := range l.live {
		g.setTimer(time.Time{}, nil)
	}
	for _, g := range l.managed {
		g.setTimer(time.Time{}, nil)
	}
}

// checkMetadata fails while this broker's cluster metadata is older than what
// an earlier commit relied on. After it succeeds, a topic that was in the store
// before the call and is not in the metadata has certainly been deleted.
func (l *leader) checkMetadata() error {
	if needed := l.store.MetadataVersion(); l.cfg.MetadataVersion() < needed {
		return kafkaerr.New(kerr.CoordinatorLoadInProgress, "the coordinator is catching up with the cluster's metadata")
	}
	return nil
}

func (l *leader) topicExists(topic store.Topic) bool {
	id, exists := l.cfg.TopicID(topic.Name, 0)
	return exists && id == topic.ID
}

func (l *leader) isLive(group string) bool { return l.live[group] != nil || l.managed[group] != nil }

// exists reports whether a group is live or stored.
func (l *leader) exists(group string) bool {
	if l.isLive(group) {
		return true
	}
	_, stored := l.store.Generation(group)
	return stored
}

// checkRoomFor refuses a new group once the stored or the live ones have
// reached the limit.
func (l *leader) checkRoomFor(group string) error {
	if l.exists(group) {
		return nil
	}
	stored := l.store.Len()
	if stored >= crowdedGroups {
		notify.Poke(l.crowded)
	}
	if max(stored, len(l.live)+len(l.managed)) < maxShardGroups {
		return nil
	}
	return kafkaerr.New(kerr.PolicyViolation, "the group's shard holds %d groups, which is the limit", maxShardGroups)
}

// proposeOffsets proposes a record whose size a client chose.
func (l *leader) proposeOffsets(record store.Record) (*replication.Proposal, error) {
	if err := l.CheckBacklog(); err != nil {
		return nil, err
	}
	data := store.Encode(record)
	if len(data) > maxWriteBytes {
		return nil, kafkaerr.New(kerr.InvalidCommitOffsetSize, "the offsets take %d bytes; the limit is %d", len(data), maxWriteBytes)
	}
	return l.Propose(data)
}
