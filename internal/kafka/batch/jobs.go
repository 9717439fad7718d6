package batch

import (
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// jobsBit is bit 14 of the attributes, far above those that Kafka uses. Clients pass over it.
const jobsBit = 0x40

// HasJobs reports whether a record may have an id or an expiry. Validate and Builder note that as
// they walk the records, so that a queue need not decode any other batch.
func (b Batch) HasJobs() bool { return b[attributesAt]&jobsBit != 0 }

// markJobs leaves the batch to be sealed.
func (b Batch) markJobs() { b[attributesAt] |= jobsBit }

func (r *Record) isJob() bool {
	for name := range r.Headers() {
		if isJobHeader(name) {
			return true
		}
	}
	return false
}

func isJobHeader[T string | []byte](name T) bool {
	return len(name) > 2 && name[1] == '-' &&
		(delaymsg.Is(name, queuemsg.JobID) || delaymsg.Is(name, queuemsg.ExpiresAt) || delaymsg.Is(name, queuemsg.TTL))
}
