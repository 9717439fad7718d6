// Package metrics measures one broker. A Meter counts what happens, with a few
// atomic additions each time. All else is worked out when a scrape asks for it.
package metrics

import (
	"time"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// Meter holds a broker's counters. Its methods are safe for concurrent use.
type Meter struct {
	started  time.Time
	requests requests
	traffic  traffic

	commits, syncs, lateness timer
}

// NewMeter returns a Meter. exists says whether a topic's counters are still wanted.
func NewMeter(exists func(topic string) bool) *Meter {
	return &Meter{started: time.Now(), traffic: traffic{exists: exists, topics: map[string]*flow{}}}
}

// Released counts delayed records that have entered their topic.
func (m *Meter) Released(records int, late time.Duration) { m.lateness.add(records, late) }

// TimeSyncs returns fs with the syncs of its files timed.
func (m *Meter) TimeSyncs(fs vfs.FS) vfs.FS { return timedFS{fs, &m.syncs} }

type timedFS struct {
	vfs.FS
	syncs *timer
}

func (fs timedFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := fs.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return timedFile{file, fs.syncs}, nil
}

type timedFile struct {
	vfs.File
	syncs *timer
}

func (f timedFile) Sync() error {
	began := time.Now()
	err := f.File.Sync()
	f.syncs.add(1, time.Since(began))
	return err
}
