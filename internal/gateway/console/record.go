package console

import (
	"bytes"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// A cut says how much of a record goes to the browser.
type cut struct{ keyBytes, valueBytes, headers, headerBytes int }

var (
	inList = cut{keyBytes: 256, valueBytes: 512, headers: 32, headerBytes: 256}
	inFull = cut{keyBytes: 4 << 10, valueBytes: 64 << 10, headers: 200, headerBytes: 1 << 10}
)

// An excerpt is the start of some bytes. The page decides how to show them.
type excerpt struct {
	Base64 []byte `json:"base64"`
	Size   int    `json:"size"` // of the whole
}

// excerptOf copies, and returns nil for null.
func excerptOf(b []byte, limit int) *excerpt {
	if b == nil {
		return nil
	}
	return &excerpt{bytes.Clone(b[:min(len(b), limit)]), len(b)}
}

type header struct {
	Key   *excerpt `json:"key"`
	Value *excerpt `json:"value"`
}

type record struct {
	Partition   int32    `json:"partition"`
	Offset      int64    `json:"offset"`
	Time        int64    `json:"time"` // Unix milliseconds; negative for none
	Key         *excerpt `json:"key"`
	Value       *excerpt `json:"value"`
	Headers     []header `json:"headers"`
	HeaderCount int      `json:"headerCount"`

	// rank stands for Time in merging partitions, and never steps back within one.
	rank int64
}

func (c cut) of(partition int32, r batch.Record) record {
	out := record{
		Partition: partition, Offset: r.Offset, Time: r.Time,
		Key: excerptOf(r.Key, c.keyBytes), Value: excerptOf(r.Value, c.valueBytes), Headers: []header{},
	}
	for name, value := range r.Headers() {
		if out.HeaderCount++; out.HeaderCount <= c.headers {
			out.Headers = append(out.Headers, header{excerptOf(name, c.headerBytes), excerptOf(value, c.headerBytes)})
		}
	}
	return out
}
