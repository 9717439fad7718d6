package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

var (
	errNoGroup    = kafkaerr.New(kerr.GroupIDNotFound, "the group does not exist")
	errHasMembers = kafkaerr.New(kerr.NonEmptyGroup, "the group has members")
	errSubscribed = kafkaerr.New(kerr.GroupSubscribedToTopic, "a member of the group is subscribed to the topic")
)

// Delete removes groups that have no members, with their offsets, and returns
// an error or nil for each. The deletions share their trips to the replicas.
func (c *Coordinator) Delete(ctx context.Context, groups []string) []error {
	type deletion struct {
		index  int
		leader *leader
		done   <-chan struct{}
	}
	errs := make([]error, len(groups))
	var deletions []deletion
	for i, group := range groups {
		l, err := c.lock(group)
		if err != nil {
			errs[i] = err
			continue
		}
		done, err := l.proposeDelete(group)
		l.Unlock()
		if errs[i] = err; err == nil {
			deletions = append(deletions, deletion{i, l, done})
		}
	}
	for _, d := range deletions {
		_, errs[d.index] = shard.Await(ctx, d.leader.Session, d.done)
	}
	return errs
}

func (l *leader) proposeDelete(group string) (<-chan struct{}, error) {
	if !l.exists(group) {
		return nil, errNoGroup
	}
	if err := l.CheckBacklog(); err != nil {
		return nil, err
	}
	if g := l.managed[group]; g != nil && g.Len() > 0 {
		return nil, errHasMembers
	} else if g != nil {
		return nil, errWritePending
	}
	g := l.open(group) // the write is the same for every kind
	defer l.flush(g)
	if g.State() != classic.Empty {
		return nil, errHasMembers
	}
	g.Reset()
	l.write(g, &store.DeleteGroup{Group: group}, 0)
	return g.writing, nil
}

// DeleteOffsets removes a group's offsets in the given partitions, of topics
// that none of its members reads. It sets Err on those that it refuses.
func (c *Coordinator) DeleteOffsets(ctx context.Context, group string, topics []TopicOffsets) error {
	if group == "" {
		return errEmptyGroupID
	}
	return c.write(ctx, group, func(l *leader) (*replication.Proposal, error) { return l.proposeDeleteOffsets(group, topics) })
}

// proposeDeleteOffsets returns no proposal and no error if all are refused.
func (l *leader) proposeDeleteOffsets(group string, topics []TopicOffsets) (*replication.Proposal, error) {
	if !l.exists(group) || l.kind(group) == managed.Share {
		return nil, errNoGroup
	}
	var members []classic.Member
	if g := l.live[group]; g != nil && g.State() != classic.Empty {
		if g.ProtocolType() != "consumer" {
			return nil, errHasMembers
		}
		members = g.Members()
	}
	subscribed, readable := subscriptions(members)
	if g := l.managed[group]; g != nil {
		subscribed = g.Subscribed(l.cfg.Catalog())
	}

	record := &store.DeleteOffsets{Group: group}
	for _, topic := range topics {
		doomed := Partitions{Topic: topic.Topic}
		for i := range topic.Offsets {
			o := &topic.Offsets[i]
			switch _, exists := l.cfg.TopicID(topic.Topic, o.Partition); {
			case !exists:
				o.Err = errUnknownPartition
			case !readable || subscribed[topic.Topic]:
				o.Err = errSubscribed
			default:
				doomed.Partitions = append(doomed.Partitions, o.Partition)
			}
		}
		if len(doomed.Partitions) > 0 {
			record.Topics = append(record.Topics, doomed)
		}
	}
	if len(record.Topics) == 0 {
		return nil, nil
	}
	return l.proposeOffsets(record)
}

// subscriptions returns the topics that consumers read. Every version of their
// metadata starts with that version and the topics, so nothing more is decoded.
func subscriptions(members []classic.Member) (topics map[string]bool, readable bool) {
	topics = map[string]bool{}
	for _, m := range members {
		for _, p := range m.Protocols {
			r := kbin.Reader{Src: p.Metadata}
			r.Int16()
			for range r.ArrayLen() {
				topics[r.String()] = true
			}
			if !r.Ok() {
				return nil, false
			}
		}
	}
	return topics, true
}
