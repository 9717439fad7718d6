package partition

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func (s *replicaSet) openFeed() (f *Feed, cursor string) {
	wait.For(s.t, "a feed", func() bool {
		opened, saved, err := s.leader().OpenFeed(s.t.Context(), 9)
		f, cursor = opened, string(saved)
		return err == nil
	})
	return f, cursor
}

func TestAFeedsCursorCommitsWithItsBatch(t *testing.T) {
	s := start(t, 3, keepAll())
	fenced, _ := s.openFeed()
	_, err := fenced.Append(t.Context(), plain("a=1"), []byte("one"))
	must(t, err)
	f, cursor := s.openFeed()
	equal(t, "the cursor of a write that was under way", cursor, "one")
	_, err = fenced.Append(t.Context(), plain("b=2"), []byte("fenced"))
	refused(t, err, kerr.ProducerFenced)

	old := s.leaderID()
	s.hosts.Isolate(old)
	if w, err := f.Append(t.Context(), plain("c=3"), []byte("lost")); err == nil {
		if _, err := w.Wait(briefly(t)); err == nil {
			t.Fatal("a write committed without a majority")
		}
	}
	s.leaderID(old)
	s.hosts.Heal()
	s.produce(sequenced(1, 0, 0, "d=4"))
	s.converge("0:a=1 1:d=4")
	for _, p := range s.open {
		equal(t, "the cursor", string(p.Cursor(9)), "one")
	}
}

func TestOnlyTheLatestFeedForgetsItsCursor(t *testing.T) {
	s := start(t, 3, keepAll())
	fenced, _ := s.openFeed()
	_, err := fenced.Append(t.Context(), plain("a=1"), []byte("one"))
	must(t, err)
	f, _ := s.openFeed()
	refused(t, fenced.Forget(t.Context()), kerr.ProducerFenced)
	equal(t, "sources", len(s.leader().Sources()), 1)

	must(t, f.Forget(t.Context()))
	equal(t, "feeds in memory", len(f.leader.feeds), 0)
	_, err = f.Append(t.Context(), plain("b=2"), []byte("late"))
	refused(t, err, kerr.ProducerFenced)
	s.produce(plain("c=3"))
	s.converge("0:a=1 1:c=3")
	for _, p := range s.open {
		equal(t, "sources", len(p.Sources()), 0)
	}
}

func TestAnAnnouncementCountsOnlyForItsOwnBatch(t *testing.T) {
	fed, other := plain("a=1"), plain("b=2")
	announce := command{kind: announceFeed, payload: announcement{9, log.Checksum(fed), []byte("c")}.encode()}.entry()
	entry := func(b []byte) log.Entry { return log.Entry{Count: 1, Data: b, Sum: log.Checksum(b)} }
	for name, c := range map[string]struct {
		after []log.Entry
		want  string
	}{
		"its batch":       {[]log.Entry{entry(fed), entry(other)}, "c"},
		"another batch":   {[]log.Entry{entry(other), entry(fed)}, ""},
		"another command": {[]log.Entry{command{kind: barrier}.entry(), entry(fed)}, ""},
	} {
		var s state
		for _, e := range append([]log.Entry{announce}, c.after...) {
			must(t, applyWhole(&s, e))
			var err error
			s, err = decodeState(s.frozen().encode()) // a checkpoint may fall anywhere
			must(t, err)
		}
		equal(t, name, string(s.feeds.cursors[9]), c.want)
	}
}

// fullDisk reports no room, and still takes what the reserve is for.
type fullDisk struct {
	vfs.FS
	full *atomic.Bool
}

func (d fullDisk) Free(path string) (int64, error) {
	if d.full.Load() {
		return 0, nil
	}
	return d.FS.Free(path)
}

func TestAFeedThatAFullDiskRefusesWritesNothing(t *testing.T) {
	disk := fullDisk{vfs.OS, new(atomic.Bool)}
	s := openOn(t, hosttest.Start(t, 1, func(c *replication.Config) { c.FS = disk }), 1, keepAll())
	try := func() bool {
		f, _ := s.openFeed()
		_, err := f.Append(t.Context(), plain("a=1"), []byte("cursor"))
		return errors.Is(err, kerr.KafkaStorageError)
	}
	disk.full.Store(true)
	wait.For(t, "a refusal", try)
	p := s.leader()
	must(t, p.leader.Load().commit(t.Context(), command{kind: barrier}))
	before := p.group.Log().Bounds().NextIndex
	for range 10 {
		equal(t, "refused", try(), true)
	}
	equal(t, "entries written", p.group.Log().Bounds().NextIndex-before, 0)
}

func TestAFeedWaitsForMinInSync(t *testing.T) {
	settings := keepAll()
	settings.MinInSync = 3
	s := start(t, 3, settings)
	s.awaitInSync(3)
	f, _ := s.openFeed()
	away := s.followerID()
	must(t, s.open[away].Close()) // its host still answers, so it stays in sync for a while
	w, err := f.Append(t.Context(), plain("a=1"), []byte("one"))
	must(t, err)
	wait.For(t, "a majority to commit", func() bool { return f.leader.p.Cursor(9) != nil })
	if _, err := w.Wait(briefly(t)); err == nil {
		t.Fatal("two replicas of three acknowledged the write")
	}
	f, cursor := s.openFeed()
	equal(t, "the cursor", cursor, "one")
	if f.Confirm(briefly(t)) == nil {
		t.Fatal("two replicas of three confirmed the cursor")
	}

	s.stop(away)
	s.awaitInSync(2)
	f, _ = s.openFeed()
	refused(t, f.Confirm(t.Context()), kerr.NotEnoughReplicas)
	refused(t, s.leader().Confirm(t.Context()), kerr.NotEnoughReplicas)
	refused(t, s.open[6-away-s.leaderID()].Confirm(t.Context()), kerr.NotLeaderForPartition)
	_, err = f.Append(t.Context(), plain("b=refused"), []byte("two"))
	refused(t, err, kerr.NotEnoughReplicas)
	_, err = f.Append(t.Context(), plain("c=overtaking"), []byte("three"))
	refused(t, err, kerr.ProducerFenced)

	s.restart(away)
	wait.For(t, "a confirmation", func() bool {
		f, cursor = s.openFeed()
		return f.Confirm(t.Context()) == nil
	})
	equal(t, "the cursor", cursor, "one")
	s.converge("0:a=1")
}

func TestAFeedOutlastsAPowerCutInSpiteOfWriteCaching(t *testing.T) {
	t.Parallel()
	settings := keepAll()
	settings.WriteCaching = true
	disk := faultfs.New(t.TempDir(), 1)
	s := openOn(t, hosttest.Start(t, 1, func(c *replication.Config) { c.FS = disk }), 1, settings)
	s.produce(plain("a=1"))
	f, _ := s.openFeed()
	w, err := f.Append(t.Context(), plain("b=2"), []byte("fed"))
	must(t, err)
	_, err = w.Wait(t.Context())
	must(t, err)
	bounds := s.leader().group.Log().Bounds()
	equal(t, "the first entry that is not synced", bounds.SyncedIndex, bounds.NextIndex)

	disk.Cut()
	s.stop(1)
	must(t, disk.Reboot())
	s.restart(1)
	_, cursor := s.openFeed()
	equal(t, "the cursor", cursor, "fed")
	if got := consume(t, s.leader()); !strings.HasPrefix(got, "0:a=1 1:b=2") { // a gap follows
		t.Fatalf("the partition holds %q", got)
	}
}
