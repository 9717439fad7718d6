package console

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ReadWithin pages through the partitions up to their ends, fetching only about
// budget bytes for each page. It returns the offsets that it found in each.
func ReadWithin(ctx context.Context, cl *kgo.Client, topic kadm.TopicDetail, ends []int64, budget int64, newestFirst bool) (offsets [][]int64, pages int, err error) {
	var left []stretch
	for p, end := range ends {
		left, offsets = append(left, stretch{int32(p), 0, end}), append(offsets, nil)
	}
	for ; len(left) > 0 && err == nil; pages++ {
		from := New(Config{}).newSource(call{client: cl}, topic)
		from.budget.Store(budget)
		var records []record
		records, left, err = from.page(ctx, left, newestFirst)
		for _, r := range records {
			offsets[r.Partition] = append(offsets[r.Partition], r.Offset)
		}
	}
	return offsets, pages, err
}

// ExpireSessions makes the time of every session run out now.
func (c *Console) ExpireSessions() {
	c.sessions.mu.Lock()
	defer c.sessions.mu.Unlock()
	for _, l := range c.sessions.leases {
		l.ends = time.Now()
		l.expiry.Reset(0)
	}
}
