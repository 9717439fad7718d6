package partition

import (
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// The most that a partition may have proposed but not committed. An empty
// backlog admits one entry of any size.
const (
	maxBacklogBytes   = 32 << 20
	maxBacklogEntries = 4096
)

// backlog counts a leader's uncommitted entries. Only the holder of leader.proposeLock adds to it
// or waits on it.
type backlog struct {
	bytes, entries atomic.Int64
	shrunk         chan struct{} // holds one signal
}

func (b *backlog) admits(bytes int) bool {
	entries := b.entries.Load()
	return entries == 0 || entries < maxBacklogEntries && b.bytes.Load()+int64(bytes) <= maxBacklogBytes
}

func (b *backlog) add(bytes int) {
	b.bytes.Add(int64(bytes))
	b.entries.Add(1)
}

func (b *backlog) remove(bytes int) {
	b.bytes.Add(-int64(bytes))
	b.entries.Add(-1)
	notify.Poke(b.shrunk)
}
