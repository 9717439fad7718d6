package hosttest

import (
	"bytes"
	"os"
	"path/filepath"
)

// FlipBit damages a host's first segment that holds text, under any mapping of it.
// The bit is the lowest of the byte that lies skip bytes from the start of text.
func (c *Cluster) FlipBit(id int32, text []byte, skip int) {
	c.t.Helper()
	paths, _ := filepath.Glob(filepath.Join(c.Dir(id), "groups", "*", "log", "*.seg")) // the pattern is sound
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if at := bytes.Index(data, text); err == nil && at >= 0 {
			segment, err := os.OpenFile(path, os.O_WRONLY, 0)
			if err == nil {
				defer segment.Close()
				_, err = segment.WriteAt([]byte{data[at+skip] ^ 1}, int64(at+skip))
			}
			if err != nil {
				c.t.Error(err)
			}
			return
		}
	}
	c.t.Errorf("no segment of host %d holds %q", id, text)
}
