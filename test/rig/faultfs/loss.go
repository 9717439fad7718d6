package faultfs

import (
	"errors"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
)

// sectorBytes is the unit that a disk writes whole or not at all.
const sectorBytes = 512

type extent struct {
	pos  int64
	data []byte
}

func (e extent) end() int64 { return e.pos + int64(len(e.data)) }

// sectors splits e at sector boundaries, and numbers the parts by sector.
func (e extent) sectors() iter.Seq2[int64, extent] {
	return func(yield func(int64, extent) bool) {
		for len(e.data) > 0 {
			n := min(int64(len(e.data)), sectorBytes-e.pos%sectorBytes)
			if !yield(e.pos/sectorBytes, extent{e.pos, e.data[:n]}) {
				return
			}
			e = extent{e.pos + n, e.data[n:]}
		}
	}
}

// change is an unsynced write, or a truncation at pos.
type change struct {
	extent
	truncate bool
	old      []byte // what was at pos
	oldSize  int64
}

func (n *node) synced() {
	for _, c := range n.pending {
		if len(n.stale) == 0 {
			break
		}
		for sector := range c.sectors() {
			delete(n.stale, sector)
		}
		if c.truncate {
			maps.DeleteFunc(n.stale, func(sector int64, _ []extent) bool { return sector*sectorBytes >= c.pos })
		}
	}
	n.pending = nil
}

func (n *node) syncFailed() {
	if n.stale == nil {
		n.stale = make(map[int64][]extent)
	}
	for _, c := range n.pending {
		old := extent{c.pos, make([]byte, len(c.data))}
		copy(old.data, c.old)
		for sector, part := range old.sectors() {
			n.stale[sector] = append(n.stale[sector], part)
		}
	}
	n.pending = nil
}

// loseWrites takes the file back to its last sync, then lets some of what
// followed happen after all, unless all is to be lost.
func (n *node) loseWrites(random *rand.Rand, all bool) error {
	if len(n.pending) == 0 && len(n.stale) == 0 {
		return nil
	}
	real, err := os.OpenFile(n.path(), os.O_RDWR, 0)
	if err != nil {
		return unlessGone(err)
	}
	d := disk{file: real}
	for _, c := range slices.Backward(n.pending) {
		d.write(extent{c.pos, c.old})
		d.truncate(c.oldSize)
	}
	size := d.size()
	for _, parts := range n.stale {
		for _, part := range slices.Backward(parts) {
			d.write(part)
		}
	}
	d.truncate(size)

	switch outcome := random.IntN(4); {
	case all || outcome == 0:
	case outcome == 1:
		d.replay(n.pending)
	case outcome == 2:
		d.replayPrefix(n.pending, random)
	default:
		d.replayScattered(n.pending, random)
	}
	return errors.Join(d.err, real.Close())
}

// disk edits a real file, and gathers the errors.
type disk struct {
	file *os.File
	err  error
}

func (d *disk) write(e extent) {
	_, err := d.file.WriteAt(e.data, e.pos)
	d.err = errors.Join(d.err, err)
}

func (d *disk) truncate(size int64) { d.err = errors.Join(d.err, d.file.Truncate(size)) }

func (d *disk) size() int64 {
	info, err := d.file.Stat()
	if err != nil {
		d.err = errors.Join(d.err, err)
		return 0
	}
	return info.Size()
}

func (d *disk) replay(changes []change) {
	for _, c := range changes {
		if c.truncate {
			d.truncate(c.pos)
		} else {
			d.write(c.extent)
		}
	}
}

// replayPrefix stops at some change, and if that one grew the file, at any byte of it.
func (d *disk) replayPrefix(changes []change, random *rand.Rand) {
	if len(changes) == 0 {
		return
	}
	n := random.IntN(len(changes))
	d.replay(changes[:n])
	if c := changes[n]; len(c.old) == 0 && len(c.data) > 0 {
		d.write(extent{c.pos, c.data[:random.IntN(len(c.data))]})
	}
}

// replayScattered lets each sector of each write, and each change of size, happen or not.
func (d *disk) replayScattered(changes []change, random *rand.Rand) {
	survives := func() bool { return random.IntN(4) > 0 }
	for _, c := range changes {
		for _, part := range c.sectors() {
			if survives() {
				d.write(part)
			}
		}
		if (c.truncate || c.end() > d.size()) && survives() {
			d.truncate(c.end())
		}
	}
}
