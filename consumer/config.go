package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
)

// Config sets up a Consumer. Only Topics or Partitions is needed: the rest
// defaults to at-least-once delivery from the oldest record.
type Config struct {
	// Brokers lists host:port of one or more brokers; the rest are found
	// through them. Default: 127.0.0.1:9092.
	Brokers []string

	// Credentials give the login and TLS. Default: those of the environment, as
	// credentials.Load reads them.
	Credentials *credentials.Credentials

	// ClientID names this program to the brokers. Default: "raftwood".
	ClientID string

	// Logger hears of connections, retries and changes of leader. Default: silence.
	Logger *slog.Logger

	// KafkaOptions go to the franz-go client underneath, for what no field covers, such as
	// hooks. Those for the group, commits, isolation and offsets have no effect.
	KafkaOptions []kgo.Opt

	// Topics are shared among the group's members. A topic that does not exist
	// is read once it does.
	Topics []string

	// Group names the consumers that share Topics and their committed offsets.
	// Default: the import path of the program's main package, so that only its
	// own instances share. Moving that package starts a new group.
	Group string

	// NoGroup reads every partition of Topics, in no group and with no commits.
	NoGroup bool

	// Partitions, instead of Topics, are read in no group and with no commits.
	// They must exist.
	Partitions []TopicPartition

	// Start is where to read a partition that has no committed offset. One that
	// is made after New is read from its first record. Default: Oldest.
	Start Position

	// ReadUncommitted also delivers the records of open and aborted transactions.
	// By default a partition is read only up to its oldest open transaction.
	ReadUncommitted bool

	// Rack is where this program runs, as brokers' --rack names it. Partitions are then read from an
	// in-sync replica in that rack, if there is one. Default: from their leaders.
	Rack string

	// ManualCommit leaves it to Commit and CommitAsync to say what is handled.
	ManualCommit bool

	// CommitInterval is how often handled records are committed, and so how
	// much is read again after a crash. Default: 1 s.
	CommitInterval time.Duration

	// MaxPollRecords limits what one Poll returns. Default: 500.
	MaxPollRecords int

	// Timeout limits a commit, a seek, Close, and how long a poll waits before
	// it checks that a broker is reachable. Default: 30 s.
	Timeout time.Duration

	// SessionTimeout is how long a crashed member keeps its partitions.
	// Default: 10 s.
	SessionTimeout time.Duration

	// HandoverTimeout is how long a rebalance waits for the records in hand to
	// be handled. Past it, their next owner reads them again. Default: 30 s.
	HandoverTimeout time.Duration

	// InstanceID makes the member static: restarted with the same id within
	// SessionTimeout, it gets its partitions back with no rebalance.
	InstanceID string

	// OnAssigned runs before the first record of newly assigned partitions is
	// fetched. It may Seek them.
	OnAssigned Hook

	// OnRevoked runs before partitions pass to another member, and in Close.
	// It may Commit.
	OnRevoked Hook

	// OnLost runs when the group has dropped this member. Others may own the
	// partitions already, so it is too late to commit.
	OnLost Hook
}

// A Hook is told of a change to a group member's partitions. It runs on a
// goroutine of the consumer while no record is in hand (but see HandoverTimeout),
// and holds up polling and the rebalance. It must not poll or close c.
type Hook func(ctx context.Context, c *Consumer, partitions []TopicPartition)

func (c Config) grouped() bool { return !c.NoGroup && len(c.Partitions) == 0 }

// topics returns the names that are read, which may repeat.
func (c Config) topics() []string {
	names := slices.Clone(c.Topics)
	for _, tp := range c.Partitions {
		names = append(names, tp.Topic)
	}
	return names
}

func (c Config) withDefaults() (_ Config, err error) {
	if c.grouped() && c.Group == "" {
		if c.Group, err = client.DefaultGroup(); err != nil {
			return c, fmt.Errorf("set Config.Group: %w", err)
		}
	}
	c.Topics = slices.Compact(slices.Sorted(slices.Values(c.Topics)))
	c.Partitions = slices.Compact(slices.SortedFunc(slices.Values(c.Partitions), comparePartitions))
	c.CommitInterval = cmp.Or(c.CommitInterval, time.Second)
	c.MaxPollRecords = cmp.Or(c.MaxPollRecords, 500)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 10*time.Second)
	c.HandoverTimeout = cmp.Or(c.HandoverTimeout, 30*time.Second)
	return c, nil
}

func (c Config) validate() error {
	hooked := c.OnAssigned != nil || c.OnRevoked != nil || c.OnLost != nil
	switch {
	case (len(c.Topics) == 0) == (len(c.Partitions) == 0):
		return errors.New("set either Config.Topics or Config.Partitions")
	case slices.Contains(c.Topics, ""):
		return errors.New("Config.Topics holds an empty name")
	case !c.grouped() && (c.Group != "" || c.InstanceID != "" || hooked):
		return errors.New("a consumer with Config.NoGroup or Config.Partitions takes no Group, InstanceID or hooks")
	case c.MaxPollRecords < 0:
		return fmt.Errorf("Config.MaxPollRecords is %d: it cannot be negative", c.MaxPollRecords)
	case min(c.CommitInterval, c.Timeout, c.SessionTimeout, c.HandoverTimeout) < 0:
		return errors.New("a timeout or interval in Config is negative")
	}
	return cmp.Or(topicname.Check(c.topics()...), c.Start.validate())
}
