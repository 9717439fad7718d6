package dataapi

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/partition"
)

// shown is partitionFor for a reader. It returns neither a partition nor an error for
// a topic that must look empty: an internal one, or a staging topic unless the client's
// id asks for staged records.
//
// Many clients match their patterns against internal topics too, and stop at the first
// error. Leaving staging topics out of Metadata would be no cure, since some producers
// only ever ask for all topics, and would not find them.
func (b Backend) shown(c wire.Client, op access.Operation, topic string, index int32) (*partition.Partition, error) {
	if target, staging := delaymsg.Target(topic); staging && !delaymsg.IsReader(c.ID) {
		// Seeing the staging topic as empty needs only the right to read its target. Reading its
		// records needs more.
		err := c.Rights.Check(op, access.Topic, target)
		if err == nil {
			_, err = b.Partition(topic, index)
		}
		return nil, err
	}
	part, err := b.partitionFor(c.Rights, op, topic, index)
	if isInternal(err) {
		return nil, nil
	}
	return part, err
}

// isInternal reports whether Backend.Partition refused a topic as internal.
func isInternal(err error) bool { return errors.Is(err, kerr.InvalidTopicException) }
