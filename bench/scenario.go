package bench

import (
	"errors"
	"fmt"
	"time"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/producer"
)

// Scenario is a load: one producer and one consumer on a topic of their own.
// Start from DefaultScenario.
type Scenario struct {
	Size       int           // bytes in each record's value
	Rate       int           // records a second; 0 for as many as the brokers take
	Acks       producer.Acks // what a send waits for
	Partitions int
	Replicas   int               // 0 for 3, or as many as there are brokers
	Settings   map[string]string // of the topic, such as write.caching
	Warmup     time.Duration     // run first, checked, and left out of the figures
	Duration   time.Duration     // measured
}

// DefaultScenario returns a few seconds of 1 KiB records at full speed.
func DefaultScenario() Scenario {
	return Scenario{Size: 1 << 10, Partitions: 6, Warmup: time.Second, Duration: 3 * time.Second}
}

const (
	// batchOverhead is room for a batch's and a record's framing.
	batchOverhead = 1 << 10

	maxSize       = client.MaxBatchBytes - batchOverhead
	maxRate       = 1_000_000_000
	maxPartitions = 100_000
	maxReplicas   = 100
	maxDuration   = 7 * 24 * time.Hour
)

var ackLevels = map[producer.Acks]struct {
	wire int16
	name string
}{producer.AckAll: {-1, "all"}, producer.Ack1: {1, "1"}, producer.Ack0: {0, "0"}}

// Validate names the first setting that is out of range.
func (s Scenario) Validate() error {
	_, knownAcks := ackLevels[s.Acks]
	switch {
	case s.Size < stampBytes || s.Size > maxSize:
		return fmt.Errorf("size must be from %d to %d bytes, not %d", stampBytes, maxSize, s.Size)
	case s.Rate < 0 || s.Rate > maxRate:
		return fmt.Errorf("rate must be from 0 (no limit) to %d, not %d", maxRate, s.Rate)
	case !knownAcks:
		return errors.New("acks must be 0, 1 or all")
	case s.Partitions < 1 || s.Partitions > maxPartitions:
		return fmt.Errorf("partitions must be from 1 to %d, not %d", maxPartitions, s.Partitions)
	case s.Replicas < 0 || s.Replicas > maxReplicas:
		return fmt.Errorf("replicas must be from 1 to %d, not %d", maxReplicas, s.Replicas)
	case s.Warmup < 0 || s.Warmup > maxDuration:
		return fmt.Errorf("warm-up must be from 0 to %v, not %v", maxDuration, s.Warmup)
	case s.Duration <= 0 || s.Duration > maxDuration:
		return fmt.Errorf("duration must be above 0 and at most %v, not %v", maxDuration, s.Duration)
	}
	return nil
}

func (s Scenario) end() time.Duration { return s.Warmup + s.Duration }
