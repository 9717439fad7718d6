package queue

import (
	"time"

	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
)

// Every queue may have window.BaseOpen records open. It gets more, up to window.MaxOpen, while both
// its broker and its shard have room, so that many failing queues together stay within their memory.

const (
	// maxExtraOpen is how many records a broker's queues may have open above their base, in all.
	maxExtraOpen = 4_000_000
	// crowdedPause is how often an idle queue asks whether its shard has room again.
	crowdedPause = 10 * time.Second
)

// room is a queue's part in those limits. The queue's mu guards it.
type room struct {
	extra     int   // as counted in Manager.extraOpen
	crowded   bool  // as the shard said at the last write
	writtenAt int64 // Unix milliseconds
}

// maxOpen returns the present limit for the window. The caller holds mu, as for all that follows.
func (q *queue) maxOpen() int {
	// What earlier leaders stored is in the shard already.
	if !q.window.Rules.Level2 || q.room.crowded && !q.window.Resuming() {
		return window.BaseOpen
	}
	free := max(0, maxExtraOpen-int(q.m.extraOpen.Load()))
	return min(window.MaxOpen, window.BaseOpen+q.room.extra+free)
}

// countOpen tells the broker how many records the queue has open.
func (q *queue) countOpen(open int) {
	if extra := max(0, open-window.BaseOpen); extra != q.room.extra {
		q.m.extraOpen.Add(int64(extra - q.room.extra))
		q.room.extra = extra
	}
}

// shouldAskForRoom reports whether the queue needs a write only for the shard's answer.
func (q *queue) shouldAskForRoom() bool {
	return q.room.crowded && !q.window.HasRoom() && q.window.Now()-q.room.writtenAt >= crowdedPause.Milliseconds()
}

// warnIfFull follows a fetch that got nothing.
func (q *queue) warnIfFull() {
	if !q.window.HasRoom() {
		q.m.warn("fresh records wait, since a queue has as many unfinished ones as it may", "group", q.group, "partition", q.at,
			"open", q.window.Open(), "shard_full", q.room.crowded, "broker_full", q.m.extraOpen.Load() >= maxExtraOpen)
	}
}
