package store

import "github.com/raftwood/raftwood/internal/base/formats"

var format = formats.JSON{Name: "queue data", Version: formats.Queues}

// Encode returns a command, a snapshot or a message between brokers.
func Encode(v any) []byte { return format.Encode(v) }

// Decode reads a message, and passes over the fields that a later release has added.
func Decode(data []byte, into any) error { return format.Decode(data, into) }

// DecodeExactly reads a command or a snapshot. It refuses a field that it does not know.
func DecodeExactly(data []byte, into any) error { return format.DecodeExactly(data, into) }
