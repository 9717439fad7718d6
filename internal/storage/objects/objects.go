// Package objects is the one interface through which Raftwood reaches an object store, for
// tiered storage and for backups. It has the back end for a folder, and links no network code.
package objects

import (
	"context"
	"errors"
	"iter"
	"time"
)

// MaxBytes is the size of the largest object. One request stores it, so no store is left with
// the parts of an unfinished upload.
const MaxBytes = 128 << 20

// ErrNotFound is wrapped by the error for a key that has no object.
var ErrNotFound = errors.New("the object does not exist")

// Store holds objects by key. A key is a path with slashes, whose parts are made of ASCII letters,
// digits and "-_.", and do not begin with a dot. It has at most MaxKeyBytes. No key may be the
// folder of another, or differ from another only in case. Nor may a name begin with that of a
// folder beside it and then "-" or ".", since servers disagree on which sorts first.
//
// Every call sees all the calls that succeeded before it began. A Put or Delete that fails may
// still take effect, even later. So may an earlier attempt of one that succeeded, which matters
// only to a caller that uses a key again. A store does not vouch for the bytes that it returns,
// so the caller needs checksums of its own.
//
// The methods are safe for concurrent use. They return when their context ends or the store
// stalls, and touch no slice of the caller's afterwards.
type Store interface {
	// Put creates or replaces an object, whole or not at all. It is durable on return.
	Put(ctx context.Context, key string, data []byte) error
	// Get returns a whole object.
	Get(ctx context.Context, key string) ([]byte, error)
	// ReadAt fills into from a position. If the object ends too soon, the error wraps
	// io.ErrUnexpectedEOF. With an empty into, it does not reach the store.
	ReadAt(ctx context.Context, key string, into []byte, position int64) error
	// List yields the objects whose keys begin with prefix and sort after the key given, in
	// ascending order of their bytes. An error is the last thing yielded.
	List(ctx context.Context, prefix, after string) iter.Seq2[Object, error]
	// Delete removes objects. A key that has none is no error.
	Delete(ctx context.Context, keys ...string) error
	// String names the store for messages, without credentials.
	String() string
}

// Object is an item of a listing.
type Object struct {
	Key      string
	Bytes    int64
	Modified time.Time // by the store's clock
}
