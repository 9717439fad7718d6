package partition

import "github.com/raftwood/raftwood/internal/base/codec"

// JobsBelow returns the offset after the last batch with job headers. If the log has none, it is at
// most the log start offset.
func (p *Partition) JobsBelow() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.jobsBelow
}

// appendJobsBelow adds nothing for 0, which is the format of feature level 1. Any other offset is
// negated, which tells it from the private runs that follow.
func appendJobsBelow(out []byte, offset int64) []byte {
	if offset == 0 {
		return out
	}
	return codec.Append(out, -offset)
}

// cutJobsBelow reads what appendJobsBelow wrote, and returns the bytes after it.
func cutJobsBelow(data []byte) (offset int64, rest []byte) {
	in := codec.NewReader(data)
	if offset = -in.Int(); offset <= 0 || in.Err() != nil {
		return 0, data
	}
	return offset, in.Rest()
}
