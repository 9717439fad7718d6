package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a journal on a disk with faults. Unless it runs, the test does Run's work.
type fixture struct {
	*Journal
	t      testing.TB
	disk   *faultfs.FS
	scarce atomic.Bool
	config Config
}

func newFixture(t testing.TB, capacity int64, seed uint64) *fixture {
	f := &fixture{t: t, disk: faultfs.New(t.TempDir(), seed)}
	f.config = Config{
		FS: f.disk, Path: filepath.Join(t.TempDir(), "journal"), Capacity: capacity,
		Scarce: f.scarce.Load, Logger: slog.New(slog.DiscardHandler),
		Flush: func(stream uint64) { f.Stream(stream).Release() },
	}
	f.open()
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func (f *fixture) open() {
	var err error
	f.Journal, err = Open(f.config)
	must(f.t, err)
}

// begin is false if the power is cut.
func (f *fixture) begin() bool {
	for _, stream := range f.Streams() {
		f.Stream(stream).Release()
	}
	return f.Reset() == nil && f.accept(true) == nil
}

func (f *fixture) run() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx) })
	f.t.Cleanup(func() { cancel(); running.Wait() })
	f.await(0, "first")
}

func (f *fixture) await(stream uint64, record string) {
	f.t.Helper()
	wait.For(f.t, "the journal to take a record", func() bool { return f.write(stream, record) })
}

func (f *fixture) powerCut() {
	f.disk.Cut()
	_ = f.Close()
	must(f.t, f.disk.Reboot())
	f.open()
}

func (f *fixture) write(stream uint64, record string) bool {
	return f.Stream(stream).Write([]byte(record))
}

func (f *fixture) records(stream uint64) (records []string) {
	f.t.Helper()
	must(f.t, f.Stream(stream).Records(func(record []byte) error {
		records = append(records, string(record))
		return nil
	}))
	return records
}

func (f *fixture) expect(stream uint64, want ...string) {
	f.t.Helper()
	if got := f.records(stream); !slices.Equal(got, want) {
		f.t.Fatalf("stream %d has %q, want %q", stream, got, want)
	}
}

func (f *fixture) edit(change func(data []byte) []byte) {
	data, err := os.ReadFile(f.config.Path)
	must(f.t, err)
	must(f.t, os.WriteFile(f.config.Path, change(data), 0o600))
}

func (f *fixture) size() int64 {
	info, err := os.Stat(f.config.Path)
	must(f.t, err)
	return info.Size()
}

func TestRecordsThatArriveDuringASyncShareTheNext(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 0, 1)
	f.begin()
	var syncs atomic.Int32
	resume := make(chan struct{})
	f.disk.Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Sync {
			syncs.Add(1)
			<-resume
		}
		return nil
	})
	const streams = 50
	var writers sync.WaitGroup
	for stream := range uint64(streams) {
		writers.Go(func() {
			if !f.write(stream, fmt.Sprint(stream)) {
				t.Error("a record was refused")
			}
		})
		wait.For(t, "the first sync", func() bool { return syncs.Load() == 1 })
	}
	wait.For(t, "all to be queued", func() bool { return len(f.Streams()) == streams })
	close(resume)
	writers.Wait()
	if n := syncs.Load(); n != 2 {
		t.Errorf("%d records took %d syncs, want 2", streams, n)
	}
	f.disk.LoseAllUnsynced()
	f.powerCut()
	for stream := range uint64(streams) {
		f.expect(stream, fmt.Sprint(stream))
	}
}

// The ring wraps several times, with records of one size, so that those of earlier laps
// and of an earlier Reset lie just where the next would.
func TestPowerCutAtEveryOperation(t *testing.T) {
	t.Parallel()
	for step, finished := 0, false; !finished; step++ {
		f := newFixture(t, blockBytes, uint64(step))
		var written, needed [2][]string
		created := false
		f.disk.CutAfter(step)
		for round := 0; round < 2 && !f.disk.Off(); round++ {
			if needed = [2][]string{}; !f.begin() {
				break
			}
			created, written = true, [2][]string{}
			for n := 0; n < 18 && !f.disk.Off(); n++ {
				stream, record := n%2, fmt.Sprintf("%d %0*d", round, []int{990, 700}[round], n)
				written[stream] = append(written[stream], record)
				if f.write(uint64(stream), record) {
					needed[stream] = append(needed[stream], record)
				} else if !f.disk.Off() {
					t.Fatalf("record %d was refused", n)
				}
				if needed[1-stream] = nil; !f.disk.Off() {
					f.Stream(uint64(1 - stream)).Release()
				}
				if n%3 == 2 {
					f.advanceHead()
				} else {
					f.noteSynced()
				}
			}
		}
		finished = !f.disk.Off()
		f.powerCut()
		if created && f.Damage() != nil {
			t.Fatalf("a cut after %d operations passes for damage: %v", step, f.Damage())
		}
		for stream := range written {
			got := f.records(uint64(stream))
			first := 0
			if len(got) > 0 {
				first = slices.Index(written[stream], got[0])
			}
			if first < 0 || first+len(got) > len(written[stream]) || !slices.Equal(got, written[stream][first:first+len(got)]) {
				t.Fatalf("after %d operations, stream %d has %d records that are no run of those written", step, stream, len(got))
			}
			for _, record := range needed[stream] {
				if !slices.Contains(got, record) {
					t.Fatalf("after %d operations, stream %d has lost a record", step, stream)
				}
			}
		}
	}
}

func TestDamageIsToldFromATornTail(t *testing.T) {
	t.Parallel()
	flip := func(word string) func([]byte) []byte {
		return func(data []byte) []byte { data[bytes.Index(data, []byte(word))] ^= 1; return data }
	}
	wipe := func(from, to int) func([]byte) []byte {
		return func(data []byte) []byte { clear(data[from:to]); return data }
	}
	for name, test := range map[string]struct {
		change  func([]byte) []byte
		noted   bool
		damaged bool
		kept    []string
	}{
		"the last batch":             {change: flip("third"), kept: []string{"first", "second"}},
		"the last batch, once noted": {change: flip("third"), noted: true, damaged: true, kept: []string{"first", "second"}},
		"an earlier batch":           {change: flip("second"), damaged: true, kept: []string{"first", "third"}},
		"a file that is cut off":     {change: func(data []byte) []byte { return data[:ringStart] }, noted: true, damaged: true},
		"the first header":           {change: wipe(0, blockBytes), kept: []string{"first", "second", "third"}},
		"the second header":          {change: wipe(blockBytes, ringStart), kept: []string{"first", "second", "third"}},
		"both headers":               {change: wipe(0, ringStart), damaged: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 0, 1)
			f.begin()
			for _, record := range []string{"first", "second", "third"} {
				f.write(1, record)
			}
			if test.noted {
				f.noteSynced()
			}
			// A journal that was only opened must look the same to the next Open.
			for range 2 {
				must(t, f.Close())
				if test.change != nil {
					f.edit(test.change)
					test.change = nil
				}
				f.open()
				if errors.Is(f.Damage(), ErrDamaged) != test.damaged {
					t.Errorf("damage: %v", f.Damage())
				}
				f.expect(1, test.kept...)
			}
		})
	}
}

func TestACleanCloseLeavesItEmpty(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 0, 1)
	f.begin()
	f.write(1, "record")
	f.Stream(1).Release()
	must(t, f.Close())
	f.disk.LoseAllUnsynced()
	must(t, f.disk.Reboot())
	if f.open(); f.Damage() != nil || len(f.Streams()) > 0 {
		t.Errorf("it has the streams %v, and the damage %v", f.Streams(), f.Damage())
	}
}

func TestAFullJournalRefusesAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, blockBytes, 1)
	f.begin()
	record := string(make([]byte, blockBytes/4-recordHeaderBytes))
	for n := range uint64(5) {
		if f.write(n, record) != (n < 4) {
			t.Fatalf("record %d of a quarter of the ring has the wrong outcome", n)
		}
	}
	f.Stream(1).Release()
	if f.advanceHead() || f.write(5, record) {
		t.Error("it made room while its oldest record was needed")
	}
	f.Stream(0).Release()
	if f.write(5, record) {
		t.Error("it used room before the header had freed it")
	}
	if !f.advanceHead() || !f.write(5, record) || !f.write(6, record) || f.write(7, record) {
		t.Error("two released records did not make room for just two")
	}
	if f.Reset() == nil {
		t.Error("it was reset with records that are needed")
	}
}

func TestRunMakesRoom(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 4*blockBytes, 1)
	f.run()
	for n := range 200 {
		f.await(uint64(n), string(make([]byte, 500)))
	}
	if size := f.size(); size != ringStart+4*blockBytes {
		t.Errorf("the file has %d bytes", size)
	}
}

func TestAfterAFailedSyncNothingIsTakenUntilAllIsReleased(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 0, 1)
	var flushes atomic.Int32
	f.cfg.Flush = func(uint64) { flushes.Add(1) }
	f.run()
	f.disk.Inject(func(faultfs.Op) error { return syscall.EIO })
	if f.write(1, "in doubt") {
		t.Fatal("a record counts without its sync")
	}
	f.disk.Inject(nil)
	// It may be on the disk, so its log must get it before it writes there again.
	f.expect(1, "in doubt")
	wait.For(t, "flushes to be asked for", func() bool { return flushes.Load() >= 2 })
	if f.write(2, "later") {
		t.Fatal("it went on after a failed sync")
	}
	f.Stream(0).Release()
	f.Stream(1).Release()
	f.await(2, "later")
	f.expect(2, "later")
}

func TestItGivesSpaceBackToADiskThatIsFilling(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 0, 1)
	f.run()
	f.await(1, string(make([]byte, 2*scarceCapacity)))
	f.scarce.Store(true)
	wait.For(t, "the file to shrink", func() bool { return f.size() == ringStart+scarceCapacity })
	f.await(2, "small")
}

func TestOnlyAFewSyncsGrowTheFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 0, 1)
	f.begin()
	sizes := map[int64]bool{}
	for range 1000 {
		f.write(1, string(make([]byte, 400)))
		sizes[f.size()] = true
	}
	if len(sizes) != 2 {
		t.Errorf("the file had the sizes %v", sizes)
	}
}

func TestALaterFormatIsRefused(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "journal")
	must(t, os.WriteFile(path, header{Version: 99, Capacity: blockBytes}.encode(), 0o600))
	if _, err := Open(Config{FS: vfs.OS, Path: path}); err == nil || errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

// FuzzOpen changes a journal's file. Open must then give only records that were written, and
// all of them or an error.
func FuzzOpen(f *testing.F) {
	made := newFixture(f, blockBytes, 1)
	made.begin()
	var written []string
	for n := range 12 {
		record := fmt.Sprintf("%0400d", n)
		if made.write(1, record); n == 5 {
			made.Stream(1).Release()
			made.advanceHead()
		} else if n > 5 {
			written = append(written, record)
		}
	}
	made.noteSynced()
	original, err := os.ReadFile(made.config.Path)
	must(f, err)
	f.Add(uint16(0), []byte{}, uint16(0))
	f.Add(uint16(20), []byte{1, 2, 3}, uint16(0))
	f.Add(uint16(ringStart+4), []byte{0xff, 0xff, 0xff, 0x7f}, uint16(0))
	f.Add(uint16(ringStart+3000), []byte{1}, uint16(700))
	f.Fuzz(func(t *testing.T, at uint16, mask []byte, cut uint16) {
		data := slices.Clone(original)
		for i, b := range mask {
			data[(int(at)+i)%len(data)] ^= b
		}
		opened := &fixture{t: t, config: Config{FS: vfs.OS, Path: filepath.Join(t.TempDir(), "journal")}}
		must(t, os.WriteFile(opened.config.Path, data[:max(0, len(data)-int(cut))], 0o600))
		opened.open()
		defer opened.Close()
		got := opened.records(1)
		if slices.ContainsFunc(got, func(r string) bool { return !slices.Contains(written, r) }) || len(opened.Streams()) > 1 {
			t.Fatal("it has a record that was not written")
		}
		if opened.Damage() == nil && !slices.Equal(got, written) {
			t.Fatalf("%d of %d records are left, and no damage is reported", len(got), len(written))
		}
	})
}

// A backup reads the header, then the journal is emptied and used again, and then it reads the ring.
func TestRecordsFromAfterACopysHeaderNeverPassForItsOwn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 0, 1)
	f.begin()
	copied := f.header.encode()
	f.begin()
	f.write(1, "the original's")
	f.powerCut()
	f.edit(func(data []byte) []byte { copy(data, copied); return data })
	f.powerCut()
	f.begin()
	f.powerCut()
	f.expect(1)
}
