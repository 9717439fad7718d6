// Package topic says what a topic may be called and which settings it takes.
package topic

import (
	"slices"
	"strings"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
	"github.com/twmb/franz-go/pkg/kerr"
)

// MaxNameBytes is the length of the longest topic name, as in Kafka.
const MaxNameBytes = topicname.MaxBytes

// Tools such as Debezium and Cruise Control also begin their topics' names with two underscores, so
// only these are reserved. The prefix is for internal topics that later releases add.
var reservedNames = []string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"}

const reservedPrefix = "__raftwood"

// CheckName returns INVALID_TOPIC_EXCEPTION for a name that no topic can have.
func CheckName(name string) error { return topicname.Check(name) }

// CheckNewName is CheckName for a topic that a client asks to create.
func CheckNewName(name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	target, _ := delaymsg.Target(name)
	_, stagedTwice := delaymsg.Target(target)
	if stagedTwice || CheckName(target) != nil || slices.Contains(reservedNames, target) || strings.HasPrefix(target, reservedPrefix) {
		return kafkaerr.New(kerr.InvalidTopicException, "topic name %q is reserved for the brokers' own topics", name)
	}
	return nil
}
