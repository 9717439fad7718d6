package delayq

import (
	"fmt"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/base/formats"
)

// A version leads every cursor, note and saved state. The rest is varints. formatVersion appends
// the fields of ids and schedules to those of plainVersion, and is written only if there are any.
const (
	plainVersion  = 1
	formatVersion = formats.Delays
)

// encodeVersion starts a cursor, note or saved state.
func encodeVersion(out []byte, named bool) []byte {
	if named {
		return codec.Append(out, formatVersion)
	}
	return codec.Append(out, plainVersion)
}

// decode returns a reader of the fields that follow the version, and whether those of ids and
// schedules are among them.
func decode(data []byte) (in *codec.Reader, named bool) {
	in = codec.NewReader(data)
	if named = codec.NewReader(data).Int() != plainVersion; named {
		in.Version(formatVersion)
	} else {
		in.Version(plainVersion)
	}
	return in, named
}

// finish returns the reader's failure, if any, as an error that names what was read.
func finish(in *codec.Reader, what string) error {
	if err := in.Finish(); err != nil {
		return fmt.Errorf("cannot read the %s: %w", what, err)
	}
	return nil
}
