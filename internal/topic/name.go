// Package topic says what a topic may be called and which settings it takes.
package topic

import (
	"strings"

	"github.com/raftwood/raftwood/internal/delaymsg"
	"github.com/raftwood/raftwood/internal/kafkaerr"
	"github.com/twmb/franz-go/pkg/kerr"
)

// MaxNameBytes is the length of the longest topic name, as in Kafka.
const MaxNameBytes = 249

// reservedPrefix starts the names of the topics that the brokers make.
const reservedPrefix = "__"

// CheckName returns INVALID_TOPIC_EXCEPTION for a name that no topic can have.
func CheckName(name string) error {
	switch {
	case name == "":
		return kafkaerr.New(kerr.InvalidTopicException, "a topic name cannot be empty")
	case len(name) > MaxNameBytes:
		return kafkaerr.New(kerr.InvalidTopicException, "a topic name of %d bytes is over the limit of %d", len(name), MaxNameBytes)
	case name == "." || name == "..":
		return kafkaerr.New(kerr.InvalidTopicException, "a topic cannot be named %q", name)
	case strings.ContainsFunc(name, illegal):
		return kafkaerr.New(kerr.InvalidTopicException, "topic name %q may hold only ASCII letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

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

func illegal(r rune) bool {
	switch {
	case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', '0' <= r && r <= '9':
		return false
	}
	return r != '.' && r != '_' && r != '-'
}
