package partition

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
)

// TestMain sets defaults for the property test, which flags can override.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "15"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// model is a partition's records as "offset:k=v", or "offset:k" for a tombstone.
type model struct {
	records []string
	next    int
}

func keyOf(record string) string {
	_, rest, _ := strings.Cut(record, ":")
	key, _, _ := strings.Cut(rest, "=")
	return key
}

func (m *model) add(texts []string) {
	for _, text := range texts {
		m.records = append(m.records, fmt.Sprint(m.next, ":", text))
		m.next++
	}
}

func compactModel(records []string, dropTombstones bool) (kept []string) {
	last := map[string]int{}
	for i, r := range records {
		last[keyOf(r)] = i
	}
	for i, r := range records {
		if last[keyOf(r)] == i && (!dropTombstones || strings.Contains(r, "=") || i == len(records)-1) {
			kept = append(kept, r)
		}
	}
	return kept
}

// fuse is a context that ends once it has been asked so many times.
type fuse struct {
	context.Context
	left atomic.Int32
}

func (f *fuse) Err() error {
	if f.left.Add(-1) < 0 {
		return context.Canceled
	}
	return nil
}

// TestCompactionAgainstAModel uses key maps so small that most compactions take
// several passes, and breaks them off between passes.
func TestCompactionAgainstAModel(t *testing.T) {
	t.Parallel()
	hosts := hosttest.Start(t, 1)
	var group replication.GroupID
	text := rapid.Custom(func(rt *rapid.T) string {
		return rapid.StringMatching("[a-h]").Draw(rt, "key") + rapid.SampledFrom([]string{"=v", "=", "", "=" + strings.Repeat("w", 90)}).Draw(rt, "value")
	})
	rapid.Check(t, func(rt *rapid.T) {
		group++
		settings := eager()
		settings.WriteCaching, settings.SegmentBytes = true, rapid.SampledFrom([]int64{400, 4000}).Draw(rt, "segment bytes")
		s := openOn(t, hosts, group, settings)
		defer func() { must(t, s.open[1].Delete()) }()
		maxKeys := rapid.IntRange(2, 9).Draw(rt, "keys per pass")
		maxSpilled := rapid.SampledFrom([]int{0, 12, maxSpilledRecords}).Draw(rt, "records per spill")

		var m model
		for range rapid.IntRange(1, 4).Draw(rt, "rounds") {
			for range rapid.IntRange(0, 6).Draw(rt, "batches") {
				texts := rapid.SliceOfN(text, 1, 6).Draw(rt, "records")
				s.produce(build(batch.Codec(rapid.IntRange(0, 4).Draw(rt, "codec")), anonymous, records(texts...)))
				m.add(texts)
			}
			dropTombstones := rapid.Bool().Draw(rt, "tombstones expire")
			s.configure(func(s *topic.Settings) { s.DeleteRetention = map[bool]time.Duration{false: time.Hour}[dropTombstones] })
			s.leader().cleaner.maxKeys, s.leader().cleaner.maxSpilled = maxKeys, maxSpilled

			for range 2 {
				ctx := &fuse{Context: t.Context()}
				ctx.left.Store(rapid.Int32Range(0, 8).Draw(rt, "steps before the break"))
				if err := s.leader().Compact(ctx); !errors.Is(err, context.Canceled) {
					must(t, err)
				}
				got, want := compactModel(strings.Fields(consume(t, s.leader())), true), compactModel(m.records, true)
				if !slices.Equal(got, want) {
					rt.Fatalf("after a broken-off compaction, a consumer ends with %v, want %v", got, want)
				}
				if rapid.Bool().Draw(rt, "reopen") {
					must(t, s.open[1].Close())
					s.join(1, true)
					s.leader().cleaner.maxKeys, s.leader().cleaner.maxSpilled = maxKeys, maxSpilled
				}
			}
			m.records = compactModel(m.records, dropTombstones)
			s.converge(strings.Join(m.records, " "))
		}
	})
}
