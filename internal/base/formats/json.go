package formats

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// JSON is a format of one byte for its version, and then a JSON value.
type JSON struct {
	Name    string // of the data, for errors
	Version byte
}

// Encode takes only a value that encoding/json cannot refuse.
func (f JSON) Encode(v any) []byte {
	data, _ := json.Marshal(v)
	return append([]byte{f.Version}, data...)
}

// Decode passes over the fields that a later release has added.
func (f JSON) Decode(data []byte, into any) error {
	if err := f.checkVersion(data); err != nil {
		return err
	}
	return json.Unmarshal(data[1:], into)
}

// DecodeExactly refuses an unknown field. A replica that passed over one would differ
// from the others.
func (f JSON) DecodeExactly(data []byte, into any) error {
	if err := f.checkVersion(data); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data[1:]))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	if extra := int64(len(data)-1) - decoder.InputOffset(); extra > 0 {
		return fmt.Errorf("%s has %d bytes after its end", f.Name, extra)
	}
	return nil
}

func (f JSON) checkVersion(data []byte) error {
	if len(data) == 0 || data[0] != f.Version {
		return fmt.Errorf("%s has format version %v, and this broker reads version %d", f.Name, data[:min(len(data), 1)], f.Version)
	}
	return nil
}
