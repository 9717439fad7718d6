package log

import (
	"errors"
	"io"
	"io/fs"
	"syscall"

	"github.com/raftwood/raftwood/internal/vfs"
)

const (
	markName  = "mark"
	markBytes = 48
	// The mark's two copies lie in different disk sectors, and are written in turn.
	markStride    = 512
	markFileBytes = markStride + markBytes
)

// mark records how much of the last segment has been synced, which is what
// tells a torn tail from damage. It is written after the sync that it records,
// so it can lag behind the truth but never lead it.
type mark struct {
	sequence  uint64 // the greater of the two copies counts
	segment   uint64
	position  int64
	nextIndex uint64
	// head is the commit point of DropHead: segments that end at or before this
	// index are gone, though the manifest may still list them. Overwriting the
	// mark needs no free space, as a new manifest would.
	head uint64

	buf [markBytes]byte
}

// encode returns the mark's bytes, valid until the next call, and their position.
func (m *mark) encode(salt uint32) ([]byte, int64) {
	b := m.buf[:]
	le.PutUint32(b[4:], formatVersion)
	le.PutUint64(b[8:], m.sequence)
	le.PutUint64(b[16:], m.segment)
	le.PutUint64(b[24:], uint64(m.position))
	le.PutUint64(b[32:], m.nextIndex)
	le.PutUint64(b[40:], m.head)
	position := int64(m.sequence%2) * markStride
	le.PutUint32(b, placedChecksum(salt, position, b[4:]))
	return b, position
}

func (l *Log) decodeMark(data []byte) (mark, error) {
	var newest mark
	found := false
	for position := 0; position <= markStride && position+markBytes <= len(data); position += markStride {
		b := data[position:][:markBytes]
		if le.Uint32(b) != placedChecksum(l.salt, int64(position), b[4:]) {
			continue
		}
		if version := le.Uint32(b[4:]); version != formatVersion {
			return mark{}, unknownVersion(l.path(markName), version)
		}
		if sequence := le.Uint64(b[8:]); !found || sequence > newest.sequence {
			found = true
			newest = mark{
				sequence:  sequence,
				segment:   le.Uint64(b[16:]),
				position:  int64(le.Uint64(b[24:])),
				nextIndex: le.Uint64(b[32:]),
				head:      le.Uint64(b[40:]),
			}
		}
	}
	if !found {
		return mark{}, l.damaged(markName, "neither copy has a right checksum")
	}
	return newest, nil
}

func (l *Log) readMark() (mark, error) {
	f, err := l.openExisting(markName)
	if err != nil {
		return mark{}, err
	}
	defer f.Close()
	data := make([]byte, markFileBytes)
	n, err := f.ReadAt(data, 0)
	if err != nil && err != io.EOF {
		return mark{}, err
	}
	return l.decodeMark(data[:n])
}

func (l *Log) createMark() error {
	data := make([]byte, markFileBytes)
	for range 2 {
		l.mark.sequence++
		b, position := l.mark.encode(l.salt)
		copy(data[position:], b)
	}
	f, err := l.fs.Open(l.path(markName), vfs.Create)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

func (l *Log) openMark() (*handle, error) {
	if h := l.cache.get(&l.markSlot, 0); h != nil {
		return h, nil
	}
	f, err := l.openExisting(markName)
	return l.cache.put(&l.markSlot, &handle{file: f}, err)
}

// writeMark overwrites the older copy with l.mark. The caller holds syncMu.
func (l *Log) writeMark() error {
	h, err := l.openMark()
	if err != nil {
		return err
	}
	defer l.cache.release(h)
	l.mark.sequence++
	l.markDirty = true
	if _, err = h.file.WriteAt(l.mark.encode(l.salt)); err != nil {
		l.mark.sequence-- // keep the good copy out of the next write's way
	}
	return err
}

// markSynced records that a segment is durable up to end. The caller holds syncMu.
func (l *Log) markSynced(id uint64, end *point) error {
	l.mark.segment, l.mark.position, l.mark.nextIndex = id, end.Position, end.NextIndex
	// A full copy-on-write file system refuses even an overwrite. The entries
	// are durable all the same, and the mark may lag.
	if err := l.writeMark(); !diskFull(err) {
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
	defer l.cache.release(h)
	if err := h.file.Sync(); err != nil {
		return l.fail(err)
	}
	l.markDirty = false
	return nil
}

func diskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

func missing(err error) bool { return errors.Is(err, fs.ErrNotExist) }
