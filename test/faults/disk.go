//go:build faults

package faults

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/raftwood/raftwood/test/rig/faultfs"
)

// disk is one broker's faultfs, on a power supply that its network card shares.
type disk struct {
	*faultfs.FS
	unplug func() (replug func())
	small  bool // it has so little room that the journal stays small, and often wraps

	mu     sync.Mutex
	replug func()          // set while the power is off
	off    chan struct{}   // closed while the power is off
	sites  map[string]bool // those met so far
	trip   func(site string) bool
	fault  func(op faultfs.Op, off <-chan struct{}) error
}

func newDisk(scratch string, seed uint64, unplug func() func()) *disk {
	d := &disk{FS: faultfs.New(scratch, seed), unplug: unplug, small: seed%2 == 0, off: make(chan struct{}), sites: map[string]bool{}}
	d.Inject(d.before)
	d.CoverBolt()
	return d
}

// Free implements vfs.FS.
func (d *disk) Free(dir string) (int64, error) {
	free, err := d.FS.Free(dir)
	if d.small {
		free = min(free, 200<<20)
	}
	return free, err
}

var digits = regexp.MustCompile(`\d+`)

// siteOf names an operation apart from its partition and segment, as in "sync N.seg".
func siteOf(op faultfs.Op) string {
	name := filepath.Base(op.Path)
	if filepath.Base(filepath.Dir(op.Path)) == "groups" {
		name = "replica" + strings.TrimRight(filepath.Ext(name), ".0123456789")
	}
	return string(op.Kind) + " " + digits.ReplaceAllString(name, "N")
}

func (d *disk) before(op faultfs.Op) error {
	if op.Kind == faultfs.Read {
		return nil
	}
	site := siteOf(op)
	d.mu.Lock()
	d.sites[site] = true
	if d.trip != nil && d.trip(site) {
		d.cutLocked()
	}
	fault, off := d.fault, d.off
	d.mu.Unlock()
	if fault != nil {
		return fault(op, off)
	}
	return nil
}

// cutWhen cuts the power at the first change to the disk that trip accepts.
// Calls of trip do not overlap.
func (d *disk) cutWhen(trip func(site string) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.trip = trip
}

// failWith puts fault before each change to the disk. If it hangs, it must
// return once off is closed.
func (d *disk) failWith(fault func(op faultfs.Op, off <-chan struct{}) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault = fault
}

func (d *disk) cut() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cutLocked()
}

// cutLocked takes the network first: a broker without power tells nobody of its errors.
func (d *disk) cutLocked() {
	if d.trip = nil; d.replug == nil {
		d.replug = d.unplug()
		d.Cut()
		close(d.off)
	}
}

func (d *disk) reconnect() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.replug()
	d.replug, d.off = nil, make(chan struct{})
}

func (d *disk) sitesMet() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.sites))
}

func (d *disk) forgetSites() {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.sites)
}

// fill leaves the disk no room, but what the broker gives back of its reserve.
func (d *disk) fill() (free func()) {
	d.SetFull(true)
	return func() { d.SetFull(false) }
}
