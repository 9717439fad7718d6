package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/raftwood/raftwood/internal/formats"
)

// formatVersion is the first byte of all that Encode returns. JSON follows.
const formatVersion = formats.Queues

// Encode returns a command, a snapshot or a message between brokers.
func Encode(v any) []byte {
	data, _ := json.Marshal(v) // every type that is passed can be encoded
	return append([]byte{formatVersion}, data...)
}

// Decode reads a message, and passes over the fields that a later release has added.
func Decode(data []byte, into any) error {
	if err := checkVersion(data); err != nil {
		return err
	}
	return json.Unmarshal(data[1:], into)
}

// DecodeExactly reads a command or a snapshot. It refuses an unknown field, without
// which this replica would differ from the others.
func DecodeExactly(data []byte, into any) error {
	if err := checkVersion(data); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data[1:]))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil && decoder.InputOffset() != int64(len(data)-1) {
		return errors.New("queue data goes on after its end")
	}
	return err
}

func checkVersion(data []byte) error {
	if len(data) == 0 || data[0] != formatVersion {
		return fmt.Errorf("queue data has format version %v, and this broker reads version %d", data[:min(len(data), 1)], formatVersion)
	}
	return nil
}
