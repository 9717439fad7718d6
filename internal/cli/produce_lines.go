package cli

import (
	"bytes"
	"fmt"
	"io"
)

// lineFormat makes a record of each line.
type lineFormat struct {
	separator  separator
	keepEmpty  bool
	tombstones bool
	binary     bool
}

func (lineFormat) unit() string { return "line" }

func (f lineFormat) read(in io.Reader, to destination, send sendFunc) (int64, error) {
	return eachLine(in, to.limit, f.binary, func(number int64, line []byte) error {
		if len(line) == 0 && !f.keepEmpty {
			return nil
		}
		m := to.template
		m.Value = line
		if f.separator != "" {
			var found bool
			if m.Key, m.Value, found = bytes.Cut(line, []byte(f.separator)); !found {
				return fmt.Errorf("it has no key separator %q", f.separator)
			}
		}
		if f.tombstones && len(m.Value) == 0 {
			m.Value = nil
		}
		return send(number, m)
	})
}
