package consumer

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
)

// A cursor is the progress through one assigned partition. Each position has the
// leader epoch of the record before it, by which a truncation is found.
// Consumer.mu guards cursors, and the callers of this file's methods hold it.
type cursor struct {
	next      kgo.EpochOffset // the next offset to deliver
	handled   kgo.EpochOffset // what to commit, or nowhere
	committed kgo.EpochOffset // what the group has stored; nowhere for nothing or not known
	inHand    bool            // listed in Consumer.inHand
	moved     bool            // kgo must be set to next, and what it fetches until then is stale
	stranded  bool            // kgo has found that the log may not have next
	gone      bool            // its topic has been replaced, so it neither delivers nor commits

	beyondSince time.Time // see client.Logs.Relocate
}

const noOffset = -1

var nowhere = withoutEpoch(noOffset)

func withoutEpoch(offset int64) kgo.EpochOffset {
	return kgo.EpochOffset{Epoch: client.NoEpoch, Offset: offset}
}

func (cur *cursor) fetchOffset() kgo.Offset {
	return kgo.NewOffset().At(cur.next.Offset).WithEpoch(cur.next.Epoch)
}

// current is a record that a loop was given and has not finished with. Its cursor
// has passed it, but stays in hand. The zero value is no record.
type current struct {
	record *kgo.Record
	cursor *cursor
}

// position is where a reader gets the record again.
func (c current) position() kgo.EpochOffset {
	return kgo.EpochOffset{Epoch: c.record.LeaderEpoch, Offset: c.record.Offset}
}

// newCursor starts reading tp at the committed offset, or with none at start.
func (c *Consumer) newCursor(tp TopicPartition, start int64, committed kgo.EpochOffset) {
	cur := &cursor{next: committed, handled: committed, committed: committed}
	c.cursors[tp] = cur
	if committed != nowhere {
		return
	}
	cur.next = withoutEpoch(start)
	c.markHandled(cur)
	// The end moves on, so the partition's next owner would skip to a later one.
	if c.cfg.Start != Oldest() {
		cur.handled = cur.next
		c.hastenCommit()
	}
}

// markHandled counts everything before cur.next as handled, unless that is left to
// Commit.
func (c *Consumer) markHandled(cur *cursor) {
	if !c.cfg.ManualCommit {
		cur.handled = cur.next
	}
}

// markDeliveredHandled calls markHandled for all that was delivered, except the current record.
func (c *Consumer) markDeliveredHandled() {
	for _, cur := range c.inHand {
		if cur != c.current.cursor {
			cur.inHand = false
			c.markHandled(cur)
		}
	}
	if c.inHand = c.inHand[:0]; c.current.cursor != nil {
		c.inHand = append(c.inHand, c.current.cursor)
	}
}

// move sets where cur goes on. The caller then calls dropStale.
func (c *Consumer) move(cur *cursor, to kgo.EpochOffset) {
	c.dropCurrent(cur)
	cur.next, cur.moved, cur.stranded, cur.beyondSince = to, true, false, time.Time{}
	c.markHandled(cur)
}

// dropCurrent keeps the current record from coming again, if it is cur's.
func (c *Consumer) dropCurrent(cur *cursor) {
	if c.current.cursor == cur {
		c.current = current{}
	}
}

// rewindIfPaused has the record that a loop was left on fetched again, if it
// cannot be delivered now.
func (c *Consumer) rewindIfPaused() {
	if r := c.current.record; r != nil && c.paused.has(TopicPartition{r.Topic, r.Partition}) {
		c.move(c.current.cursor, c.current.position())
		c.dropStale()
	}
}

// dropStale forgets the fetched records of partitions that have moved or left.
func (c *Consumer) dropStale() {
	c.fetched = slices.DeleteFunc(c.fetched, func(r *kgo.Record) bool {
		cur := c.cursors[TopicPartition{r.Topic, r.Partition}]
		return cur == nil || cur.moved || cur.gone
	})
}
