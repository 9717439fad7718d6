package delayq

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/raftwood/raftwood/internal/base/formats"
)

// formatVersion leads every cursor, note and saved state. The rest is varints.
const formatVersion = formats.Delays

var errMalformed = errors.New("it is malformed")

func put(to []byte, values ...int64) []byte {
	for _, v := range values {
		to = binary.AppendVarint(to, v)
	}
	return to
}

// decoder gives zeros after a failure, which finish reports.
type decoder struct {
	rest []byte
	err  error
}

func decode(data []byte) *decoder {
	in := &decoder{rest: data}
	if version := in.next(); in.err == nil && version != formatVersion {
		in.err = fmt.Errorf("it has version %d, and this build reads version %d", version, formatVersion)
	}
	return in
}

func (in *decoder) next() int64 {
	v, n := binary.Varint(in.rest)
	if !in.require(n > 0) {
		return 0
	}
	in.rest = in.rest[n:]
	return v
}

// count reads the length of a list whose items take at least a byte.
func (in *decoder) count() int {
	if n := in.next(); in.require(n >= 0 && n <= int64(len(in.rest))) {
		return int(n)
	}
	return 0
}

func (in *decoder) bytes() []byte {
	n := in.count()
	value := in.rest[:n]
	in.rest = in.rest[n:]
	return value
}

func (in *decoder) require(sound bool) bool {
	if !sound && in.err == nil {
		in.err = errMalformed
	}
	return in.err == nil
}

func (in *decoder) finish(what string) error {
	if !in.require(len(in.rest) == 0) {
		return fmt.Errorf("cannot read the %s: %w", what, in.err)
	}
	return nil
}
