package dataapi

import "github.com/raftwood/raftwood/internal/kafka/batch"

// Traffic counts the records that pass through a broker. Its methods must be cheap.
type Traffic interface {
	Written(topic string, records, bytes int)
	Read(topic string, records, bytes int)
}

func (p *production) countWritten(q queuedBatch) {
	if traffic := p.backend.Traffic; traffic != nil {
		traffic.Written(q.topic, int(q.batch.Count()), len(q.batch))
	}
}

func (s *source) countRead(traffic Traffic) {
	if traffic == nil || s.records == nil {
		return
	}
	records := 0
	for _, data := range s.records.Batches {
		if b := batch.Batch(data); !b.IsControl() {
			records += int(b.Count())
		}
	}
	traffic.Read(s.topic, records, s.records.Bytes)
}

// ErrorCode returns the first error code in the response, or 0.
func (f *fetch) ErrorCode() int16 {
	for _, s := range f.sources {
		if s.err != nil {
			return errorCode(s.err, f.req.Version >= fetchStorageError)
		}
	}
	return f.errorCode
}
