//go:build faults

package faults

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/test/checker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
)

// These tests break the broker on purpose, to show that the checker can fail.

// hastyDisk makes a broker behave as if it never synced the files whose names end in
// skipped. If those are segments, neither the mark nor the index says that they were.
type hastyDisk struct {
	vfs.FS
	on      *atomic.Bool
	skipped string
}

func (d hastyDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := d.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return hastyFile{file, path, d}, nil
}

type hastyFile struct {
	vfs.File
	path string
	disk hastyDisk
}

func (f hastyFile) Sync() error {
	if f.disk.on.Load() && strings.HasSuffix(f.path, f.disk.skipped) {
		return nil
	}
	return f.File.Sync()
}

func (f hastyFile) WriteAt(data []byte, pos int64) (int, error) {
	if f.disk.on.Load() && f.disk.skipped == ".seg" && (filepath.Base(f.path) == "mark" || filepath.Ext(f.path) == ".idx") {
		return len(data), nil
	}
	return f.File.WriteAt(data, pos)
}

// expectCaught gives the cluster little time to recover: a sabotaged one may
// never, and the anomaly does not depend on that.
func expectCaught(t *testing.T, s *scene, kinds ...checker.Kind) {
	t.Helper()
	verdict := s.end(5 * time.Second)
	for _, kind := range kinds {
		if verdict.Count(kind) > 0 {
			t.Logf("caught, as it should be: %v", verdict)
			return
		}
	}
	t.Errorf("want one of %q, got %v", kinds, verdict)
}

// WritevAt leaves the syncs to the segments, if theirs are the ones to be skipped.
func (f hastyFile) WritevAt(bufs [][]byte, pos int64) error {
	if f.disk.skipped == ".seg" && filepath.Base(f.path) == "journal" {
		return syscall.EIO
	}
	return f.File.WritevAt(bufs, pos)
}

func TestCheckerCatchesASkippedSync(t *testing.T)        { skipSyncs(t, ".seg") }
func TestCheckerCatchesASkippedJournalSync(t *testing.T) { skipSyncs(t, "journal") }

func skipSyncs(t *testing.T, skipped string) {
	var skip atomic.Bool
	s := newScene(t, brokers, 1, newTally()).onNodes()
	s.nodes.wrap = func(fs vfs.FS) vfs.FS { return hastyDisk{fs, &skip, skipped} }
	s.begin(&checker.Records{Topic: checker.Topic{Name: "kept", Partitions: 6}})
	for _, d := range s.nodes.disks {
		d.LoseAllUnsynced() // or each record may by chance survive on some replica
	}
	for range 3 {
		skip.Store(true)
		for range 20 {
			s.awaitWrites(s.network.ids...)
		}
		s.blackOut(s.network.ids...)
		skip.Store(false)
		s.restart(s.network.ids...)
		s.awaitHealth()
	}
	// A lost record's offset goes to another, which shows even without a final read.
	expectCaught(t, s, checker.Lost, checker.Diverged)
}

func TestCheckerCatchesASkippedDuplicateCheck(t *testing.T) {
	program, err := proctest.Build(proctest.Edit{Path: "partition/producers.go", Old: "return s, true, nil", New: "return s, false, nil"})
	if err != nil {
		t.Fatal(err)
	}
	s := newScene(t, brokers, 1, newTally()).onProcesses(program)
	s.begin(&checker.Records{Topic: checker.Topic{Name: "kept", Partitions: 6}})
	for range 2 {
		s.suffer(fault{name: "lost replies", inject: loseReplies})
	}
	expectCaught(t, s, checker.Duplicated)
}

// The flawed broker marks letters as sent back, and appends none.
func TestCheckerCatchesALostRedrive(t *testing.T) {
	program, err := proctest.Build(proctest.Edit{Path: "internal/coordinator/queue/redrive.go", Old: "	if added == 0 {", New: "	if added >= 0 {"})
	if err != nil {
		t.Fatal(err)
	}
	s := newScene(t, brokers, 1, newTally()).onProcesses(program)
	s.begin(&checker.Redrives{Topic: checker.Topic{Name: "bills", Partitions: 1}})
	operator := admin.Wrap(brokertest.Client(t, s.network.addrs()))
	s.await("a dead letter", func() error {
		q, err := operator.Queue(t.Context(), "bills-redriven")
		if err == nil && q.Dead == 0 {
			err = errors.New("none has died")
		}
		return err
	})
	if verdict := s.end(waitTimeout); verdict.Count(checker.Lost) == 0 {
		t.Errorf("want %q, got %v", checker.Lost, verdict)
	}
}

// One build has several flaws, each of which only one workload can meet.
func TestCheckerCatchesForgottenOffsetsAndSettings(t *testing.T) {
	const admitted = "	if err := l.checkOffsetRoom(record, l.store.Fits); err != nil {\n"
	program, err := proctest.Build(
		// An aborted transaction commits its offsets.
		proctest.Edit{Path: "internal/coordinator/group/store/staged.go", Old: "if last < 0 || !r.Commit {", New: "if last < 0 {"},
		// A commit by a member of the consumer protocol is now and then acknowledged and dropped.
		proctest.Edit{Path: "internal/coordinator/group/commit.go", Old: admitted,
			New: "	if l.kind(group) == managed.Consumer && time.Now().UnixMilli()%2 == 0 {\n return nil, nil\n}\n" + admitted},
		// A new producer aborts the prepared transaction that it should keep.
		proctest.Edit{Path: "internal/coordinator/txn/state/rules.go", Old: "if start.Keep && s.Phase == Ongoing {", New: "if false {"},
		// A delayed record stays pending when another takes its id.
		proctest.Edit{Path: "delayq/names.go", Old: "ok && old < c.offset {", New: "ok && old < c.offset && c.isCancel() {"},
		// A declaration repeats its schedule's last tick.
		proctest.Edit{Path: "delayq/schedules.go", Old: "	n.declared++\n", New: "	n.declared++\nsch.after = max(sch.last-1, sch.anchor)\n"},
		// A change of settings is checked and not made.
		proctest.Edit{Path: "internal/server/api/adminapi/incremental_alter_configs.go", Old: "b.submit(ctx, items, 0, req.ValidateOnly)", New: "b.submit(ctx, items, 0, true)"},
	)
	if err != nil {
		t.Fatal(err)
	}
	s := newScene(t, brokers, 1, newTally()).onProcesses(program)
	s.begin(append(slices.Concat(furtherWorkloads(), idsAndTicks(0)), twoPhase(false))...)
	for range 100 {
		s.awaitWrites(s.network.ids...)
		notify.Sleep(t.Context(), probePause, nil)
	}
	verdict := s.end(10 * time.Second)
	for topic, kind := range map[string]checker.Kind{"prepared": checker.Lost, "reminders": checker.Revived, "ticks": checker.Duplicated, "relayed": checker.Skipped, "assigned": checker.Rewound, changingPrefix: checker.Lost} {
		if !slices.ContainsFunc(verdict.Anomalies, func(a checker.Anomaly) bool { return a.Kind == kind && strings.HasPrefix(a.Detail, topic) }) {
			t.Errorf("want %q in %s, got %v", kind, topic, verdict)
		}
	}
}

// The restored cluster loses records of each kind, and gains an offset beyond its data.
func TestCheckerCatchesAFlawedRestore(t *testing.T) {
	s := newScene(t, brokers, 2, newTally()).onNodes()
	s.begin(
		&checker.Staged{Topic: checker.Topic{Name: "delayed", Partitions: 1}}, // first, since only a few anomalies of a kind are listed
		&checker.Records{Topic: checker.Topic{Name: "kept", Partitions: 1}, Members: 1},
		&checker.Transfers{Topic: checker.Topic{Name: "accounts", Partitions: 2}},
		&checker.Queues{Topic: checker.Topic{Name: "jobs", Partitions: 1}},
	)
	emptied := []string{"delayed", "accounts", "jobs-by-none.dead"}
	operator := kadm.NewClient(brokertest.Client(t, s.network.addrs()))
	s.await("releases, transfers, dead letters and commits", func() error {
		ends, err := operator.ListCommittedOffsets(t.Context(), emptied...)
		for _, topic := range emptied {
			if end := ends[topic][0].Offset; end < 30 {
				return fmt.Errorf("%s ends at %d (%v)", topic, end, err)
			}
		}
		offsets, err := operator.FetchOffsets(t.Context(), "kept-readers")
		if err == nil && offsets["kept"][0].At <= 0 {
			err = errors.New("the group has no offset")
		}
		return err
	})
	s.startBackup()
	s.backup.damage = func(addrs []string) {
		saboteur := kadm.NewClient(brokertest.Client(t, addrs))
		s.await("the sabotage", func() error {
			var all kadm.Offsets
			for _, topic := range emptied {
				all.Add(kadm.Offset{Topic: topic, At: -1})
			}
			deleted, err := saboteur.DeleteRecords(t.Context(), all)
			beyond := kadm.OffsetsList{{Topic: "kept", At: 1 << 30, LeaderEpoch: -1}}.Offsets()
			return errors.Join(err, deleted.Error(), saboteur.CommitAllOffsets(t.Context(), "kept-readers", beyond))
		})
	}
	verdict := s.end(waitTimeout)
	for topic, kind := range map[string]checker.Kind{"delayed": checker.Lost, "kept": checker.Skipped, "accounts": checker.Partial, "jobs": checker.Skipped} {
		if !slices.ContainsFunc(verdict.Anomalies, func(a checker.Anomaly) bool { return a.Kind == kind && strings.HasPrefix(a.Detail, topic) }) {
			t.Errorf("want %q in %s, got %v", kind, topic, verdict)
		}
	}
}
