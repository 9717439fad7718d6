package partition

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const commandVersion = 1

// command is the data of an entry that takes no offset: the version and kind as
// a byte each, then two varints.
type command struct {
	kind commandKind
	// For moveStart, the new start. For planCompaction, the plan's end.
	offset int64
	// For planCompaction, the plan's horizon. For compacted, the offset of the
	// first tombstone that was kept.
	tombstones int64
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
)

func (c command) encode() []byte {
	return appendVarints([]byte{commandVersion, byte(c.kind)}, c.offset, c.tombstones)
}

func decodeCommand(data []byte) (command, error) {
	if len(data) < 2 {
		return command{}, errMalformed
	}
	if data[0] != commandVersion {
		return command{}, fmt.Errorf("it has version %d, and this build reads version %d", data[0], commandVersion)
	}
	kind := commandKind(data[1])
	if kind < barrier || kind > compacted {
		return command{}, fmt.Errorf("its kind %d is unknown to this build", kind)
	}
	in := varints{rest: data[2:]}
	c := command{kind: kind, offset: in.next(), tombstones: in.next()}
	return c, in.finish()
}

var errMalformed = errors.New("it is malformed")

func appendVarints(dst []byte, values ...int64) []byte {
	for _, v := range values {
		dst = binary.AppendVarint(dst, v)
	}
	return dst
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

func (in *varints) finish() error {
	if in.failed || len(in.rest) > 0 {
		return errMalformed
	}
	return nil
}
