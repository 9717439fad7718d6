package partition

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"hash"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
)

const (
	// maxMappedKeys limits a key map to about 30 MiB. With more keys, compaction spills them to
	// disk.
	maxMappedKeys = 800_000
	scanBytes     = 1 << 20
)

// digest is 128 bits of a key's salted SHA-256, so that nobody can make two collide.
type digest [16]byte

type keyHasher struct {
	hash hash.Hash
	salt [16]byte
	sum  [sha256.Size]byte
}

func newKeyHasher() *keyHasher {
	h := &keyHasher{hash: sha256.New()}
	rand.Read(h.salt[:])
	return h
}

func (h *keyHasher) digest(key []byte) digest {
	h.hash.Reset()
	h.hash.Write(h.salt[:])
	h.hash.Write(key)
	return digest(h.hash.Sum(h.sum[:0]))
}

// keyMap holds the last offset of each key in a range of the log, like the offset map of Kafka's
// cleaner.
type keyMap struct {
	*keyHasher
	last map[digest]int64
}

func newKeyMap() *keyMap { return &keyMap{newKeyHasher(), map[digest]int64{}} }

func (m *keyMap) supersedes(r batch.Record) bool {
	return len(m.last) > 0 && m.last[m.digest(r.Key)] > r.Offset
}

func (m *keyMap) failure() error { return nil }

// load maps the records in [from, to), and returns where it stopped: at to, or
// at the first record whose key would be one more than maxKeys.
func (m *keyMap) load(ctx context.Context, lg *log.Log, from, to int64, maxKeys int, aborted func(batch.Batch) bool) (int64, error) {
	return scanKeys(ctx, lg, from, to, aborted, func(r batch.Record) bool {
		key := m.digest(r.Key)
		if len(m.last) == maxKeys {
			if _, known := m.last[key]; !known {
				return false
			}
		}
		m.last[key] = r.Offset
		return true
	})
}

// scanKeys calls take for each record in [from, to) that has a key and was not aborted. It returns
// the offset of the first for which take returns false, or else to.
func scanKeys(ctx context.Context, lg *log.Log, from, to int64, aborted func(batch.Batch) bool, take func(batch.Record) bool) (int64, error) {
	add := func(r batch.Record) bool {
		if r.Offset >= from && r.Offset < to && r.Key != nil && !take(r) {
			to = r.Offset
		}
		return r.Offset < to
	}

	view := log.View{Copy: true} // checked copies, since a damaged key could supersede a good record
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
