package partition

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func storing(codec batch.Codec, s topic.Settings) topic.Settings {
	s.Recompress, s.Compression.Codec = true, codec
	return s
}

// codecs lists the codecs of the leader's batches.
func (s *replicaSet) codecs() string {
	s.t.Helper()
	var read Records
	defer read.Release()
	must(s.t, s.leader().Read(ReadRequest{Epoch: -1, MaxBytes: 1 << 20}, &read))
	var names []string
	for _, data := range read.Batches {
		names = append(names, batch.Batch(data).Codec().String())
	}
	return strings.Join(names, " ")
}

func TestRecompressionWaitsForLevel2AndKeepsRetries(t *testing.T) {
	t.Parallel()
	hosts := hosttest.Start(t, 1, func(c *replication.Config) { c.MaxLevel = formats.Level1 })
	s := openOn(t, hosts, 1, storing(batch.Zstd, keepAll()))
	s.produce(sequenced(1, 0, 0, "a=1"))
	must(t, hosts.Host(1).SetFeatureLevel(formats.Level2))
	s.produce(sequenced(1, 0, 1, "b=2"))
	for sequence := range int32(2) {
		equal(t, "a retry's offset", s.produce(sequenced(1, 0, sequence, "again")).Offset, int64(sequence))
	}
	s.converge("0:a=1 1:b=2")
	equal(t, "the codecs", s.codecs(), "none zstd")
}

func TestLimitsOnDecompressedSizesSpareARetry(t *testing.T) {
	large := func(id int64, sequence int32) batch.Batch {
		return build(batch.Gzip, batch.Producer{ID: id, Sequence: sequence}, records("a="+strings.Repeat("x", 2000)))
	}
	for want, change := range map[*kerr.Error]func(*topic.Settings){
		kerr.MessageTooLarge: func(s *topic.Settings) { s.Recompress, s.MaxBatchBytes = true, 1000 },
		kerr.InvalidRecord:   func(s *topic.Settings) { s.MaxDecompressedBytes = 1000 },
	} {
		t.Run(want.Message, func(t *testing.T) {
			s := start(t, 1, keepAll())
			s.produce(large(1, 0))
			s.configure(change)
			equal(t, "the retry's offset", s.produce(large(1, 0)).Offset, 0)
			for _, b := range []batch.Batch{large(1, 1), large(-1, -1)} {
				_, err := write(t.Context(), s.leader(), b, AckAll)
				refused(t, err, want)
			}
			equal(t, "the next offset", s.produce(sequenced(1, 0, 1, "b")).Offset, 1)
		})
	}
}

// Together the batches take more than the budget for recompression, as one request's can.
func TestRecompressedBatchesFreeTheirMemoryBeforeWait(t *testing.T) {
	settings := storing(batch.None, keepAll())
	settings.MaxBatchBytes, settings.WriteCaching = topic.MaxBatchBytes, true
	s := start(t, 1, settings)
	bomb := build(batch.Zstd, anonymous, []batch.Record{{Value: make([]byte, 11<<20)}})
	var writes []*Write
	for range 7 { // each waits for 64 MiB of the 128
		w, err := s.leader().Append(t.Context(), bomb, AckAll)
		must(t, err)
		writes = append(writes, w)
	}
	for i, w := range writes {
		written, err := w.Wait(t.Context())
		must(t, err)
		equal(t, "the offset", written.Offset, int64(i))
	}
}

func TestAStuckPartitionHoldsUpNoOtherRecompression(t *testing.T) {
	settings := storing(batch.None, keepAll())
	settings.MaxBatchBytes, settings.WriteCaching = topic.MaxBatchBytes, true
	stuck := openOn(t, hosttest.Start(t, 1), 1, settings) // not in parallel, since the budget is the process's
	other := openOn(t, stuck.hosts, 2, settings)
	bomb := build(batch.Zstd, anonymous, []batch.Record{{Value: make([]byte, 11<<20)}})

	// There is room for a batch as it is sent, but not as it is stored.
	leader := stuck.leader()
	l := leader.leader.Load()
	l.backlog.add(maxBacklogBytes - 1<<20)
	var writers errgroup.Group
	for range 7 { // the copies of six would leave less than the 64 MiB that a recompression asks for
		writers.Go(func() error {
			_, err := write(t.Context(), leader, bomb, AckAll)
			return err
		})
	}
	wait.For(t, "a writer to wait for room", func() bool { return len(l.proposeLock) > 0 })
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for range 2 { // the second comes after all those writers
		_, err := write(ctx, other.leader(), bomb, AckAll)
		must(t, err)
	}
	l.backlog.remove(maxBacklogBytes - 1<<20)
	must(t, writers.Wait())
	start, end := leader.bounds()
	equal(t, "records", end-start, 7)
	var read Records
	defer read.Release()
	must(t, leader.Read(ReadRequest{Epoch: -1, AtLeastOne: true}, &read))
	equal(t, "the first codec", batch.Batch(read.Batches[0]).Codec(), batch.None)
}

func TestAFeedsBatchIsCompressedIfItThenFits(t *testing.T) {
	noise := make([]byte, 1000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	full := build(batch.None, anonymous, []batch.Record{{Value: noise}})
	settings := storing(batch.Snappy, keepAll())
	settings.MaxBatchBytes, settings.LogAppendTime = len(full), true
	s := start(t, 1, settings)
	f, _ := s.openFeed()
	for i, b := range []batch.Batch{full, plain("a=1")} {
		w, err := f.Append(t.Context(), b, fmt.Append(nil, i))
		must(t, err)
		written, err := w.Wait(t.Context())
		must(t, err)
		equal(t, "the append time", written.AppendTime, b.MaxTime())
		equal(t, "the cursor", string(s.leader().Cursor(9)), fmt.Sprint(i))
	}
	equal(t, "the codecs", s.codecs(), "none snappy")
}

func TestCompactionKeepsEachBatchsCodec(t *testing.T) {
	s := start(t, 3, storing(batch.LZ4, eager()))
	s.produce(plain("a=1", "b=1"))
	s.configure(func(s *topic.Settings) { s.Compression.Codec = batch.Zstd })
	s.produce(plain("a=2", "a=3"))
	s.converge("1:b=1 3:a=3")
	equal(t, "the codecs", s.codecs(), "lz4 zstd")
}
