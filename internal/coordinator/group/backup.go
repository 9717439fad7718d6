package group

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// Export returns a shard's groups, with every offset that was committed before the call. Offsets in
// open transactions are left out, and those of deleted topics may be there.
func (c *Coordinator) Export(ctx context.Context, index int32) (groups []statemsg.Group, err error) {
	l, err := c.shards.Confirm(ctx, index)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(l.store.Generations())) {
		g := statemsg.Group{Name: statemsg.Text(name)}
		if kind, incarnation := l.store.Kind(name); kind == managed.Share {
			g.Share, g.Incarnation = true, incarnation
		}
		for _, t := range l.store.Offsets(name) {
			for _, o := range t.Offsets {
				at := statemsg.Partition{Topic: t.ID, Index: o.Partition}
				g.Offsets = append(g.Offsets, statemsg.Offset{Partition: at, Offset: o.Offset, Metadata: statemsg.Text(o.Metadata)})
			}
		}
		groups = append(groups, g)
	}
	return groups, nil
}

// Import creates a share group, or commits a consumer group's offsets in topics that are being
// restored. The group may have members, since they cannot read such a topic or its offsets yet.
// The offsets have no leader epoch, as epochs begin anew, and count as committed now.
func (c *Coordinator) Import(ctx context.Context, g statemsg.Group) error {
	name := string(g.Name)
	if g.Share {
		if name == "" {
			return kafkaerr.New(kerr.InvalidGroupID, "the group id is empty")
		}
		_, err := c.ShareIncarnation(ctx, name, true)
		return err
	}
	return c.write(ctx, name, func(l *leader) (*replication.Proposal, error) {
		if l.kind(name) == managed.Share {
			return nil, kafkaerr.New(kerr.GroupIDNotFound, "the name belongs to a share group")
		}
		r := &CommitRequest{Retention: -1}
		for _, o := range g.Offsets {
			if n := len(r.Topics); n == 0 || r.Topics[n-1].ID != o.Topic {
				topic, _ := c.cfg.Catalog().TopicName(o.Topic)
				if !c.restoring(topic) {
					return nil, kafkaerr.New(kerr.PolicyViolation, "no topic with the id %s is being restored", o.Topic)
				}
				r.Topics = append(r.Topics, TopicOffsets{Topic: topic, ID: o.Topic})
			}
			t := &r.Topics[len(r.Topics)-1]
			t.Offsets = append(t.Offsets, Offset{Partition: o.Index, Offset: o.Offset, LeaderEpoch: -1, Metadata: string(o.Metadata)})
		}
		return l.proposeImport(name, r)
	})
}

// proposeImport stores all of the offsets or none.
func (l *leader) proposeImport(group string, r *CommitRequest) (*replication.Proposal, error) {
	if err := l.checkMetadata(); err != nil {
		return nil, err
	}
	record := l.commitRecord(l.cfg.Now(), group, r)
	for _, t := range r.Topics {
		for _, o := range t.Offsets {
			if o.Err != nil {
				return nil, kafkaerr.New(kerr.InvalidRequest, "the offset in %s-%d: %v", t.Topic, o.Partition, o.Err)
			}
		}
	}
	if err := l.checkRoomFor(group); err != nil || len(record.Topics) == 0 {
		return nil, err
	}
	if err := l.checkOffsetRoom(record, l.store.Fits); err != nil {
		return nil, err
	}
	l.noteUse(group)
	return l.proposeOffsets(record)
}

func (c *Coordinator) restoring(topic string) bool {
	return c.cfg.Restoring != nil && c.cfg.Restoring(topic)
}

// checkRestored makes a consumer wait for its offsets in a topic that is being restored. Told that
// it has none, it would start where its reset policy says.
func (c *Coordinator) checkRestored(topics []Partitions) error {
	for _, t := range topics {
		if c.restoring(t.Topic) {
			return kafkaerr.New(kerr.CoordinatorLoadInProgress, "topic %q is being restored from a backup", t.Topic)
		}
	}
	return nil
}
