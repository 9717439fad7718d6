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

// hugePadding makes an entry large enough to be written directly on any disk.
const hugePadding = 4 << 20

// segmentDisk counts direct writes, and can damage the next large write to a segment.
type segmentDisk struct {
	vfs.FS
	direct  atomic.Int64
	damages atomic.Bool
}

func (d *segmentDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := d.FS.Open(path, mode)
	if err != nil || !strings.HasSuffix(path, ".seg") {
		return file, err
	}
	return segmentFile{file, d}, nil
}

type segmentFile struct {
	vfs.File
	disk *segmentDisk
}

func (f segmentFile) WriteDirect(bufs [][]byte, pos int64) error {
	f.disk.direct.Add(1)
	return f.File.WriteDirect(bufs, pos)
}

func (f segmentFile) WritevAt(bufs [][]byte, pos int64) error {
	data := bytes.Join(bufs, nil)
	if len(data) > hugePadding && f.disk.damages.Swap(false) {
		data[hugePadding/2] ^= 1
	}
	return f.File.WritevAt([][]byte{data}, pos)
}

// prefixList is a list that takes all its values from their headers.
type prefixList struct{ *list }

func (prefixList) HeaderSuffices(log.Entry) bool        { return true }
func (l prefixList) ApplyHeader(e log.Entry, _ int) any { return l.Apply(e) }

func startOnSegmentDisks(t *testing.T, fromHeaders, writeCaching bool) (*cluster, map[int32]*segmentDisk) {
	disks := map[int32]*segmentDisk{1: {FS: vfs.OS}, 2: {FS: vfs.OS}, 3: {FS: vfs.OS}}
	c := newCluster(t, 3, replication.RecordLog, func(cfg *replication.Config) { cfg.FS = disks[cfg.ID] })
	c.config.Settings.WriteCaching = writeCaching
	if fromHeaders {
		c.wrap = func(_ int32, l *list) replication.StateMachine { return prefixList{l} }
	}
	c.openAll()
	c.awaitLeader(1)
	c.write(3)
	c.converge()
	c.padding = hugePadding
	return c, disks
}

func TestOnlyEntriesThatStayUnreadAreWrittenDirectly(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		fromHeaders, writeCaching bool
		want                      int64
	}{
		"applied from headers": {fromHeaders: true, want: 1},
		"read back":            {},
		"write caching":        {fromHeaders: true, writeCaching: true},
	} {
		t.Run(name, func(t *testing.T) {
			c, disks := startOnSegmentDisks(t, test.fromHeaders, test.writeCaching)
			c.write(1)
			c.converge()
			for id, want := range map[int32]int64{1: 0, 2: test.want, 3: test.want} {
				if got := disks[id].direct.Load(); got != want {
					t.Errorf("broker %d made %d direct writes, want %d", id, got, want)
				}
			}
			c.padding = 0
			c.write(3)
			c.restart(2)
			c.converge()
		})
	}
}

func TestAnEntryDamagedOnTheLeaderIsNotCommitted(t *testing.T) {
	t.Parallel()
	c, disks := startOnSegmentDisks(t, true, false)
	disks[1].damages.Store(true)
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
