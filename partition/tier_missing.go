package partition

import (
	"errors"
	"fmt"
	"time"

	"github.com/raftwood/raftwood/partition/remote"
)

// missingTime is how long the status tells of a missing object after a read last needed it.
const missingTime = time.Minute

// missingObject is the last object that the catalog lists and a read did not find.
//
// The partition never gives its records up by itself. An object that was swept before a rollback
// looks the same as one that has yet to be copied to a new store, so only an operator can tell.
type missingObject struct {
	remote.Missing
	at time.Time
}

func (m *missingObject) recent() bool { return m != nil && time.Since(m.at) < missingTime }

// noteMissing takes the error of any read.
func (p *Partition) noteMissing(err error) {
	missing, ok := errors.AsType[remote.Missing](err)
	if !ok {
		return
	}
	if _, err := p.storeOwner(); err != nil {
		return // the records may well be in the cluster's own store
	}
	if last := p.missing.Swap(&missingObject{missing, time.Now()}); !last.recent() {
		p.logger.Error("records cannot be read", "partition", p.name, "cause", missing)
	}
}

// missingError returns what an operator must know of a missing object above the log start offset, or nil.
func (p *Partition) missingError(start int64) error {
	m := p.missing.Load()
	if !m.recent() || m.End <= start {
		return nil
	}
	return fmt.Errorf("%w: copy the object back, or give the records up with DeleteRecords", m.Missing)
}
