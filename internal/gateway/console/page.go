package console

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

const (
	pageRecords = 50
	readers     = 4 // partitions that one request reads at once
)

// A stretch is the offsets of a partition that are yet to be shown: from one, and
// below another. Pages take from its low end, or newest first from its high end.
type stretch struct {
	partition   int32
	from, below int64
}

func offsetsIn(stretches []stretch) (sum int64) {
	for _, t := range stretches {
		sum += t.below - t.from
	}
	return sum
}

// page returns the first records of the stretches, merged by time but in order
// within each partition, and what is left of the stretches.
func (s *source) page(ctx context.Context, stretches []stretch, newestFirst bool) (records []record, left []stretch, err error) {
	read, sign := s.oldest, 1
	if newestFirst {
		read, sign = s.newest, -1
	}
	var mu sync.Mutex
	records = []record{}
	unread, found := slices.Clone(stretches), make([]int, len(stretches))
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(readers)
	for i := range stretches {
		all.Go(func() error {
			more, err := read(ctx, &unread[i])
			for j, r := range more {
				if more[j].rank = r.Time; j > 0 && sign*cmp.Compare(r.Time, more[j-1].rank) < 0 {
					more[j].rank = more[j-1].rank
				}
			}
			mu.Lock()
			defer mu.Unlock()
			found[i], records = len(more), append(records, more...)
			slices.SortFunc(records, func(a, b record) int {
				return sign * cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
			})
			records = records[:min(len(records), pageRecords)]
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return nil, nil, err
	}
	for i, rest := range stretches {
		if rest.drop(records, newestFirst) == found[i] {
			rest = unread[i] // which is also past the offsets without a record
		}
		if rest.from < rest.below {
			left = append(left, rest)
		}
	}
	return records, left, nil
}

// drop takes from t those of the records that are its own, and counts them.
func (t *stretch) drop(records []record, newestFirst bool) (count int) {
	for _, r := range records {
		if r.Partition != t.partition {
			continue
		}
		if count++; newestFirst {
			t.below = r.Offset
		} else {
			t.from = r.Offset + 1
		}
	}
	return count
}

// oldest takes a page of records from t's low end.
func (s *source) oldest(ctx context.Context, t *stretch) (records []record, err error) {
	for t.from < t.below && len(records) < pageRecords && !s.spent() && err == nil {
		t.from, err = s.fetch(ctx, t.partition, t.from, t.below, func(r batch.Record) bool {
			records = append(records, inList.of(t.partition, r))
			return len(records) < pageRecords
		})
	}
	return records, err
}

// newest takes a page of records from t's high end. A log reads only forward, so
// it goes by windows. They start small, as records may be large, and they grow,
// as compaction may have left few.
func (s *source) newest(ctx context.Context, t *stretch) (records []record, err error) {
	const firstWidth, growth = 2, 8
	for width := int64(firstWidth); t.from < t.below && len(records) < pageRecords && !s.spent(); width = min(width, 1<<50) * growth {
		wanted, start := pageRecords-len(records), max(t.from, t.below-width)
		var window []record
		for at := start; at < t.below; {
			if s.spent() && width > firstWidth {
				return records, nil // half a window would leave a gap
			}
			at, err = s.fetch(ctx, t.partition, at, t.below, func(r batch.Record) bool {
				window = append(window[max(0, len(window)+1-wanted):], inList.of(t.partition, r))
				return true
			})
			if err != nil {
				return nil, err
			}
		}
		if t.below = start; len(window) == wanted {
			t.below = window[0].Offset
		}
		slices.Reverse(window)
		records = append(records, window...)
	}
	return records, nil
}
