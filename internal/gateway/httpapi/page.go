package httpapi

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/recordjson"
	"github.com/raftwood/raftwood/internal/kafka/routing"
)

// A page ends with the record that takes its JSON over one of these sizes. A reader holds
// one page at a time, and gets a large one only while the broker's buffers have room.
const (
	smallPage = 32 << 10
	largePage = 1 << 20
)

// An entry is a record, encoded once for all who read it. It never changes.
type entry struct {
	partition int32
	offset    int64
	json      []byte
	headers   []recordjson.Header
}

func newEntry(topic string, partition int32, r batch.Record) *entry {
	e := &entry{partition: partition, offset: r.Offset}
	for name, value := range r.Headers() {
		e.headers = append(e.headers, recordjson.Header{Key: string(name), Value: bytes.Clone(value)})
	}
	const framing = 128
	e.json = recordjson.Record{
		Topic: topic, Partition: partition, Offset: r.Offset, Key: r.Key, Value: r.Value, Headers: e.headers, Time: time.UnixMilli(r.Time),
	}.Append(make([]byte, 0, framing+len(topic)+r.BuiltBytes()))
	return e
}

func (e *entry) matches(filter *routing.Filter) bool {
	return filter == nil || filter.Match(func(yield func(string, []byte) bool) {
		for _, h := range e.headers {
			if !yield(h.Key, h.Value) {
				return
			}
		}
	})
}

// A gap is the offsets from one and below another that were deleted before they were read.
type gap struct {
	partition int32
	from, to  int64
}

func (g gap) append(dst []byte) []byte {
	return fmt.Appendf(dst, `{"partition":%d,"from":%d,"to":%d}`, g.partition, g.from, g.to)
}

// A page is what a reader gets at once. In a partition, a gap comes before any record.
type page struct {
	entries []*entry
	gaps    []gap
	more    bool // records are known to follow

	maxEntries, maxBytes int
	bytes                int
	paid                 int  // bytes that this broker's client port has charged to the reader
	large                bool // it counts against API.pages
}

func (p *page) empty() bool { return len(p.entries)+len(p.gaps) == 0 }
func (p *page) full() bool  { return len(p.entries) >= p.maxEntries || p.bytes >= p.maxBytes }

func (p *page) add(e *entry) {
	p.entries, p.bytes = append(p.entries, e), p.bytes+len(e.json)
}

// write sends the form that a read and a WebSocket's message share. It copies no large
// record, which many readers may be sent at once.
func (p *page) write(w io.Writer, after cursor) error {
	const framing = 256
	out := bufio.NewWriterSize(w, min(p.bytes+len(p.entries), smallPage)+framing) // whose first error stays
	head := append(out.AvailableBuffer(), `{"gaps":[`...)
	for i, g := range p.gaps {
		head = g.append(comma(head, i))
	}
	_, _ = out.Write(append(head, `],"records":[`...))
	for i, e := range p.entries {
		_, _ = out.Write(comma(out.AvailableBuffer(), i))
		_, _ = out.Write(e.json)
	}
	tail := after.append(append(out.AvailableBuffer(), `],"cursor":"`...))
	_, _ = out.Write(append(strconv.AppendBool(append(tail, `","more":`...), p.more), "}\n"...))
	return out.Flush()
}

func comma(dst []byte, index int) []byte {
	if index > 0 {
		return append(dst, ',')
	}
	return dst
}

// owed is what the page has yet to be charged to its reader's quota.
func (p *page) owed() int { return max(p.bytes-p.paid, 0) }
