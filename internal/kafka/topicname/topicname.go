// Package topicname says which names a topic can have. Brokers and clients share it.
package topicname

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// MaxBytes is Kafka's limit.
const MaxBytes = 249

// Check returns an INVALID_TOPIC_EXCEPTION for the first name that no topic can have.
func Check(names ...string) error {
	for _, name := range names {
		switch {
		case name == "":
			return kafkaerr.New(kerr.InvalidTopicException, "a topic name cannot be empty")
		case len(name) > MaxBytes:
			return kafkaerr.New(kerr.InvalidTopicException, "a topic name of %d bytes is over the limit of %d", len(name), MaxBytes)
		case name == "." || name == "..":
			return kafkaerr.New(kerr.InvalidTopicException, "a topic cannot be named %q", name)
		case strings.ContainsFunc(name, illegal):
			return kafkaerr.New(kerr.InvalidTopicException, "topic name %q may hold only ASCII letters, digits, '.', '_' and '-'", name)
		}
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
