// Package records copies the records of partitions into a backup's chunks, and loads them into the
// topics of a restore. It is a client of the cluster.
//
// A backup calls Session.Copy for the bulk of each partition, then Pin and Cut for all of them, and
// then Copy again for what remains up to the cut. A restore calls Session.Load.
package records

import (
	"errors"
	"fmt"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/batch"
)

var (
	// ErrCutLost means that a partition can no longer be read as it was at the cut. The backup must
	// take another cut of all partitions.
	ErrCutLost = errors.New("the partition has changed since the cut")
	// ErrTopicDeleted means that the cluster has no topic with the id.
	ErrTopicDeleted = errors.New("the topic has been deleted")
)

// ID names a partition.
type ID struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
}

func (id ID) String() string { return fmt.Sprintf("%s-%d", id.Topic, id.Partition) }

func (id ID) onWire() backupmsg.PartitionID {
	return backupmsg.PartitionID{TopicID: id.TopicID, Partition: id.Partition}
}

// Partition is what a backup holds of a partition: its batches in [Start, End).
type Partition struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// Compaction is the backupmsg.View.Compaction under which the chunks were read.
	Compaction string `json:"compaction,omitempty"`
	// Delays is set for a staging partition, whose chunks hold only the pending records.
	Delays *backupmsg.Delays `json:"delays,omitempty"`
	// Chunks ascend. The first may begin before Start.
	Chunks []Chunk `json:"-"`
}

// Chunk describes stored backupmsg.Entries, which are all those in the offsets [First, End).
type Chunk struct {
	Ref   chunks.Ref `json:"ref"`
	Bytes int64      `json:"bytes"`
	First int64      `json:"first"` // the End of the chunk before, if there was one
	End   int64      `json:"end"`   // after its last batch
	// Last identifies its last batch, by which a later backup checks that the log is still the same.
	Last backupmsg.Anchor `json:"last"`
}

// Bytes returns the size of the chunks before compression.
func (p Partition) Bytes() (total int64) {
	for _, c := range p.Chunks {
		total += c.Bytes
	}
	return total
}

// Check returns an error if the chunks leave a hole between them, or reach past the end.
func (p Partition) Check() error {
	if p.Start < 0 || p.End < p.Start {
		return fmt.Errorf("%w: a partition spans offsets %d to %d", chunks.ErrDamaged, p.Start, p.End)
	}
	next := p.Start
	for i, c := range p.Chunks {
		if c.First > next || i > 0 && c.First != next || c.End <= c.First || c.End > p.End {
			return fmt.Errorf("%w: chunk %s spans offsets %d to %d, where %d comes next and %d is the end", chunks.ErrDamaged, c.Ref, c.First, c.End, next, p.End)
		}
		next = c.End
	}
	return nil
}

// Check returns an error unless data is whole batches with correct checksums, at the chunk's offsets.
func (c Chunk) Check(data []byte) error {
	next := int64(0)
	for rest := backupmsg.Entries(data); len(rest) > 0; {
		e, after, err := rest.Cut()
		if err == nil {
			_, err = batch.Parse(e.Batch)
		}
		if err == nil && (e.Batch.BaseOffset() < next || e.End() <= max(c.First, e.Batch.BaseOffset())) {
			err = fmt.Errorf("the batch at offset %d is out of order", e.Batch.BaseOffset())
		}
		if err != nil {
			return fmt.Errorf("%w: chunk %s: %v", chunks.ErrDamaged, c.Ref, err)
		}
		next, rest = e.End(), after
	}
	if next != c.End {
		return fmt.Errorf("%w: chunk %s ends at offset %d, not %d", chunks.ErrDamaged, c.Ref, next, c.End)
	}
	return nil
}
