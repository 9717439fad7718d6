package group

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/classic"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/coordinator/group/store"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// Offset is a group's position in one partition, in a request or a reply.
type Offset struct {
	Partition   int32
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	// Err is set by the call if it refuses this partition alone.
	Err error
}

// TopicOffsets is a topic's part of a request or a reply.
type TopicOffsets struct {
	Topic string
	// ID is zero unless the request named the topic by it. Topic is then empty
	// if there is none such.
	ID      [16]byte
	Offsets []Offset
}

// CommitRequest is an OffsetCommit request.
type CommitRequest struct {
	classic.Identity
	Generation int32 // negative for a commit from outside the group
	// KnowsEpochs says that the request's version knows KIP-848's member epochs and error codes.
	KnowsEpochs bool
	Retention   time.Duration // negative for the cluster's offsets.retention.minutes
	Topics      []TopicOffsets
}

var (
	errUnknownPartition = kafkaerr.New(kerr.UnknownTopicOrPartition, "there is no such topic or partition")
	errUnknownTopicID   = kafkaerr.New(kerr.UnknownTopicID, "there is no topic with that id")
	errMetadataTooLarge = kafkaerr.New(kerr.OffsetMetadataTooLarge, "an offset's metadata is over %d bytes", MaxOffsetMetadataBytes)
	errOffsetsFull      = kafkaerr.New(kerr.PolicyViolation, "the group's shard has reached its limit of %d bytes of offsets", maxShardOffsetBytes)
)

// Commit stores offsets, and returns once they are committed. Its result holds
// for every offset in r.Topics on which it sets no Err.
func (c *Coordinator) Commit(ctx context.Context, group string, r CommitRequest) error {
	return c.write(ctx, group, func(l *leader) (*replication.Proposal, error) { return l.proposeCommit(group, &r) })
}

// proposeCommit returns no proposal and no error if there is nothing to store.
func (l *leader) proposeCommit(group string, r *CommitRequest) (*replication.Proposal, error) {
	record, err := l.admitCommit(group, r, false)
	if record == nil {
		return nil, err
	}
	if err := l.checkOffsetRoom(record, l.store.Fits); err != nil {
		return nil, err
	}
	return l.proposeOffsets(record)
}

func (l *leader) checkOffsetRoom(record *store.Commit, fits func(c *store.Commit, limit int) bool) error {
	if fits(record, crowdedOffsetBytes) {
		return nil
	}
	notify.Poke(l.crowded)
	if !fits(record, maxShardOffsetBytes) {
		return errOffsetsFull
	}
	return nil
}

// admitCommit returns no record and no error if there is nothing to store.
func (l *leader) admitCommit(group string, r *CommitRequest, transactional bool) (*store.Commit, error) {
	if err := l.checkMetadata(); err != nil {
		return nil, err
	}
	record := l.commitRecord(l.cfg.Now(), group, r)
	if err := l.checkCommitter(time.Now(), record, r, transactional); err != nil || len(record.Topics) == 0 {
		return nil, err
	}
	if err := l.checkRoomFor(group); err != nil {
		return nil, err
	}
	l.noteUse(group)
	return record, nil
}

func (l *leader) checkCommitter(now time.Time, record *store.Commit, r *CommitRequest, transactional bool) error {
	group := record.Group
	switch kind := l.kind(group); {
	case kind == managed.Share:
		return errNotOfKind(managed.Consumer)
	case kind == managed.Consumer:
		return l.checkManagedCommitter(record, r, transactional)
	case r.Generation >= 0 && !l.exists(group) && r.KnowsEpochs:
		return errNoGroup
	case r.Generation >= 0 && !l.exists(group):
		return kafkaerr.New(kerr.IllegalGeneration, "the group does not exist")
	case r.Generation < 0 && l.live[group] == nil:
		return nil
	}
	g := l.open(group)
	defer l.flush(g)
	if transactional {
		return g.AllowStage(r.Identity, r.Generation)
	}
	return g.AllowCommit(now, r.Identity, r.Generation)
}

func (l *leader) checkManagedCommitter(record *store.Commit, r *CommitRequest, transactional bool) error {
	if transactional && r.Generation < 0 && r.Identity == (classic.Identity{}) {
		return nil
	}
	var partitions []assign.Partition
	for _, topic := range record.Topics {
		for _, o := range topic.Offsets {
			partitions = append(partitions, assign.Partition{Topic: topic.ID, Number: o.Partition})
		}
	}
	g := l.openManaged(record.Group, managed.Consumer)
	defer l.flushManaged(g)
	err := g.AllowCommit(r.MemberID, r.Generation, partitions)
	switch {
	case transactional && !r.KnowsEpochs && errors.Is(err, kerr.StaleMemberEpoch):
		return kafkaerr.New(kerr.IllegalGeneration, "%v", err)
	case !transactional && !r.KnowsEpochs && g.NeedsEpochs(r.MemberID):
		return kafkaerr.New(kerr.UnsupportedVersion, "a member of this group must commit with version 9 or later")
	}
	return err
}

// commitRecord gathers the offsets that can be stored, and sets Err on the rest.
func (l *leader) commitRecord(now time.Time, group string, r *CommitRequest) *store.Commit {
	retention := r.Retention.Milliseconds()
	if r.Retention < 0 {
		retention = store.Forever
	}
	record := &store.Commit{Group: group}
	for _, topic := range r.Topics {
		kept := store.TopicOffsets{Topic: store.Topic{Name: topic.Topic}}
		for i := range topic.Offsets {
			o := &topic.Offsets[i]
			id, exists := l.cfg.TopicID(topic.Topic, o.Partition)
			switch {
			case topic.ID != [16]byte{} && (topic.Topic == "" || exists && id != topic.ID):
				o.Err = errUnknownTopicID
			case !exists, len(kept.Offsets) > 0 && id != kept.ID: // the topic was recreated during this request
				o.Err = errUnknownPartition
			case len(o.Metadata) > MaxOffsetMetadataBytes:
				o.Err = errMetadataTooLarge
			default:
				kept.ID = id
				kept.Offsets = append(kept.Offsets, store.Offset{
					Partition: o.Partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata,
					Time: now.UnixMilli(), Retention: retention,
				})
			}
		}
		if len(kept.Offsets) > 0 {
			record.Topics = append(record.Topics, kept)
		}
	}
	record.MetadataVersion = l.cfg.MetadataVersion() // read last, so that it covers every id
	return record
}
