package partition

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/raftwood/raftwood/internal/base/formats"
)

const commandVersion = formats.PartitionCommand

// command is the data of an entry that takes no offset: the version and kind as
// a byte each, two varints, and any payload.
type command struct {
	kind commandKind
	// For moveStart, the new start. For planCompaction, the plan's end.
	offset int64
	// For planCompaction, the plan's horizon. For compacted, the offset of the
	// first tombstone that was kept.
	tombstones int64
	payload    []byte // of the kinds from extensionNote on
}

type commandKind byte

const (
	// barrier changes nothing. Once it has committed, so has all before it.
	barrier commandKind = iota + 1
	moveStart
	planCompaction
	// compacted is never proposed. A replica writes it over a planCompaction in
	// its own log, as the last step of carrying the plan out.
	compacted
	extensionNote
	announceFed
	forgetFed
)

func (c command) encode() []byte {
	return append(appendVarints([]byte{commandVersion, byte(c.kind)}, c.offset, c.tombstones), c.payload...)
}

func decodeCommand(data []byte) (command, error) {
	if len(data) < 2 {
		return command{}, errMalformed
	}
	if data[0] != commandVersion {
		return command{}, fmt.Errorf("it has version %d, and this build reads version %d", data[0], commandVersion)
	}
	kind := commandKind(data[1])
	if kind < barrier || kind > forgetFed {
		return command{}, fmt.Errorf("its kind %d is unknown to this build", kind)
	}
	in := varints{rest: data[2:]}
	c := command{kind: kind, offset: in.next(), tombstones: in.next()}
	if kind >= extensionNote {
		c.payload, in.rest = in.rest, nil
	}
	return c, in.finish()
}

var errMalformed = errors.New("it is malformed")

func appendVarints(dst []byte, values ...int64) []byte {
	for _, v := range values {
		dst = binary.AppendVarint(dst, v)
	}
	return dst
}

func appendBytes(dst, value []byte) []byte {
	return append(appendVarints(dst, int64(len(value))), value...)
}

// varints reads a run of varints. After a failure it gives zeros, and finish
// reports it.
type varints struct {
	rest   []byte
	failed bool
}

func (in *varints) next() int64 {
	v, n := binary.Varint(in.rest)
	if n <= 0 || in.failed {
		in.failed = true
		return 0
	}
	in.rest = in.rest[n:]
	return v
}

// count reads the length of a list, which must lie in [least, most].
func (in *varints) count(least, most int) int {
	n := in.next()
	if n < int64(least) || n > int64(most) {
		in.failed = true
		return 0
	}
	return int(n)
}

// bytes reads what appendBytes wrote, without a copy.
func (in *varints) bytes() []byte {
	n := in.next()
	if n < 0 || n > int64(len(in.rest)) {
		in.failed = true
		return nil
	}
	value := in.rest[:n]
	in.rest = in.rest[n:]
	return value
}

func (in *varints) finish() error {
	if in.failed || len(in.rest) > 0 {
		return errMalformed
	}
	return nil
}
