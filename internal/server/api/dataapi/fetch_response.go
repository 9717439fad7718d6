package dataapi

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/raftwood/raftwood/internal/kafka/tiermsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// Tagged fields.
const (
	tagBrokers = 0 // of the response
	tagLeader  = 1 // of a partition
)

// AppendTo encodes the response as kmsg would, but around the batches, which
// kmsg would have to copy. A test holds the two to the same bytes.
func (f *fetch) AppendTo(r *wire.Reply) {
	e := fetchEncoder{Reply: r, flexible: f.req.IsFlexible()}
	e.int32(0) // throttle time
	if f.req.Version >= fetchSessions {
		e.int16(f.errorCode)
		e.int32(f.sessionID)
	}
	topics := 0
	for rest := f.sources; len(rest) > 0; rest = rest[sameTopic(rest):] {
		topics++
	}
	e.length(topics)
	for rest := f.sources; len(rest) > 0; {
		n := sameTopic(rest)
		if ref := rest[0].ref; ref.byID {
			e.Bytes = kbin.AppendUuid(e.Bytes, ref.id)
		} else {
			e.string(ref.name)
		}
		e.length(n)
		for i := range n {
			f.appendSource(e, rest[i])
		}
		e.noTags()
		rest = rest[n:]
	}
	if len(f.leaders) == 0 {
		e.noTags()
		return
	}
	e.onlyTag(tagBrokers, func(e fetchEncoder) {
		e.length(len(f.leaders))
		for _, b := range f.leaders {
			e.int32(b.ID)
			e.string(b.Host)
			e.int32(b.Port)
			if b.Rack == "" {
				e.length(-1)
			} else {
				e.string(b.Rack)
			}
			e.noTags()
		}
	})
}

// sameTopic returns how many sources at the start share a topic.
func sameTopic(sources []*source) int {
	n := 1
	for n < len(sources) && sources[n].ref == sources[0].ref {
		n++
	}
	return n
}

func (f *fetch) appendSource(e fetchEncoder, s *source) {
	e.int32(s.asked.Partition)
	e.int16(errorCode(s.err, f.req.Version >= fetchStorageError))
	e.int64(s.offsets.HighWatermark)
	e.int64(s.offsets.LastStable)
	if f.req.Version >= fetchStartOffset {
		e.int64(s.offsets.Start)
	}
	s.appendAborted(e)
	if s.readFrom != nil && s.err == nil { // the request has a rack, so its version has this field
		e.int32(*s.readFrom)
	} else if f.req.Version >= fetchReadReplica {
		e.int32(-1)
	}
	if s.records == nil {
		e.length(0) // never null, which librdkafka rejects
	} else {
		e.length(s.records.Bytes)
		e.Splice(s.records.Batches)
	}
	if s.loading && s.err == nil && f.req.MaxWaitMillis <= 0 && e.flexible {
		e.onlyTag(tiermsg.LoadingTag, func(fetchEncoder) {})
		return
	}
	if s.leader == nil {
		e.noTags()
		return
	}
	e.onlyTag(tagLeader, func(e fetchEncoder) {
		e.int32(s.leader.ID)
		e.int32(s.leader.Epoch)
		e.noTags()
	})
}

func (s *source) appendAborted(e fetchEncoder) {
	switch {
	case !s.committed:
		e.length(-1)
	case s.records == nil:
		e.length(0)
	default:
		e.length(len(s.records.Aborted))
		for _, a := range s.records.Aborted {
			e.int64(a.ProducerID)
			e.int64(a.FirstOffset)
			e.noTags()
		}
	}
}

// Release unpins the mapped batches.
func (f *fetch) Release() {
	for _, s := range f.sources {
		s.release()
	}
}

type fetchEncoder struct {
	*wire.Reply
	flexible bool
}

func (e fetchEncoder) int16(v int16) { e.Bytes = kbin.AppendInt16(e.Bytes, v) }
func (e fetchEncoder) int32(v int32) { e.Bytes = kbin.AppendInt32(e.Bytes, v) }
func (e fetchEncoder) int64(v int64) { e.Bytes = kbin.AppendInt64(e.Bytes, v) }

// length starts an array or a run of bytes; -1 is null.
func (e fetchEncoder) length(n int) {
	if e.flexible {
		e.Bytes = kbin.AppendUvarint(e.Bytes, uint32(n+1))
	} else {
		e.int32(int32(n))
	}
}

func (e fetchEncoder) string(s string) {
	if e.flexible {
		e.Bytes = kbin.AppendCompactString(e.Bytes, s)
	} else {
		e.Bytes = kbin.AppendString(e.Bytes, s)
	}
}

// onlyTag ends a struct with one tagged field.
func (e fetchEncoder) onlyTag(tag uint32, encode func(fetchEncoder)) {
	field := fetchEncoder{Reply: new(wire.Reply), flexible: true}
	encode(field)
	e.Bytes = kbin.AppendUvarint(kbin.AppendUvarint(append(e.Bytes, 1), tag), uint32(len(field.Bytes)))
	e.Bytes = append(e.Bytes, field.Bytes...)
}

func (e fetchEncoder) noTags() {
	if e.flexible {
		e.Bytes = append(e.Bytes, 0)
	}
}
