package delayq

import (
	"fmt"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/base/formats"
)

// formatVersion leads every cursor, note and saved state. The rest is varints.
const formatVersion = formats.Delays

// decode returns a reader of the fields that follow the version.
func decode(data []byte) *codec.Reader {
	in := codec.NewReader(data)
	in.Version(formatVersion)
	return in
}

// finish returns the reader's failure, if any, as an error that names what was read.
func finish(in *codec.Reader, what string) error {
	if err := in.Finish(); err != nil {
		return fmt.Errorf("cannot read the %s: %w", what, err)
	}
	return nil
}
