package controller

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

const (
	maxSourceBytes = 1024
	// maxRestoredProducerID leaves half of all serial numbers to the restored cluster.
	maxRestoredProducerID = 1 << 39
)

// Restore is one step of a restore from a backup. Exactly one field is set. It needs feature level 2.
type Restore struct {
	Topic *RestoreTopic `json:"topic,omitempty"`
	Group *RestoreGroup `json:"group,omitempty"`
	// NextProducerID is the backup's. Later producers get ids far above it, since clients may
	// still hold ones that were given out after the backup.
	NextProducerID int64      `json:"nextProducerId,omitempty"`
	Open           *OpenTopic `json:"open,omitempty"`
}

// OpenTopic ends the restore of a topic, and of its staging topic.
type OpenTopic struct {
	ID   uuid.UUID `json:"id"`
	Time int64     `json:"time"` // the present, in Unix milliseconds
}

// RestoreTopic creates a topic that is Restoring, unless one with that Source has the name.
type RestoreTopic struct {
	Create     Create        `json:"create"`
	Provenance Provenance    `json:"provenance"`
	Level      formats.Level `json:"level"`
	// StagingID, unless it is zero, also creates the staging topic.
	StagingID    uuid.UUID `json:"stagingId,omitzero"`
	IDPartitions int32     `json:"idPartitions,omitempty"`
}

// RestoreGroup adds a backup's settings to those that a group has.
type RestoreGroup struct {
	Group     string          `json:"group"`
	Overrides topic.Overrides `json:"overrides"`
}

// Provenance is what a restored topic keeps of the one in its backup.
type Provenance struct {
	Source    string      `json:"source"` // names the backup, and the topic in it
	FormerIDs []uuid.UUID `json:"formerIds,omitempty"`
	QueueKeys []uint64    `json:"queueKeys,omitempty"`
}

// restoring is the part of a markRestoring change that only it has.
type restoring struct {
	Provenance *Provenance   `json:"provenance,omitempty"`
	Level      formats.Level `json:"level"`
	GrownFrom  int32         `json:"grownFrom,omitempty"`
}

// QueueKey returns the number from which queues derive the ids that they store in a partition's log.
// It is the partition's Raft group, or what that was before the first restore.
func (t *Topic) QueueKey(index int32) uint64 {
	if t.Provenance != nil && int(index) < len(t.Provenance.QueueKeys) {
		return t.Provenance.QueueKeys[index]
	}
	return uint64(t.Partitions[index].Group)
}

// FormerIDs returns the ids that t had under its name before it was restored, oldest first.
func (t *Topic) FormerIDs() []uuid.UUID {
	if t.Provenance == nil {
		return nil
	}
	return t.Provenance.FormerIDs
}

// NextProducerID returns a number above the serial number of every producer id given out so far.
func (img *Image) NextProducerID() int64 { return img.nextProducerID }

// ErrRestoring is the error for a client that would use a topic that is Restoring. Its code is the
// one that every client retries in every request to a partition.
func ErrRestoring(name string) error {
	return kafkaerr.New(kerr.NotLeaderForPartition, "topic %q is being restored from a backup", name)
}

func (op *Restore) check() error {
	switch {
	case op.Topic != nil:
		return op.Topic.check()
	case op.Group != nil:
		return op.Group.check()
	case op.NextProducerID < 0 || op.NextProducerID > maxRestoredProducerID:
		return kafkaerr.New(kerr.InvalidRequest, "a backup's next producer id is from 0 to %d, not %d", maxRestoredProducerID, op.NextProducerID)
	}
	return nil
}

func (op *RestoreTopic) check() error {
	partitions, from := op.Create.Partitions, op.Provenance
	switch _, staging := delaymsg.Target(op.Create.Topic); {
	case staging:
		return kafkaerr.New(kerr.InvalidTopicException, "%.100q is a staging topic, which is restored with the topic that it feeds", op.Create.Topic)
	case from.Source == "" || len(from.Source) > maxSourceBytes:
		return kafkaerr.New(kerr.InvalidRequest, "a restored topic needs a source of 1 to %d bytes", maxSourceBytes)
	case len(from.QueueKeys) != int(partitions) || len(from.FormerIDs) > statemsg.MaxFormerIDs:
		return kafkaerr.New(kerr.InvalidRequest, "a restored topic needs a queue key for each partition, and at most %d former ids", statemsg.MaxFormerIDs)
	case op.Level < formats.Level1 || op.Level > formats.NewestLevel:
		return kafkaerr.New(kerr.InvalidRequest, "the topic is of feature level %d, and this release supports 1 to %d", op.Level, formats.NewestLevel)
	case op.StagingID != uuid.Nil && (op.IDPartitions < 1 || op.IDPartitions > partitions):
		return kafkaerr.New(kerr.InvalidRequest, "delayed records' ids are spread over 1 to %d partitions, not %d", partitions, op.IDPartitions)
	}
	return op.Create.check()
}

func (op *RestoreGroup) check() error {
	if err := CheckGroupName(op.Group); err != nil {
		return err
	}
	for key, value := range op.Overrides {
		name := settingOf(key)
		if name == sponsorKey && len(value) <= topic.MaxValueBytes {
			continue
		}
		if _, err := (topic.Overrides{}).EditedGroup([]topic.Edit{{Name: name, Value: value}}); err != nil {
			return err
		}
	}
	return nil
}

// settingOf returns the setting that a key of a group's overrides is about.
func settingOf(key string) string {
	for _, source := range queuemsg.Sources {
		if name, ok := strings.CutPrefix(key, topic.SourceKey(source, "")); ok {
			return name
		}
	}
	return key
}

// added returns how many partitions op asks for.
func (op *RestoreTopic) added() int {
	if op.StagingID != uuid.Nil {
		return 2 * int(op.Create.Partitions)
	}
	return int(op.Create.Partitions)
}

func (p *planner) restore(op *Restore) ([]change, error) {
	switch {
	case op.Topic != nil:
		return p.restoreTopic(op.Topic)
	case op.Group != nil:
		return p.restoreGroup(op.Group)
	case op.Open != nil:
		t, ok := p.draft.TopicByID(op.Open.ID)
		if !ok {
			return nil, kafkaerr.New(kerr.UnknownTopicID, "the topic with the id %s was deleted during its restore", op.Open.ID)
		}
		if t.Restoring {
			return p.withStaging(change{Kind: endRestoring, Topic: t.Name, Count: op.Open.Time}), nil
		}
	case op.NextProducerID+restoredProducerIDLeap > p.draft.producerIDFloor:
		return []change{{Kind: raiseProducerIDs, Count: op.NextProducerID + restoredProducerIDLeap}}, nil
	}
	return nil, nil
}

func (p *planner) restoreTopic(op *RestoreTopic) ([]change, error) {
	name := op.Create.Topic
	if t, ok := p.draft.Topic(name); ok && t.Provenance != nil && t.Provenance.Source == op.Provenance.Source {
		return nil, nil
	}
	created, err := p.create(&op.Create)
	if err = cmp.Or(err, p.checkHonoured(created)); err != nil {
		return nil, err
	}
	changes := []change{created, {Kind: markRestoring, Topic: name, Restoring: &restoring{Provenance: &op.Provenance, Level: op.Level}}}
	if op.StagingID == uuid.Nil {
		return changes, nil
	}
	if _, taken := p.draft.TopicByID(op.StagingID); taken || op.StagingID == op.Create.ID {
		return nil, kafkaerr.New(kerr.InvalidRequest, "topic id %s is not a new one", op.StagingID)
	}
	staging, mark := delaymsg.Staging(name), &restoring{Level: op.Level}
	if op.IDPartitions < op.Create.Partitions {
		mark.GrownFrom = op.IDPartitions
	}
	return append(changes,
		change{Kind: createTopic, Topic: staging, TopicID: op.StagingID, Overrides: created.Overrides.ForStaging(), Assignment: created.Assignment},
		change{Kind: markRestoring, Topic: staging, Restoring: mark},
	), p.addLoad(created.Assignment, 1)
}

// restoreGroup keeps the values that the group has, such as those of a worker that connected early.
func (p *planner) restoreGroup(op *RestoreGroup) ([]change, error) {
	stored, known := p.draft.groups[op.Group]
	if !known && len(p.draft.groups) >= MaxConfiguredGroups {
		return nil, kafkaerr.New(kerr.PolicyViolation, "%d groups have settings, which is the limit", MaxConfiguredGroups)
	}
	// Without edits, apply gives every value the key of its source, and works out those in force.
	bySource := func(o topic.Overrides) topic.Overrides {
		o, _ = new(ConfigureGroup).apply(o, formats.Level2)
		return o
	}
	merged := bySource(op.Overrides)
	if stored[queuemsg.DeadLetters] != "" { // no sponsor of the backup's has answered for that topic
		maps.DeleteFunc(merged, func(key, _ string) bool {
			return slices.Contains([]string{sponsorKey, queuemsg.DeadLetters}, settingOf(key))
		})
	}
	maps.Copy(merged, bySource(stored))
	return []change{{Kind: configureGroup, Group: op.Group, Overrides: bySource(merged)}}, nil
}

// whileRestoring returns the settings of a topic that is Restoring. Nothing may remove its records,
// since they are not all there, and the queues that need them are not either.
func whileRestoring(s topic.Settings) topic.Settings {
	s.Restoring, s.Retention, s.RetentionBytes, s.Compact = true, -1, -1, false
	return s
}
