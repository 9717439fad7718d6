// Package topic says what a topic may be called and which settings it takes.
package topic

import (
	"strings"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
	"github.com/twmb/franz-go/pkg/kerr"
)

// MaxNameBytes is the length of the longest topic name, as in Kafka.
const MaxNameBytes = topicname.MaxBytes

// reservedPrefix starts the names of the topics that the brokers make.
const reservedPrefix = "__"

// CheckName returns INVALID_TOPIC_EXCEPTION for a name that no topic can have.
func CheckName(name string) error { return topicname.Check(name) }

// CheckNewName is CheckName for a topic that a client asks to create.
func CheckNewName(name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	if target, staging := delaymsg.Target(name); staging && CheckName(target) == nil && !strings.HasPrefix(target, reservedPrefix) {
		return nil
	}
	if strings.HasPrefix(name, reservedPrefix) {
		return kafkaerr.New(kerr.InvalidTopicException, "topic name %q is reserved: only internal topics start with %q", name, reservedPrefix)
	}
	return nil
}
