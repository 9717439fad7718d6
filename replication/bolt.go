package replication

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/raftwood/raftwood/internal/base/iolock"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

const boltPageBytes = 4096

// boltFile holds sealed records under numeric keys. It reports damage as
// log.ErrDamaged, where Bolt itself would panic or quietly forget a commit.
type boltFile struct {
	space *diskSpace
	path  string

	mu       iolock.RWMutex // held for writing by transactions that write
	store    *raftboltdb.BoltStore
	writable bool  // false from a failed commit until the file has been opened again
	broken   error // set by a panic, which may have left Bolt's locks held
}

// openBolt opens a file, or creates it.
func openBolt(space *diskSpace, path string) (*boltFile, error) {
	if err := checkBoltRoots(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	b := &boltFile{space: space, path: path}
	if err := b.update(nil); err != nil {
		_ = b.close()
		return nil, err
	}
	return b, nil
}

// reopen discards Bolt's in-memory state. Opening for writing commits a transaction.
func (b *boltFile) reopen(writable bool) (err error) {
	if b.store != nil {
		_ = b.store.Close() // it has nothing to write
	}
	b.store, err = raftboltdb.New(raftboltdb.Options{
		Path:        b.path,
		BoltOptions: &bbolt.Options{PageSize: boltPageBytes, Timeout: time.Second, ReadOnly: !writable},
	})
	return err
}

// secureRoots writes and syncs both meta pages again. After a failed sync, the page cache may hold a newer
// meta page than the disk. The next commit would then overwrite pages that the disk's meta page still
// refers to.
func (b *boltFile) secureRoots() error {
	file, err := b.space.cfg.FS.Open(b.path, vfs.ReadWrite)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	roots := make([]byte, 2*boltPageBytes)
	n, err := file.ReadAt(roots, 0)
	if err == nil || err == io.EOF {
		_, err = file.WriteAt(roots[:n], 0)
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// checkBoltRoots checks both of the file's meta pages. With the newer one
// damaged, Bolt would open the older, and so forget a vote or an entry.
func checkBoltRoots(path string) error {
	const metaAt, pagesAt, sumAt, metaBytes = 16, 40, 56, 64
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	for page := range int64(2) {
		var meta [metaBytes]byte
		if _, err := file.ReadAt(meta[:], page*boltPageBytes+metaAt); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		sum := fnv.New64a()
		sum.Write(meta[:sumAt])
		if sum.Sum64() != binary.NativeEndian.Uint64(meta[sumAt:]) {
			return fmt.Errorf("meta page %d has a bad checksum: %w", page, log.ErrDamaged)
		}
		if binary.NativeEndian.Uint64(meta[pagesAt:]) > uint64(info.Size()/boltPageBytes) {
			return fmt.Errorf("the file is cut off: %w", log.ErrDamaged)
		}
	}
	return nil
}

// guard runs a Bolt call, and turns its panic or memory fault into an error.
func (b *boltFile) guard(call func() error) (err error) {
	if b.broken != nil {
		return b.broken
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s: %v: %w", b.path, cause, log.ErrDamaged)
		}
	}()
	return call()
}

// update runs a transaction, or with nil only makes the file ready for one.
func (b *boltFile) update(call func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.guard(func() error {
		err := b.space.withReserve(func() error { return b.attempt(call) })
		if err != nil && call != nil {
			_ = b.reopen(false) // keeps reads working; if this fails, they report it
		}
		return err
	})
	if errors.Is(err, log.ErrDamaged) {
		b.broken = err
	}
	return err
}

func (b *boltFile) attempt(call func() error) (err error) {
	disk := b.space.cfg.FS
	if !b.writable {
		if err = b.secureRoots(); err == nil {
			err = disk.CommitBolt(b.path, func() error { return b.reopen(true) })
		}
	}
	if err == nil && call != nil {
		err = disk.CommitBolt(b.path, call)
	}
	b.writable = err == nil
	return err
}

// get returns a record, or fs.ErrNotExist.
func (b *boltFile) get(key uint64) ([]byte, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.store == nil && b.broken == nil {
		return nil, fmt.Errorf("%s could not be opened again after a failed write", b.path)
	}
	var record raft.Log
	err := b.guard(func() error { return b.store.GetLog(key, &record) })
	switch {
	case errors.Is(err, raft.ErrLogNotFound):
		return nil, fs.ErrNotExist
	case errors.Is(err, log.ErrClosed):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%s: record %d: %w: %w", b.path, key, err, log.ErrDamaged)
	case record.Index != key:
		return nil, fmt.Errorf("%s: record %d is misplaced: %w", b.path, key, log.ErrDamaged)
	}
	payload, err := unseal(record.Data)
	if err != nil {
		return nil, fmt.Errorf("%s: record %d: %w", b.path, key, err)
	}
	return payload, nil
}

// put stores all the records in one durable transaction.
func (b *boltFile) put(records map[uint64][]byte) error { return b.putAs(plainVersion, records) }

func (b *boltFile) putAs(version uint16, records map[uint64][]byte) error {
	logs := make([]*raft.Log, 0, len(records))
	for key, payload := range records {
		logs = append(logs, &raft.Log{Index: key, Data: seal(version, payload)})
	}
	return b.update(func() error { return b.store.StoreLogs(logs) })
}

// remove deletes the keys from first through last.
func (b *boltFile) remove(first, last uint64) error {
	return b.update(func() error { return b.store.DeleteRange(first, last) })
}

func (b *boltFile) close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.broken != nil {
		return nil
	}
	if b.broken = log.ErrClosed; b.store == nil {
		return nil
	}
	return b.store.Close()
}
