package partition

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"hash"

	"github.com/raftwood/raftwood/internal/batch"
	"github.com/raftwood/raftwood/log"
)

const (
	// maxMappedKeys holds a key map to about 30 MiB. More keys take more passes.
	maxMappedKeys = 800_000
	scanBytes     = 1 << 20
)

// keyMap holds the last offset of each key in a stretch of the log. Keys are
// known by 128 bits of a salted SHA-256, so that nobody can make two collide.
type keyMap struct {
	last map[[16]byte]int64
	hash hash.Hash
	salt [16]byte
	sum  [sha256.Size]byte
}

func newKeyMap() *keyMap {
	m := &keyMap{last: make(map[[16]byte]int64), hash: sha256.New()}
	rand.Read(m.salt[:])
	return m
}

func (m *keyMap) digest(key []byte) [16]byte {
	m.hash.Reset()
	m.hash.Write(m.salt[:])
	m.hash.Write(key)
	return [16]byte(m.hash.Sum(m.sum[:0]))
}

// supersedes reports whether the map has a later record with r's key.
func (m *keyMap) supersedes(r batch.Record) bool {
	return len(m.last) > 0 && m.last[m.digest(r.Key)] > r.Offset
}

// load maps the records in [from, to), and returns where it stopped: at to, or
// at the first record whose key would be one more than maxKeys.
func (m *keyMap) load(ctx context.Context, lg *log.Log, from, to int64, maxKeys int, aborted func(batch.Batch) bool) (int64, error) {
	clear(m.last)
	add := func(r batch.Record) bool {
		if r.Offset < from || r.Offset >= to || r.Key == nil {
			return r.Offset < to
		}
		digest := m.digest(r.Key)
		if len(m.last) == maxKeys {
			if _, known := m.last[digest]; !known {
				to = r.Offset
				return false
			}
		}
		m.last[digest] = r.Offset
		return true
	}

	view := log.View{Copy: true} // a damaged key would supersede a sound record
	defer view.Release()
	for ; from < to; view.Release() {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if err := lg.ReadOffset(&view, from, to, scanBytes); err != nil || len(view.Entries) == 0 {
			return to, err
		}
		for _, e := range view.Entries {
			if from >= to {
				break
			}
			if b := batch.Batch(e.Data); !b.IsControl() && !aborted(b) {
				if err := b.Each(add); err != nil {
					return 0, err
				}
			}
			from = endOf(e)
		}
	}
	return to, nil
}
