package log

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

type evictionSpy struct {
	vfs.FS
	evicted []string
}

type spiedFile struct {
	vfs.File
	spy  *evictionSpy
	name string
}

func (s *evictionSpy) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := s.FS.Open(path, mode)
	return spiedFile{f, s, filepath.Base(path)}, err
}

func (f spiedFile) Evict(m vfs.Mapping, from, to int64) {
	f.spy.evicted = append(f.spy.evicted, fmt.Sprint(f.name, " ", from, to))
	f.File.Evict(m, from, to)
}

func TestEvictSparesTheTailAndLosesNothing(t *testing.T) {
	spy := &evictionSpy{FS: vfs.OS}
	l, err := Create(Config{FS: spy, Dir: t.TempDir(), Limits: Limits{SegmentBytes: 10_000}}, 1, 0)
	must(t, err)
	defer l.Close()
	var written []Entry
	for index := uint64(1); index <= 7; index++ {
		e := testEntry(index, 5000-headerBytes)
		must(t, l.Append([]Entry{e}))
		written = append(written, e)
	}

	l.Evict(6000, 12_000)
	if want := []string{"0000000003.seg 0 9000", "0000000002.seg 7000 10000"}; !slices.Equal(spy.evicted, want) {
		t.Errorf("evicted %q, want %q", spy.evicted, want)
	}
	l.Evict(0, 1<<30)
	read, err := readAll(l)
	must(t, err)
	if !slices.EqualFunc(read, written, sameEntry) {
		t.Error("the entries changed")
	}
}
