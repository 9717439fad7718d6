package zeromq

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// recountInterval is how soon messages go to a topic's new partitions, and
	// recountTimeout how long a message waits to learn of them.
	recountInterval = 5 * time.Second
	recountTimeout  = time.Second

	// maxTopics limits the topics that are remembered, by an endpoint and by each
	// of its connections.
	maxTopics = 4096
)

// byKey is the SDK's choice of a partition, which is that of Kafka's Java client.
// It keeps no state for a record that has a key.
var byKey = kgo.StickyKeyPartitioner(nil).ForTopic("")

// partitionCounts remembers how many partitions topics have.
type partitionCounts struct {
	cluster *cluster

	mu     sync.Mutex
	topics map[string]partitionCount
}

type partitionCount struct {
	n       int32
	checked time.Time
}

// of creates a missing topic. For one that it does not know, it waits through an
// outage for up to timeout.
func (c *partitionCounts) of(ctx context.Context, topic string, now time.Time, timeout time.Duration) (n int32, err error) {
	c.mu.Lock()
	count, known := c.topics[topic]
	stale := known && now.Sub(count.checked) > recountInterval
	if stale {
		c.topics[topic] = partitionCount{count.n, now} // others go on meanwhile
	}
	c.mu.Unlock()
	switch {
	case stale:
		if n, err := c.recount(ctx, topic, recountTimeout); err == nil {
			return n, nil
		}
	case !known:
		return c.recount(ctx, topic, timeout)
	}
	return count.n, nil
}

func (c *partitionCounts) recount(ctx context.Context, topic string, timeout time.Duration) (int32, error) {
	n, err := c.cluster.partitionCount(ctx, topic, true, timeout)
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.topics) >= maxTopics {
		clear(c.topics)
	}
	c.topics[topic] = partitionCount{n, time.Now()}
	return n, nil
}

// lanes keeps a connection's keyless messages in order, by giving them one
// partition of each topic. Connections take the partitions in turn.
type lanes struct {
	peer   uint32
	chosen map[string]int32
}

// of moves a topic's lane only if its partition has gone.
func (l *lanes) of(topic string, partitions int32) int32 {
	partition, known := l.chosen[topic]
	if !known || partition >= partitions {
		if len(l.chosen) >= maxTopics {
			clear(l.chosen)
		}
		partition = int32(l.peer % uint32(partitions))
		l.chosen[topic] = partition
	}
	return partition
}
