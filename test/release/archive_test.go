package release

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// pack archives a folder, without owners or times. It fails if a file names the
// folder or this host.
func pack(t *testing.T, dir string) []byte {
	private := []string{filepath.Dir(dir)}
	// A shorter name would turn up by chance.
	if host, _ := os.Hostname(); len(host) > 8 {
		private = append(private, host)
	}
	var archive bytes.Buffer
	// The window spans several brokers, whose replicas are nearly the same.
	compressor, err := zstd.NewWriter(&archive, zstd.WithWindowSize(32<<20), zstd.WithEncoderConcurrency(1))
	must(t, err)
	files := tar.NewWriter(compressor)
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return files.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o750})
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		must(t, err)
		for _, text := range private {
			if bytes.Contains(data, []byte(text)) {
				t.Errorf("%s holds %q", name, text)
			}
		}
		must(t, files.WriteHeader(&tar.Header{Name: name, Mode: 0o640, Size: int64(len(data))}))
		_, err = files.Write(data)
		return err
	}))
	must(t, files.Close())
	must(t, compressor.Close())
	return archive.Bytes()
}

func unpack(t *testing.T, archive []byte, dir string) {
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	decompressor, err := zstd.NewReader(bytes.NewReader(archive))
	must(t, err)
	defer decompressor.Close()
	for files := tar.NewReader(decompressor); ; {
		header, err := files.Next()
		if err == io.EOF {
			return
		}
		must(t, err)
		if header.Typeflag == tar.TypeDir {
			must(t, root.MkdirAll(header.Name, 0o750))
			continue
		}
		data, err := io.ReadAll(files)
		must(t, err)
		must(t, root.WriteFile(header.Name, data, 0o640))
	}
}

// verifyLogs checks every checksum, also of the replicas that no client has read.
func verifyLogs(t *testing.T, dir string, brokers int32) {
	for id := int32(1); id <= brokers; id++ {
		dirs, err := replication.LogDirs(brokerDir(dir, id))
		must(t, err)
		if len(dirs) == 0 {
			t.Errorf("broker %d has no replica", id)
		}
		for _, dir := range dirs {
			l, err := log.Open(log.Config{Dir: dir, ReadOnly: true})
			must(t, err)
			must(t, errors.Join(l.Verify(t.Context(), nil), l.Close()))
		}
	}
}
