package partition

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// onVirtual runs a test with a partition on virtual time.
func onVirtual(t *testing.T, hosts int, settings topic.Settings, test func(*testing.T, *replicaSet)) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) { test(t, openOn(t, hosttest.Start(t, hosts), 1, settings)) })
}

func (s *replicaSet) cut() backupmsg.View {
	s.t.Helper()
	v, err := s.leader().Cut(s.t.Context())
	must(s.t, err)
	return v
}

// exportAll reads a view in small pieces, each of which checks the one before.
func exportAll(p *Partition, v backupmsg.View) (all []backupmsg.Entry, err error) {
	var after *backupmsg.Anchor
	for from := v.Start; from < v.End && err == nil; {
		from, err = p.Export(v, from, after, 300, func(e backupmsg.Entry) error {
			e.Batch, after = slices.Clone(e.Batch), new(e.Anchor())
			all = append(all, e)
			return nil
		})
	}
	return all, err
}

func (s *replicaSet) export(v backupmsg.View) []backupmsg.Entry {
	s.t.Helper()
	all, err := exportAll(s.leader(), v)
	must(s.t, err)
	return all
}

func joined(entries ...backupmsg.Entry) (all backupmsg.Entries) {
	for _, e := range entries {
		all = all.Append(e)
	}
	return all
}

func (s *replicaSet) loader() Loader {
	s.t.Helper()
	ld, err := s.leader().Loader()
	must(s.t, err)
	return ld
}

// restored loads entries into another group on the same hosts, and opens it to clients.
func (s *replicaSet) restored(v backupmsg.View, entries []backupmsg.Entry) *replicaSet {
	s.t.Helper()
	settings := s.settings
	settings.Restoring = true
	into := openOn(s.t, s.hosts, s.group+1, settings)
	into.load(v, entries)
	return into
}

func (s *replicaSet) load(v backupmsg.View, entries []backupmsg.Entry) {
	s.t.Helper()
	for range 2 {
		must(s.t, s.loader().Append(s.t.Context(), joined(entries...), nil))
		must(s.t, s.loader().Finish(s.t.Context(), v.Start, v.End))
	}
	s.configure(func(settings *topic.Settings) { settings.Restoring = false })
}

func TestARestoredPartitionReadsTheSame(t *testing.T) {
	onVirtual(t, 1, keepAll(), func(t *testing.T, s *replicaSet) {
		committing, aborting, open := s.transactor(1), s.transactor(2), s.transactor(3)
		s.produce(sequenced(4, 0, 0, "a=deleted", "a=1"))
		committing.send("b=1")
		aborting.send("c=1")
		s.producePrivate(plain("p=1"))
		committing.end(true)
		aborting.end(false)
		open.send("d=1")
		s.produce(build(batch.Gzip, anonymous, records("e=1"))) // a pooled zstd decoder would carry its channel out of the bubble
		_, err := s.leader().DeleteRecords(t.Context(), 1)
		must(t, err)
		v := s.cut()
		s.produce(plain("f=too late"))

		into := s.restored(v, s.export(v))
		into.committedIs("restored", "1:a=1 2:b=1 8:e=1")
		equal(t, "the private batches", consumePrivate(t, into.leader()), "4:p=1")
		equal(t, "the batches", layout(into.leader()), "0:2 2:1 3:1 4:1 5:commit 6:abort 7:1 8:1 9:abort")
		equal(t, "the producers", len(into.leader().Producers()), 0)
		equal(t, "a producer's first batch", into.produce(sequenced(4, 0, 0, "g=1", "g=2")).Offset, 10)
		found, err := into.leader().FindTime(-1, 0)
		must(t, err)
		_, end, err := into.leader().EpochEnd(-1, found.Epoch)
		must(t, err)
		equal(t, "the end of a restored record's epoch", end, 12)
		refused(t, into.loader().Finish(t.Context(), 0, 20), kerr.PolicyViolation)

		into.stop(1)
		into.restart(1)
		into.committedIs("after a restart", "1:a=1 2:b=1 8:e=1 10:g=1 11:g=2")
	})
}

func TestACutCoversWhatWasAcknowledgedAtAcksOne(t *testing.T) {
	onVirtual(t, 3, keepAll(), func(t *testing.T, s *replicaSet) {
		s.hosts.Lag(50 * time.Millisecond)
		time.Sleep(10 * time.Second)
		s.awaitInSync(3)
		_, err := write(t.Context(), s.leader(), plain("a=1"), AckLeader)
		must(t, err)
		equal(t, "the end", s.cut().End, 1)

		old := s.leaderID()
		s.hosts.Isolate(old)
		_, err = s.open[old].Cut(t.Context())
		refused(t, err, kerr.NotLeaderForPartition)
	})
}

func TestAPinHoldsCompactionAndItsLossIsDetected(t *testing.T) {
	onVirtual(t, 3, eager(), func(t *testing.T, s *replicaSet) {
		for _, text := range []string{"a=1", "b=1", "a=2", "c=1"} {
			s.produce(plain(text))
		}
		time.Sleep(time.Second)
		s.converge("1:b=1 2:a=2 3:c=1")
		old := s.leaderID()
		must(t, s.leader().Pin(7, 0, time.Hour))
		v := s.cut()
		s.produce(plain("b=past the cut"))
		time.Sleep(time.Second)
		s.clean()
		entries := s.export(v)

		// Another leader serves the view until it compacts.
		s.hosts.Isolate(old)
		leader := s.open[s.leaderID(old)]
		again, err := exportAll(leader, v)
		must(t, err)
		equal(t, "the next leader's export", string(joined(again...)), string(joined(entries...)))
		s.hosts.Heal()
		s.converge("2:a=2 3:c=1 4:b=past the cut")
		if _, err := exportAll(s.leader(), v); !errors.Is(err, backupmsg.Compacted) {
			t.Fatalf("after a compaction: %v", err)
		}

		into := s.restored(v, entries)
		equal(t, "the restored records", consume(t, into.leader()), "1:b=1 2:a=2 3:c=1")
		into.produce(plain("c=2"))
		time.Sleep(time.Second)
		into.converge("1:b=1 2:a=2 4:c=2")
	})
}

func TestExportWaitsForACompactionUnderWay(t *testing.T) {
	onVirtual(t, 1, eager(), func(t *testing.T, s *replicaSet) {
		s.produce(plain("a=1"))
		s.produce(plain("a=2"))
		must(t, s.leader().leader.Load().commit(t.Context(), command{kind: planCompaction, offset: 2}))
		_, err := exportAll(s.leader(), s.cut())
		refused(t, err, kerr.OffsetNotAvailable)
		s.converge("1:a=2")
		equal(t, "the batches", len(s.export(s.cut())), 1)
	})
}

func TestAPinHoldsRetentionUntilItLapses(t *testing.T) {
	onVirtual(t, 1, topic.Settings{Delete: true, Retention: time.Second, RetentionBytes: -1, SegmentBytes: 200}, func(t *testing.T, s *replicaSet) {
		for i := range 6 {
			s.produce(plain(fmt.Sprintf("k=%0100d", i)))
		}
		must(t, s.leader().Pin(7, 2, time.Minute))
		v := s.cut()
		time.Sleep(10 * time.Second)
		s.clean()
		equal(t, "the pinned start", s.cut().Start, 2)
		_, err := s.leader().DeleteRecords(t.Context(), 4)
		must(t, err)
		s.clean()
		v.Start = 2
		equal(t, "the batches after a deletion", len(s.export(v)), 4)

		time.Sleep(time.Minute)
		s.clean()
		if _, err := exportAll(s.leader(), v); !errors.Is(err, backupmsg.Deleted) {
			t.Fatalf("after the pin has lapsed: %v", err)
		}
		for owner := range uint64(maxPins) {
			must(t, s.leader().Pin(owner, 0, time.Minute))
		}
		refused(t, s.leader().Pin(maxPins, 0, time.Minute), kerr.PolicyViolation)
	})
}

func TestAnotherHistoryIsNotContinued(t *testing.T) {
	onVirtual(t, 1, keepAll(), func(t *testing.T, s *replicaSet) {
		same := plain("a=same")
		s.produce(plain("a=1"))
		s.produce(same)
		v := s.cut()
		anchor := s.export(v)[1].Anchor()

		time.Sleep(time.Second)
		other := openOn(t, s.hosts, 2, keepAll())
		other.produce(plain("a=2"))
		if _, err := exportAll(other.leader(), v); !errors.Is(err, backupmsg.Rewritten) {
			t.Errorf("a shorter log: %v", err)
		}
		other.produce(same)
		if _, err := other.leader().Export(other.cut(), 2, &anchor, 1, nil); !errors.Is(err, backupmsg.Rewritten) {
			t.Errorf("the same batch after another: %v", err)
		}
	})
}

func TestARestoreKeepsDelaysAndRestartsRetention(t *testing.T) {
	settings := topic.Settings{Delete: true, Retention: time.Minute, RetentionBytes: -1, Delay: 20 * time.Second}
	onVirtual(t, 1, settings, func(t *testing.T, s *replicaSet) {
		s.produce(plain("a=old"))
		time.Sleep(5 * time.Minute)
		s.produce(plain("b=young"))
		time.Sleep(10 * time.Second)
		v := s.cut()
		into := s.restored(v, s.export(v))
		time.Sleep(9 * time.Second)
		into.clean()
		equal(t, "before the delay has passed", consume(t, into.leader()), "0:a=old")
		time.Sleep(2 * time.Second)
		into.clean()
		equal(t, "after it", consume(t, into.leader()), "0:a=old 1:b=young")
		time.Sleep(2 * time.Minute)
		into.clean()
		equal(t, "after the retention", consume(t, into.leader()), "")
	})
}

func TestALoadSurvivesFailoverAndSnapshots(t *testing.T) {
	settings := keepAll()
	settings.Restoring, settings.Delay = true, time.Minute
	onVirtual(t, 3, settings, func(t *testing.T, s *replicaSet) {
		const far = 3 * math.MaxInt32
		longAgo, want := time.Now().Add(-time.Hour).UnixNano(), ""
		var entries []backupmsg.Entry
		for i := range int64(9) {
			b := plain(fmt.Sprint("k=", i))
			b.Stamp(far+2*i, 99)
			entries, want = append(entries, backupmsg.Entry{AppendedAt: longAgo, Batch: b}), fmt.Sprintf("%s %d:k=%d", want, far+2*i, i)
		}
		s.awaitInSync(3)
		must(t, s.loader().Append(t.Context(), joined(entries[:3]...), nil))
		wiped := s.followerID()
		s.hosts.Wipe(wiped)
		s.hosts.Restart(wiped)
		s.join(wiped, false)
		time.Sleep(5 * time.Second)
		s.awaitInSync(3)

		old, stale := s.leaderID(), s.loader()
		s.hosts.Isolate(old)
		_ = stale.Append(t.Context(), joined(entries[3:6]...), nil) // it may notice that it is cut off, or not yet
		s.leaderID(old)
		s.stop(old)
		equal(t, "the new leader's end", s.loader().Next(), entries[2].End())
		s.hosts.Heal()
		s.restart(old)
		time.Sleep(time.Minute) // in which the preferred leader takes over again
		s.load(backupmsg.View{Start: far, End: far + 17}, entries)
		s.converge(want[1:])
		equal(t, "what the delay lets through", consume(t, s.leader()), want[1:])
	})
}

func TestTieredRecordsAreExportedAndLoaded(t *testing.T) {
	var v backupmsg.View
	var entries []backupmsg.Entry
	var want []string
	t.Run("export", func(t *testing.T) {
		t.Run("", func(t *testing.T) {
			onTiered(t, 1, evictAll(), func(t *testing.T, s *tieredSet) {
				aborting := s.transactor(1)
				aborting.send("a=1")
				want = s.fill(12)
				aborting.end(false)
				local := s.export(s.cut())
				s.drain()
				want = append(want, s.fill(2)...)
				v = s.cut()
				entries = s.export(v)
				_, err := s.leader().Export(v, local[3].End(), new(local[3].Anchor()), 1, func(backupmsg.Entry) error { return nil })
				must(t, err)
			})
		})
	})
	settings := evictAll()
	settings.Restoring, settings.Tiering.LocalRetention, settings.Tiering.LocalRetentionBytes = true, time.Hour, -1
	t.Run("load", func(t *testing.T) {
		onTiered(t, 1, settings, func(t *testing.T, s *tieredSet) {
			must(t, s.loader().Append(t.Context(), joined(entries...), nil))
			s.roundsUntil("an eviction in mid-load", func() bool { return s.leader().LocalStart() == v.End })
			s.load(v, entries)
			s.committedIs("from the store", spaced(want))
		})
	})
}

// storedSamples has one batch of each kind that a log holds, at ascending offsets.
func storedSamples() (all backupmsg.Entries) {
	private := plain("p=1")
	private.SetPrivate(-7)
	thinned, _ := build(batch.Snappy, anonymous, records("a=1", "b=1", "c=1")).Filter(batch.Compression{}, func(r batch.Record) bool { return r.Offset == 1 })
	for i, b := range []batch.Batch{
		sequenced(1, 0, 0, "t=1").Transactional(), batch.Marker{ProducerID: 1, Decision: 2}.Encode(1), batch.Gap(3, 1), private, thinned, batch.Empty(2),
	} {
		b.Stamp(int64(5*i), 1)
		all = all.Append(backupmsg.Entry{AppendedAt: 1, Batch: b})
	}
	return all
}

// Every byte of every kind of batch is changed in turn, under a checksum that fits.
func TestNoLoadedBytesStopAReplica(t *testing.T) {
	settings := eager()
	settings.Restoring = true
	onVirtual(t, 1, settings, func(t *testing.T, s *replicaSet) {
		ld, accepted, rejected := s.loader(), 0, 0
		for rest := storedSamples(); len(rest) > 0; {
			var sample backupmsg.Entry
			sample, rest, _ = rest.Cut()
			for at := range sample.Batch {
				for _, flip := range []byte{0x01, 0x20, 0x80} {
					b := slices.Clone(sample.Batch)
					b.Stamp(ld.Next(), 1)
					b[at] ^= flip
					if at >= 12 {
						b.SetProducer(b.Producer()) // which sets the checksum
					} else if at > 0 && at < 4 {
						continue // a sound batch, far ahead
					}
					switch err := ld.Append(t.Context(), joined(backupmsg.Entry{AppendedAt: 1, Batch: b}), nil); {
					case err == nil:
						accepted++
					case errors.Is(err, kerr.InvalidRecord), errors.Is(err, kerr.InvalidRequest):
						rejected++
					default:
						t.Fatalf("byte %d of %x: %v", at, b, err)
					}
				}
			}
		}
		if accepted == 0 || rejected == 0 {
			t.Fatalf("%d batches were accepted, and %d rejected", accepted, rejected)
		}
		refused(t, ld.Append(t.Context(), storedSamples()[:70], nil), kerr.InvalidRecord)
		refused(t, ld.Finish(t.Context(), 0, math.MaxInt64), kerr.InvalidRequest)
		refused(t, ld.Finish(t.Context(), 0, 1), kerr.InvalidRequest)
		s.load(backupmsg.View{End: ld.Next()}, nil)
		last := s.produce(plain("z=last")).Offset
		time.Sleep(time.Second)
		s.clean()
		s.stop(1)
		s.restart(1)
		wait.For(t, "the last record", func() bool { v, err := s.leader().View(); return err == nil && v.End == last+1 })
		consume(t, s.leader())
	})
}
