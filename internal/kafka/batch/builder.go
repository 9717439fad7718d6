package batch

import "encoding/binary"

// maxRecordFraming covers a record's length, attributes, time, offset and header
// count, and the lengths of its key and value.
const maxRecordFraming = 5 + 1 + 1 + 5 + 5 + 5 + 5

// Builder copies records into an uncompressed batch that has no producer and
// one timestamp. The zero value is empty.
type Builder struct {
	batch         Batch
	count         int32
	jobs          bool
	body, headers []byte // scratch
}

// Header is a header for Builder.Add.
type Header struct {
	Name  string
	Value []byte
}

// BuiltBytes bounds what r adds to a Builder, without new headers.
func (r Record) BuiltBytes() int {
	return maxRecordFraming + len(r.Key) + len(r.Value) + len(r.headers)
}

// Bytes is the size of the batch so far.
func (b *Builder) Bytes() int { return max(len(b.batch), HeaderBytes) }

// Count is the number of records so far.
func (b *Builder) Count() int { return int(b.count) }

// Add copies r, with more headers, which replace any of the same names.
func (b *Builder) Add(r Record, set ...Header) {
	headers, count := b.headers[:0], len(set)
next:
	for name, value := range r.Headers() {
		for _, h := range set {
			if string(name) == h.Name {
				continue next
			}
		}
		headers = appendField(appendField(headers, name), value)
		b.jobs = b.jobs || isJobHeader(name)
		count++
	}
	for _, h := range set {
		headers = appendField(append(binary.AppendVarint(headers, int64(len(h.Name))), h.Name...), h.Value)
		b.jobs = b.jobs || isJobHeader(h.Name)
	}
	body := binary.AppendVarint(append(b.body[:0], 0, 0), int64(b.count))
	body = appendField(appendField(body, r.Key), r.Value)
	body = append(binary.AppendVarint(body, int64(count)), headers...)
	if b.batch == nil {
		b.batch = make(Batch, HeaderBytes)
	}
	b.batch, b.body, b.headers = appendField(b.batch, body), body, headers
	b.count++
}

// Finish returns at least one record, dated in Unix milliseconds, and empties
// the Builder.
func (b *Builder) Finish(now int64) Batch {
	built := b.batch
	built.putHeader(Producer{ID: -1, Epoch: -1, Sequence: -1}, b.count, now)
	built.putInt32(countAt, b.count)
	built.putInt64(maxTimeAt, now)
	if b.jobs {
		built.markJobs()
	}
	built.seal()
	*b = Builder{}
	return built
}
