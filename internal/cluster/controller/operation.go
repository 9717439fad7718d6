package controller

import (
	"github.com/google/uuid"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// DefaultReplicas is the replication factor when neither the topic nor the cluster's
	// settings give one, and the cluster has that many brokers.
	DefaultReplicas = 3

	// MaxPartitionsPerTopic limits a topic.
	MaxPartitionsPerTopic = topic.MaxPartitions
	// MaxPartitionsPerRequest limits what one request may create.
	MaxPartitionsPerRequest = 10_000
	// MaxTopicsPerRequest limits what one request may change.
	MaxTopicsPerRequest = 10_000
	// MaxReplicasPerBroker limits what one broker is given to hold.
	MaxReplicasPerBroker = 10_000

	// maxRequestBytes limits an encoded request to what fits into one call.
	maxRequestBytes = 8 << 20
)

// Operation is one change to a topic, a group's or the cluster's settings, a broker, or users and ACLs.
// Exactly one field is set.
type Operation struct {
	Create    *Create    `json:"create,omitempty"`
	Grow      *Grow      `json:"grow,omitempty"`
	Configure *Configure `json:"configure,omitempty"`
	Delete    *Delete    `json:"delete,omitempty"`

	ConfigureGroup   *ConfigureGroup   `json:"configureGroup,omitempty"`
	ConfigureCluster *ConfigureCluster `json:"configureCluster,omitempty"`
	Reassign         *Reassign         `json:"reassign,omitempty"`
	Decommission     *Decommission     `json:"decommission,omitempty"`
	Access           *access.Edit      `json:"access,omitempty"`
	Recover          *Recover          `json:"recover,omitempty"`
	Restore          *Restore          `json:"restore,omitempty"`
	ClaimStore       *ClaimStore       `json:"claimStore,omitempty"`
}

// Create makes a topic.
type Create struct {
	Topic string    `json:"topic"`
	ID    uuid.UUID `json:"id"` // a new random one
	// Partitions and Replicas are -1 for the default. Both must be -1 when
	// Assignment gives each partition's replicas.
	Partitions int32        `json:"partitions"`
	Replicas   int16        `json:"replicas"`
	Assignment [][]int32    `json:"assignment,omitempty"`
	Settings   []topic.Edit `json:"settings,omitempty"`
}

// Grow adds partitions to a topic until it has Total.
type Grow struct {
	Topic      string    `json:"topic"`
	Total      int32     `json:"total"`
	Assignment [][]int32 `json:"assignment,omitempty"` // optional, for the new ones
}

// Configure changes a topic's settings.
type Configure struct {
	Topic string       `json:"topic"`
	Reset bool         `json:"reset,omitempty"` // edit the defaults, not the present settings
	Edits []topic.Edit `json:"edits,omitempty"`
}

// Delete removes the topic with that ID or, if ID is zero, with that name.
type Delete struct {
	Topic string    `json:"topic,omitempty"`
	ID    uuid.UUID `json:"id,omitzero"`
}

// Size returns the partitions and replicas that the topic gets in img.
func (c *Create) Size(img *Image) (partitions, replicas int) {
	if len(c.Assignment) > 0 {
		return len(c.Assignment), len(c.Assignment[0])
	}
	partitions, replicas = int(c.Partitions), int(c.Replicas)
	if partitions == -1 {
		partitions = img.Settings().Partitions
	}
	if replicas == -1 {
		replicas = img.DefaultReplicas()
	}
	return partitions, replicas
}

// check finds the faults that do not depend on the cluster's state.
func (op Operation) check() error {
	switch {
	case op.Create != nil:
		return op.Create.check()
	case op.Grow != nil:
		return checkTopicSize(int(op.Grow.Total))
	case op.Configure != nil:
		return topic.CheckEdits(op.Configure.Edits)
	case op.ConfigureGroup != nil:
		return op.ConfigureGroup.check()
	case op.ConfigureCluster != nil:
		_, err := topic.Overrides{}.EditedCluster(op.ConfigureCluster.Edits)
		return err
	case op.Restore != nil:
		return op.Restore.check()
	case op.Delete != nil, op.Reassign != nil, op.Decommission != nil, op.Access != nil, op.Recover != nil, op.ClaimStore != nil:
		return nil
	}
	return kafkaerr.New(kerr.InvalidRequest, "the controller does not know this operation")
}

func (c *Create) check() error {
	if err := topic.CheckNewName(c.Topic); err != nil {
		return err
	}
	if len(c.Assignment) > 0 && (c.Partitions != -1 || c.Replicas != -1) {
		return kafkaerr.New(kerr.InvalidRequest, "with a replica assignment, the partition count and replication factor must be -1")
	}
	if c.Replicas < 1 && c.Replicas != -1 {
		return kafkaerr.New(kerr.InvalidReplicationFactor, "the replication factor must be at least 1, not %d", c.Replicas)
	}
	partitions := int(c.Partitions)
	if partitions == -1 { // any default is in range
		partitions = max(1, len(c.Assignment))
	}
	if err := checkTopicSize(partitions); err != nil {
		return err
	}
	return topic.CheckEdits(c.Settings)
}

func checkTopicSize(partitions int) error {
	if partitions < 1 || partitions > MaxPartitionsPerTopic {
		return kafkaerr.New(kerr.InvalidPartitions, "a topic has 1 to %d partitions, not %d", MaxPartitionsPerTopic, partitions)
	}
	return nil
}

// UnknownTopic is the error for a topic that does not exist.
func UnknownTopic(name string) error {
	return kafkaerr.New(kerr.UnknownTopicOrPartition, "topic %.*q does not exist", topic.MaxNameBytes, name)
}
