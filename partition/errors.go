package partition

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

func (p *Partition) notLeader() error {
	return kafkaerr.New(kerr.NotLeaderForPartition, "this broker does not lead %s", p.name)
}

// writeError turns a failed proposal into a Kafka error. Only REQUEST_TIMED_OUT means that the
// entry may yet commit; the others mean that it was not written.
func (p *Partition) writeError(err error) error {
	switch {
	case errors.Is(err, replication.ErrNotLeader):
		return p.notLeader()
	case errors.Is(err, replication.ErrStorage):
		return kafkaerr.New(kerr.KafkaStorageError, "the write to %s failed: %v", p.name, err)
	}
	return p.outcomeUnknown(err)
}

func (p *Partition) outcomeUnknown(err error) error {
	return kafkaerr.New(kerr.RequestTimedOut, "the write to %s was not confirmed, and may yet commit: %v", p.name, err)
}

// readError turns a failure of the log into one that a client retries. It also reports damage, so
// that the replica is re-replicated.
func (p *Partition) readError(err error) error {
	if errors.Is(err, log.ErrClosed) {
		return p.notLeader()
	}
	if errors.Is(err, log.ErrDamaged) {
		p.group.ReportDamage(err)
	}
	p.noteMissing(err)
	return kafkaerr.New(kerr.KafkaStorageError, "reading %s failed: %v", p.name, err)
}

// cleaningError returns nil for the transient failures of retention and compaction, which the next
// round retries.
func (p *Partition) cleaningError(err error) error {
	for _, passing := range []error{
		log.ErrClosed, replication.ErrBusy, replication.ErrNotLeader, replication.ErrUnknown, errBacklogFull,
	} {
		if errors.Is(err, passing) {
			return nil
		}
	}
	if errors.Is(err, log.ErrDamaged) {
		p.group.ReportDamage(err)
	}
	return err
}
