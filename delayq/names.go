package delayq

import (
	"crypto/sha256"
	"slices"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// names is the part of a state that knows records by their ids, and schedules by their names.
//
// One rule orders all changes to a name: when a change commits, it withdraws whatever has that name
// at a lower offset, even in a transaction that is still open. So the highest offset wins, however
// late a transaction's marker arrives.
//
// The methods that a plain state calls accept a nil receiver.
type names struct {
	salt salt
	// ids has the latest offset of each id. One that is no longer cancellable means nothing, and
	// stays until sweepIDs finds it.
	ids       idIndex
	schedules map[digest]*schedule

	// The rest is not saved.

	ticking       map[int64]*schedule // by schedule.sealed
	undecided     map[digest][]int64  // the records and declarations of open transactions, by offset
	openDeclared  map[int64]struct{}  // the offsets of those declarations
	declared      int64               // counts declarations, to wake the sealer
	swept, bucket int64               // how far sweepIDs has got, in departures and in buckets
}

// salt is a partition's secret, which its leader draws.
type salt [16]byte

func newNames(s salt) *names {
	return &names{
		salt: s, schedules: map[digest]*schedule{}, ticking: map[int64]*schedule{},
		undecided: map[digest][]int64{}, openDeclared: map[int64]struct{}{},
	}
}

// digest returns 128 bits of a salted SHA-256. No client knows the salt, so none can look for two
// names with one digest, or crowd a bucket of the index. By chance, two of maxPending ids share a
// digest with a probability below 1 in 10^23.
func (n *names) digest(name []byte, ofSchedule bool) digest {
	var buffer [len(n.salt) + 1 + delaymsg.MaxIDBytes]byte
	if copy(buffer[:], n.salt[:]); ofSchedule {
		buffer[len(n.salt)] = 1
	}
	sum := sha256.Sum256(append(buffer[:len(n.salt)+1], name...))
	return digestFrom(sum[:])
}

// namedChange is a record with an id, the declaration of a schedule, or the cancel of either.
type namedChange struct {
	key digest
	ticket
	declared *declaration
}

// isCancel relies on a record's due time being positive.
func (c namedChange) isCancel() bool { return c.due == 0 && c.declared == nil }

func (n *names) changeOf(d directive, offset, now int64) namedChange {
	c := namedChange{ticket: ticket{offset: offset}}
	c.key = n.digest(d.name, d.header == delaymsg.Schedule || d.header == delaymsg.CancelSchedule)
	if d.isDelay() {
		c.due = d.due(now)
	} else if !d.isCancel() {
		c.declared = &declaration{string(d.name), d.timing}
	}
	return c
}

// await notes changes whose transaction is open. Their offsets must be above all earlier ones.
func (n *names) await(changes []namedChange) {
	for _, c := range changes {
		if !c.isCancel() {
			n.undecided[c.key] = append(n.undecided[c.key], c.offset)
		}
		if c.declared != nil {
			n.openDeclared[c.offset] = struct{}{}
		}
	}
}

func (n *names) setUndecided(key digest, offsets []int64) {
	if len(offsets) > 0 {
		n.undecided[key] = offsets
	} else if delete(n.undecided, key); len(n.undecided) == 0 {
		n.undecided = map[digest][]int64{} // a map keeps the memory of its largest size
	}
}

// abortNamed follows the freeing of the transaction's tickets.
func (s *state) abortNamed(changes []namedChange) {
	keys := map[digest]struct{}{}
	for _, c := range changes {
		if keys[c.key] = struct{}{}; c.declared != nil {
			s.records.free(c.offset)
			delete(s.names.openDeclared, c.offset)
		}
	}
	for key := range keys {
		s.names.setUndecided(key, slices.DeleteFunc(s.names.undecided[key], func(offset int64) bool { return !s.records.isCancellable(offset) }))
	}
}

func (s *state) commitNamed(c namedChange, now int64) {
	n, withdrew := s.names, false
	if waiting, ok := n.undecided[c.key]; ok {
		for ; len(waiting) > 0 && waiting[0] <= c.offset; waiting = waiting[1:] {
			withdrew = waiting[0] < c.offset && s.cancel(waiting[0], now) || withdrew
		}
		n.setUndecided(c.key, waiting)
	}
	if old, ok := n.ids.get(c.key); ok && old < c.offset {
		withdrew = s.cancel(old, now) || withdrew
	}
	delete(n.openDeclared, c.offset)
	// A record or declaration that a later change has withdrawn is no longer cancellable.
	switch old := n.schedules[c.key]; {
	case c.declared != nil && s.records.claim(c.offset):
		s.declare(c, now)
	case old != nil && old.offset < c.offset:
		s.deleteSchedule(old)
		withdrew = true
	case s.records.isCancellable(c.offset):
		n.ids.put(c.key, c.offset)
	}
	if withdrew && c.isCancel() { // its sender knows no offset but the cancel's own
		s.cancels.add(cancellation{offset: c.offset, by: s.records.end - 1, at: now})
	}
}

// find returns the offset of the committed record with an id, if that can still be cancelled.
func (s *state) find(id []byte) (offset int64, found bool) {
	if s.names == nil {
		return 0, false
	}
	offset, found = s.names.ids.get(s.names.digest(id, false))
	return offset, found && s.records.isCancellable(offset)
}

const (
	// A bucket is checked for every departuresPerBucket records that are released or cancelled.
	// So in a steady flow, no more than about a quarter of the entries are stale.
	departuresPerBucket = bucketEntries / 8
	// sweepBuckets is how many buckets one call checks, so that it holds the lock only briefly.
	sweepBuckets = 32
)

// sweepIDs removes some stale entries from the index, and reports whether to call it again. No
// entry's outcome depends on it, so replicas need not keep in step.
func (s *state) sweepIDs() (more bool) {
	n, departures := s.names, s.released+s.cancelled
	if n == nil || n.ids.count == 0 || n.swept >= departures {
		return false
	}
	buckets := int64(len(n.ids.buckets))
	n.swept = max(n.swept, departures-buckets*departuresPerBucket) // one whole pass is enough
	for range sweepBuckets {
		n.bucket = (n.bucket + 1) % buckets
		n.ids.retain(int(n.bucket), s.records.isCancellable)
		n.swept += departuresPerBucket
	}
	if more = n.swept < departures && n.ids.count > 0; !more {
		n.swept = departures
		n.ids.shrink()
	}
	return more
}
