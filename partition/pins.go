package partition

import (
	"maps"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// maxPins limits the backups that read a partition at the same time.
const maxPins = 16

// pins hold compaction and retention back for backups. They are not replicated, and nothing relies on
// them for correctness: Export finds out by itself whether what it is asked for has gone.
type pins struct {
	mu      sync.Mutex
	byOwner map[uint64]pin
}

type pin struct {
	keep  int64
	until time.Time
}

// Pin keeps this replica, for so long, from planning a compaction and from deleting the records from an
// offset on. DeleteRecords still moves the start, but the segments stay for Export. Pin replaces the
// owner's earlier pin, and with no life removes it. Only the leader takes a pin.
func (p *Partition) Pin(owner uint64, keep int64, life time.Duration) error {
	p.pins.mu.Lock()
	defer p.pins.mu.Unlock()
	if life <= 0 {
		delete(p.pins.byOwner, owner)
		return nil
	}
	if _, err := p.serving(-1); err != nil {
		return err
	}
	p.pins.dropLapsed()
	if _, renewed := p.pins.byOwner[owner]; !renewed && len(p.pins.byOwner) >= maxPins {
		return kafkaerr.New(kerr.PolicyViolation, "%d backups are reading %s, which is the limit", maxPins, p.name)
	}
	if p.pins.byOwner == nil {
		p.pins.byOwner = map[uint64]pin{}
	}
	p.pins.byOwner[owner] = pin{keep, time.Now().Add(life)}
	return nil
}

// Pinned reports whether an owner's pin is in force.
func (p *Partition) Pinned(owner uint64) bool {
	p.pins.mu.Lock()
	defer p.pins.mu.Unlock()
	p.pins.dropLapsed()
	_, ok := p.pins.byOwner[owner]
	return ok
}

// first returns the least offset that a pin keeps, and whether there is any pin.
func (all *pins) first() (keep int64, pinned bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.dropLapsed()
	keep = math.MaxInt64
	for _, one := range all.byOwner {
		keep = min(keep, one.keep)
	}
	return keep, len(all.byOwner) > 0
}

func (all *pins) dropLapsed() {
	maps.DeleteFunc(all.byOwner, func(_ uint64, one pin) bool { return time.Now().After(one.until) })
}

// unpinned lowers an offset below which records are to be deleted, so that no pin needs them.
func (p *Partition) unpinned(below int64) int64 {
	keep, _ := p.pins.first()
	return min(below, keep)
}
