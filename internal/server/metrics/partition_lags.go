package metrics

import (
	"cmp"
	"slices"
)

// maxPartitionLags is how many lags of single partitions a broker reports.
const maxPartitionLags = 5000

type partitionLag struct {
	subscription
	partition int
	records   int64
}

// partitionLags keeps the largest lags that it is given, in bounded memory.
type partitionLags struct {
	kept    []partitionLag
	omitted int
}

func (l *partitionLags) add(lag partitionLag) {
	if l.kept = append(l.kept, lag); len(l.kept) == 2*maxPartitionLags {
		l.trim()
	}
}

// trim breaks ties by name, so that the same series are reported from scrape to scrape.
func (l *partitionLags) trim() {
	if excess := len(l.kept) - maxPartitionLags; excess > 0 {
		slices.SortFunc(l.kept, func(a, b partitionLag) int {
			return cmp.Or(cmp.Compare(b.records, a.records), a.compare(b.subscription), cmp.Compare(a.partition, b.partition))
		})
		l.kept, l.omitted = l.kept[:maxPartitionLags], l.omitted+excess
	}
}
