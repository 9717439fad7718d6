package replication_test

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// hugePadding makes an entry too large for the journal, which would check it.
const hugePadding = 2 << 20

// flippingDisk flips a bit in its first huge write to a segment.
type flippingDisk struct {
	vfs.FS
	flipped atomic.Bool
}

func (d *flippingDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := d.FS.Open(path, mode)
	if err != nil || !strings.HasSuffix(path, ".seg") {
		return file, err
	}
	return flippingFile{file, d}, nil
}

type flippingFile struct {
	vfs.File
	disk *flippingDisk
}

func (f flippingFile) WritevAt(bufs [][]byte, pos int64) error {
	data := bytes.Join(bufs, nil)
	if len(data) > hugePadding && !f.disk.flipped.Swap(true) {
		data[hugePadding/2] ^= 1
	}
	return f.File.WritevAt([][]byte{data}, pos)
}

// unreadList is a list that takes all its values from their headers.
type unreadList struct{ *list }

func (unreadList) HeaderSuffices(log.Entry) bool        { return true }
func (l unreadList) ApplyHeader(e log.Entry, _ int) any { return l.Apply(e) }

// The leader checks the entry neither when it first sends it nor when it applies it.
func TestAnEntryDamagedOnTheLeaderIsNotCommitted(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, replication.RecordLog, func(cfg *replication.Config) {
		if cfg.ID == 1 {
			cfg.FS = &flippingDisk{FS: vfs.OS}
		}
	})
	c.wrap = func(_ int32, l *list) replication.StateMachine { return unreadList{l} }
	c.openAll()
	c.awaitLeader(1)
	c.write(3)
	c.converge()
	c.padding = hugePadding
	_, p, err := c.propose(1)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := p.Committed(t.Context(), 0); err == nil {
		t.Fatal("it was committed")
	}
	c.padding = 0
	c.write(3, 2, 3)
	c.converge()
}
