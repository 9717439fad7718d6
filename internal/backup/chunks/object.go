package chunks

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

const (
	chunksFolder = "chunks/"

	// An object is the magic, a codec, the chunk's length and the chunk.
	magic       = "RWC1"
	headerBytes = 9
	codecNone   = 0
	codecZstd   = 1
)

type nonce [8]byte

// Copy is one object that holds a chunk. Its key is never written twice, so a deletion that
// arrives late cannot hit a chunk that has been stored again.
type Copy struct {
	ref   Ref
	nonce nonce
}

func newCopy(ref Ref) Copy {
	c := Copy{ref: ref}
	_, _ = rand.Read(c.nonce[:]) // It never fails.
	return c
}

func (c Copy) name() string { return fmt.Sprintf("%s-%x", c.ref, c.nonce) }

func (c Copy) key(prefix string) string {
	name := c.name()
	return prefix + chunksFolder + name[:2] + "/" + name
}

func parseName(name string) (c Copy, ok bool) {
	ref, rest, _ := strings.Cut(name, "-")
	suffix, err := hex.DecodeString(rest)
	copy(c.nonce[:], suffix)
	return c, err == nil && c.ref.UnmarshalText([]byte(ref)) == nil && c.name() == name
}

func parseKey(prefix, key string) (Copy, bool) {
	c, ok := parseName(path.Base(key))
	return c, ok && c.key(prefix) == key
}

// The options are constants, so neither constructor fails.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(MaxBytes))
		return d
	})
)

// readObject returns the checked contents of an object. It reads a bad one twice, since the damage
// may have happened on the way.
func readObject(ctx context.Context, store objects.Store, key string, ref Ref) (data []byte, err error) {
	for range 2 {
		var object []byte
		if object, err = store.Get(ctx, key); errors.Is(err, objects.ErrNotFound) {
			return nil, fmt.Errorf("%w: %s: %w", ErrDamaged, key, objects.ErrNotFound)
		} else if err != nil {
			return nil, fmt.Errorf("reading %s from %s: %w", key, store, err)
		}
		if data, err = decode(object, ref); err == nil {
			return data, nil
		}
	}
	return nil, fmt.Errorf("%w: %s: %w", ErrDamaged, key, err)
}

func encode(data []byte) []byte {
	object := append(append(make([]byte, 0, headerBytes+len(data)), magic...), codecZstd)
	object = binary.BigEndian.AppendUint32(object, uint32(len(data)))
	if object = compressor().EncodeAll(data, object); len(object) >= headerBytes+len(data) || len(data) == 0 {
		object[len(magic)] = codecNone
		object = append(object[:headerBytes], data...)
	}
	return object
}

func decode(object []byte, ref Ref) (data []byte, err error) {
	if len(object) < headerBytes || !bytes.HasPrefix(object, []byte(magic)) {
		return nil, errors.New("it has no chunk header")
	}
	codec, size, data := object[len(magic)], binary.BigEndian.Uint32(object[len(magic)+1:]), object[headerBytes:]
	if codec > codecZstd || size > MaxBytes {
		return nil, errors.New("its header is invalid")
	}
	if codec == codecZstd {
		if data, err = decompressor().DecodeAll(data, make([]byte, 0, size)); err != nil {
			return nil, fmt.Errorf("it does not decompress: %w", err)
		}
	}
	if len(data) != int(size) || RefOf(data) != ref {
		return nil, errors.New("its checksum does not match")
	}
	return data, nil
}
