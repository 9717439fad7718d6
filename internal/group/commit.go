package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/group/classic"
	"github.com/raftwood/raftwood/internal/group/store"
	"github.com/raftwood/raftwood/internal/kafkaerr"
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
	Topic   string
	Offsets []Offset
}

// CommitRequest is an OffsetCommit request.
type CommitRequest struct {
	classic.Identity
	Generation int32         // negative for a commit from outside the group
	Retention  time.Duration // negative for OffsetRetention
	Topics     []TopicOffsets
}

var (
	errUnknownPartition = kafkaerr.New(kerr.UnknownTopicOrPartition, "there is no such topic or partition")
	errMetadataTooLarge = kafkaerr.New(kerr.OffsetMetadataTooLarge, "an offset's metadata is over %d bytes", MaxOffsetMetadataBytes)
	errOffsetsFull      = kafkaerr.New(kerr.PolicyViolation, "the group's shard has reached its limit of %d bytes of offsets", MaxShardOffsetBytes)
)

// Commit stores offsets, and returns once they are committed. Its result holds
// for every offset in r.Topics on which it sets no Err.
func (c *Coordinator) Commit(ctx context.Context, group string, r CommitRequest) error {
	t, err := c.lock(group)
	if err != nil {
		return err
	}
	proposal, err := t.proposeCommit(group, &r)
	t.mu.Unlock()
	if proposal == nil {
		c.logRefusal(group, err)
		return err
	}
	return committed(ctx, proposal)
}

// proposeCommit returns no proposal and no error if there is nothing to store.
func (t *tenure) proposeCommit(group string, r *CommitRequest) (*replication.Proposal, error) {
	record, err := t.admitCommit(group, r, false)
	if record == nil {
		return nil, err
	}
	if !t.shard.store.Fits(record, MaxShardOffsetBytes) {
		return nil, errOffsetsFull
	}
	return t.proposeOffsets(record)
}

// admitCommit returns no record and no error if there is nothing to store.
func (t *tenure) admitCommit(group string, r *CommitRequest, transactional bool) (*store.Commit, error) {
	if err := t.shard.checkMetadata(); err != nil {
		return nil, err
	}
	now := time.Now()
	record := t.commitRecord(now, group, r)
	if err := t.checkCommitter(now, group, r, transactional); err != nil || len(record.Topics) == 0 {
		return nil, err
	}
	if err := t.checkRoomFor(group); err != nil {
		return nil, err
	}
	return record, nil
}

func (t *tenure) checkCommitter(now time.Time, group string, r *CommitRequest, transactional bool) error {
	switch {
	case r.Generation >= 0 && !t.exists(group):
		return kafkaerr.New(kerr.IllegalGeneration, "the group does not exist")
	case r.Generation < 0 && t.live[group] == nil:
		return nil
	}
	g := t.open(group)
	defer t.settle(g)
	if transactional {
		return g.AllowStage(r.Identity, r.Generation)
	}
	return g.AllowCommit(now, r.Identity, r.Generation)
}

// commitRecord gathers the offsets that can be stored, and sets Err on the rest.
func (t *tenure) commitRecord(now time.Time, group string, r *CommitRequest) *store.Commit {
	cfg := &t.shard.coordinator.cfg
	retention := r.Retention
	if retention < 0 {
		retention = OffsetRetention
	}
	record := &store.Commit{Group: group}
	for _, topic := range r.Topics {
		kept := store.TopicOffsets{Topic: store.Topic{Name: topic.Topic}}
		for i := range topic.Offsets {
			o := &topic.Offsets[i]
			id, exists := cfg.TopicID(topic.Topic, o.Partition)
			switch {
			case !exists, len(kept.Offsets) > 0 && id != kept.ID: // made again just now
				o.Err = errUnknownPartition
			case len(o.Metadata) > MaxOffsetMetadataBytes:
				o.Err = errMetadataTooLarge
			default:
				kept.ID = id
				kept.Offsets = append(kept.Offsets, store.Offset{
					Partition: o.Partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata,
					Time: now.UnixMilli(), Retention: retention.Milliseconds(),
				})
			}
		}
		if len(kept.Offsets) > 0 {
			record.Topics = append(record.Topics, kept)
		}
	}
	record.MetadataVersion = cfg.MetadataVersion() // read last, so that it covers every id
	return record
}
