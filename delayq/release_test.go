package delayq

import (
	"slices"
	"testing"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

func TestReleasesShareABatchOnlyWhenCrowded(t *testing.T) {
	for name, test := range map[string]struct {
		due      []int64
		maxBytes int
		want     []int64 // when each batch is built
	}{
		"sparse":       {[]int64{100, 107, 200}, releaseBatchBytes, []int64{100, 107, 200}},
		"crowded":      {[]int64{100, 101, 102, 105, 106}, releaseBatchBytes, []int64{100, 105, 110}},
		"over a batch": {[]int64{100, 100, 100, 101}, 1, []int64{100, 100, 100, 105}},
	} {
		var s state
		var tickets []ticket
		for offset, due := range test.due {
			tickets = append(tickets, ticket{due, int64(offset)})
		}
		s.addRun(tickets)
		var m merger
		m.adopt(s.sealedRuns())
		var got []int64
		for at := m.releaseAt(); at != never; at = m.releaseAt() {
			if _, err := m.build(at, test.maxBytes, func(int64) (batch.Record, error) { return batch.Record{}, nil }); err != nil {
				t.Fatal(err)
			}
			got = append(got, at)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: batches at %v, want %v", name, got, test.want)
		}
	}
}
