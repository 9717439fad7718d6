// Package chunks keeps the content-addressed pieces of one cluster's backups in an object store.
// docs/reference/backup-format.md describes the keys and the bytes.
package chunks

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
)

// MaxBytes is the size of the largest chunk. It leaves room for a header in the largest object.
const MaxBytes = 127 << 20

// ErrDamaged is wrapped by the error for a chunk that is missing or has other bytes than its name says.
var ErrDamaged = errors.New("the backup is damaged")

// Ref names a chunk by the SHA-256 of its bytes. In JSON it is a string of 64 hexadecimal digits.
type Ref [sha256.Size]byte

// RefOf returns the name of the chunk with these bytes.
func RefOf(data []byte) Ref { return sha256.Sum256(data) }

func (r Ref) String() string { return hex.EncodeToString(r[:]) }

// MarshalText implements encoding.TextMarshaler.
func (r Ref) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, r[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Ref) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(r)) {
		return fmt.Errorf("a chunk's name has 64 hexadecimal digits, and not %d", len(text))
	}
	_, err := hex.Decode(r[:], text)
	return err
}

// Reader is what a restore needs of a Repository.
type Reader interface {
	// Get returns a chunk's bytes, checked against its name. They belong to the caller.
	Get(ctx context.Context, ref Ref) ([]byte, error)
}

// Writer is what a backup needs of a Repository.
type Writer interface {
	Reader
	// Put stores a chunk durably, unless it is there already. It does not keep data.
	Put(ctx context.Context, data []byte) (Ref, error)
	// Has reports whether a new backup may refer to a chunk without a Put. It does no I/O.
	Has(ref Ref) bool
}
