package log

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"

	"github.com/raftwood/raftwood/internal/storage/vfs"
)

const (
	markName  = "mark"
	markBytes = 48
	// The mark's two copies start the file's two blocks, and are written in turn.
	blockBytes = 4096
	// shortStride is where a file of only one block has its second copy. The first release writes
	// only such files, and reads only the first block of any file.
	shortStride = 512
)

// markPositions are where the copies can be. If two have the same sequence number, the first
// counts.
var markPositions = [...]int64{0, shortStride, blockBytes}

// mark records how much of the last segment has been synced, which is what
// tells a torn tail from damage. It is written after the sync that it records,
// so it can lag behind the truth but never lead it.
type mark struct {
	Sequence  uint64 // the greater of the two copies counts
	Segment   uint64
	Position  int64
	NextIndex uint64
	// Head is the commit point of DropHead: segments that end at or before this
	// index are gone, though the manifest may still list them. Overwriting the
	// mark needs no free space, as a new manifest would.
	Head uint64
}

// encodeMark returns the mark's bytes for a position. They are valid until the next call.
func (l *Log) encodeMark(position int64) []byte {
	return appendPlaced(l.markBuf[:0], l.salt, position, &l.mark)
}

// readMark also returns the positions of the blocks that lack a sound copy, the last
// first. It reads the copies one by one, since a bad block may give an error.
func (l *Log) readMark() (newest mark, unsound []int64, err error) {
	f, err := l.openExisting(markName)
	if err != nil {
		return mark{}, nil, err
	}
	defer f.Close()
	var unreadable error
	found, b := false, make([]byte, markBytes)
	for _, position := range markPositions {
		n, err := f.ReadAt(b, position)
		if err != nil && err != io.EOF {
			unreadable = err
		}
		if n < markBytes || le.Uint32(b) != placedChecksum(l.salt, position, b[4:]) {
			if position != shortStride {
				unsound = append([]int64{position}, unsound...)
			}
			continue
		}
		if version := le.Uint32(b[4:]); version != formatVersion {
			return mark{}, nil, unknownVersion(l.path(markName), version)
		}
		var m mark
		_, _ = binary.Decode(b[8:], le, &m) // it has the size
		if !found || m.Sequence > newest.Sequence {
			newest, found = m, true
		}
	}
	if !found {
		return mark{}, nil, cmp.Or(unreadable, l.damaged(markName, "neither copy has a right checksum"))
	}
	return newest, unsound, nil
}

// writeMarkBlock writes a whole block, for which the disk need not read the old one.
func (l *Log) writeMarkBlock(f vfs.File, position int64) error {
	block := make([]byte, blockBytes)
	copy(block, l.encodeMark(position))
	_, err := f.WriteAt(block, position)
	return err
}

func (l *Log) createMark() error {
	f, err := l.fs.Open(l.path(markName), vfs.Create)
	if err != nil {
		return err
	}
	if err = errors.Join(l.writeMarkBlock(f, 0), l.writeMarkBlock(f, blockBytes)); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// repairMark gives each of these blocks a sound copy. A full disk may leave the file with
// one block, until writeMark finds room.
func (l *Log) repairMark(unsound []int64) error {
	if len(unsound) == 0 {
		return nil
	}
	h, err := l.openMark()
	if err != nil {
		return err
	}
	defer l.cache.files.release(h)
	for _, position := range unsound {
		if err = l.writeMarkBlock(h.file, position); err == nil {
			err = h.file.Sync()
		}
		if err != nil && !vfs.NoSpace(err) {
			return err
		}
	}
	return nil
}

func (l *Log) openMark() (*handle, error) {
	return l.openFile(&l.markSlot, func() string { return markName })
}

// writeMark overwrites the older copy with l.mark. The caller holds syncMu.
func (l *Log) writeMark() error {
	h, err := l.openMark()
	if err != nil {
		return err
	}
	defer l.cache.files.release(h)
	l.mark.Sequence++
	l.markDirty = true
	position := int64(l.mark.Sequence%2) * blockBytes
	_, err = h.file.WriteAt(l.encodeMark(position), position)
	if vfs.NoSpace(err) && position == blockBytes { // the file has only one block
		_, err = h.file.WriteAt(l.encodeMark(shortStride), shortStride)
	}
	if err != nil {
		l.mark.Sequence-- // so that the next write does not overwrite the good copy
	}
	return err
}

// markSynced records that a segment is durable up to end. The caller holds syncMu.
func (l *Log) markSynced(id uint64, end *point) error {
	l.mark.Segment, l.mark.Position, l.mark.NextIndex = id, end.Position, end.NextIndex
	// A full copy-on-write file system refuses even an overwrite. The entries
	// are durable all the same, and the mark may lag.
	if err := l.writeMark(); !vfs.NoSpace(err) {
		return err
	}
	return nil
}

// syncMark makes the mark durable. The caller holds syncMu.
func (l *Log) syncMark() error {
	h, err := l.openMark()
	if err != nil {
		return err
	}
	defer l.cache.files.release(h)
	if err := h.file.Sync(); err != nil {
		return l.fail(err)
	}
	l.markDirty = false
	return nil
}

func missing(err error) bool { return errors.Is(err, fs.ErrNotExist) }
