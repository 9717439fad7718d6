package vfs

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

func createMapped(t *testing.T, path string) (File, Mapping) {
	f, err := OS.Open(path, Create)
	if err != nil {
		t.Fatal(err)
	}
	m, err := f.Map(64 << 20)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = f.Close(), m.Unmap() })
	return f, m
}

func TestAReaderFollowsDirectAndCachedAppends(t *testing.T) {
	dir := t.TempDir()
	f, m := createMapped(t, filepath.Join(dir, "before"))
	// Another file takes the name, as when a replica's folder is replaced.
	if err := os.Rename(filepath.Join(dir, "before"), filepath.Join(dir, "after")); err != nil {
		t.Fatal(err)
	}
	other, _ := createMapped(t, filepath.Join(dir, "before"))

	source := rand.NewChaCha8([32]byte{})
	random, want := rand.New(source), make([]byte, 24<<20)
	_, _ = source.Read(want)
	var end atomic.Int64
	var writer errgroup.Group
	writer.Go(func() error {
		defer end.Store(-1)
		sizes := []int{0, 1, 61, 4096, 8191, 300_000, directChunkBytes, directChunkBytes + 5000}
		for pos := 0; pos < len(want); {
			start, bufs := pos, [][]byte{}
			for range 1 + random.IntN(3) {
				next := min(pos+sizes[random.IntN(len(sizes))], len(want))
				bufs, pos = append(bufs, want[pos:next]), next
			}
			write := f.WriteDirect
			if random.IntN(4) == 0 {
				write = f.WritevAt
			}
			if err := write(bufs, int64(start)); err != nil {
				return err
			}
			end.Store(int64(pos))
		}
		return f.Sync()
	})
	for at := end.Load(); at >= 0 && !t.Failed(); at = end.Load() {
		if from := max(0, at-20_000); !bytes.Equal(m[from:at], want[from:at]) {
			t.Errorf("the mapping differs before position %d", at)
		}
	}
	if err := writer.Wait(); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(filepath.Join(dir, "after")); err != nil || !bytes.Equal(got, want) || !bytes.Equal(m[:len(want)], want) {
		t.Errorf("the file differs from what was written; %v", err)
	}
	if size, err := other.Size(); size != 0 || err != nil {
		t.Errorf("the other file has %d bytes; %v", size, err)
	}
}

func TestADirectWriteUsesTheCacheOnlyIfItMust(t *testing.T) {
	var stat unix.Statfs_t
	dir := t.TempDir()
	if unix.Statfs(dir, &stat) != nil || stat.Type != unix.EXT4_SUPER_MAGIC && stat.Type != unix.XFS_SUPER_MAGIC {
		t.Skip("this file system may not take direct writes")
	}
	f, m := createMapped(t, filepath.Join(dir, "f"))
	data, pos := bytes.Repeat([]byte("x"), 1<<20), int64(100)
	for _, others := range []int64{0, maxDirectWriters} {
		directWriters.TryAcquire(others)
		err := f.WriteDirect([][]byte{data}, pos)
		directWriters.Release(others)
		if err != nil {
			t.Fatal(err)
		}
		if cached := isResident(m[pos+1<<19-100:][:os.Getpagesize()]); cached != (others > 0) {
			t.Errorf("beside %d other direct writers, cached is %v", others, cached)
		}
		if pos += int64(len(data)); pos > 2<<20 && bytes.Count(m[:pos], []byte("x")) != 2*len(data) {
			t.Error("the file differs from what was written")
		}
	}
}
