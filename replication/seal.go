package replication

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/log"
)

// The versions of the records and small files that this package stores.
const (
	plainVersion uint16 = 1
	// leveledVersion marks an identity with a feature level, and a checkpoint with timestamps in its
	// terms. A release of level 1 would overlook the new fields, but refuses this version, and with it the
	// data folder.
	leveledVersion uint16 = formats.Replication
)

// errVersion is not damage: the data is intact, and must be left alone.
var errVersion = errors.New("it was written by a later version of Raftwood")

// seal wraps payload as: version (2 bytes), payload, CRC-32C of both.
func seal(version uint16, payload ...[]byte) []byte {
	size := 6
	for _, part := range payload {
		size += len(part)
	}
	sealed := binary.LittleEndian.AppendUint16(make([]byte, 0, size), version)
	for _, part := range payload {
		sealed = append(sealed, part...)
	}
	return binary.LittleEndian.AppendUint32(sealed, log.Checksum(sealed))
}

// unseal returns the payload, log.ErrDamaged or errVersion.
func unseal(sealed []byte) ([]byte, error) {
	end := len(sealed) - 4
	if end < 2 || log.Checksum(sealed[:end]) != binary.LittleEndian.Uint32(sealed[end:]) {
		return nil, fmt.Errorf("bad checksum: %w", log.ErrDamaged)
	}
	if version := binary.LittleEndian.Uint16(sealed); version != plainVersion && version != leveledVersion {
		return nil, fmt.Errorf("format version %d: %w", version, errVersion)
	}
	return sealed[2:end], nil
}

// pack appends the little-endian form of a fixed-size value, or slice of them.
func pack(to []byte, value any) []byte {
	to, err := binary.Append(to, binary.LittleEndian, value)
	if err != nil {
		panic(err) // value's type has no fixed size
	}
	return to
}

// unpack fills value from the start of data, and returns the rest.
func unpack(data []byte, value any) ([]byte, error) {
	n, err := binary.Decode(data, binary.LittleEndian, value)
	return data[n:], err
}

// packExtended is pack for a value whose last bytes are a field of feature level 2. It
// leaves them out if they are zero, which gives the form of level 1.
func packExtended(value any, extension int) []byte {
	return bytes.TrimSuffix(pack(nil, value), make([]byte, extension))
}

// unpackExtended reads either form that packExtended gives.
func unpackExtended(data []byte, value any, extension int) error {
	if len(data) == binary.Size(value)-extension {
		data = append(slices.Clip(data), make([]byte, extension)...)
	}
	_, err := unpack(data, value)
	return err
}

// unpackSlice reads count values, allocating no more than data can fill.
func unpackSlice[T any](data []byte, count uint32) ([]T, []byte, error) {
	if int64(count)*int64(binary.Size(new(T))) > int64(len(data)) {
		return nil, nil, fmt.Errorf("%d bytes cannot hold %d items", len(data), count)
	}
	values := make([]T, count)
	rest, err := unpack(data, values)
	return values, rest, err
}
