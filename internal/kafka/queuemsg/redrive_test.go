package queuemsg

import (
	"testing"

	"pgregory.net/rapid"
)

func TestRangesMatchASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var ranges Ranges
		var set [50]bool
		for range rapid.IntRange(1, 20).Draw(t, "ranges") {
			first := rapid.Int64Range(0, 40).Draw(t, "first")
			end := first + rapid.Int64Range(1, 8).Draw(t, "length")
			ranges = ranges.With(Range{first, end})
			runs := 0
			for i := range int64(len(set)) {
				if set[i] = set[i] || first <= i && i < end; ranges.Contains(i) != set[i] {
					t.Fatalf("%v is wrong about %d", ranges, i)
				}
				if set[i] && (i == 0 || !set[i-1]) {
					runs++
				}
			}
			if len(ranges) != runs {
				t.Fatalf("%v should be %d ranges", ranges, runs)
			}
		}
	})
}
