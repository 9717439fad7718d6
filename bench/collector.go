package bench

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

// A collector measures a run and audits its records. It does no I/O and reads no
// clock: all times are given, as the time since the run began.
type collector struct {
	scenario Scenario
	payloads payloads
	sent     []atomic.Uint64 // per partition: the next sequence number
	unsent   int64           // planned, but given up on; the generator's

	sendMu   sync.Mutex
	acks     meter
	failed   []seqSet // per partition
	failures int64
	firstErr error

	readMu  sync.Mutex
	reads   meter
	ledgers []ledger
	faults  Faults
}

func newCollector(s Scenario) *collector {
	return &collector{
		scenario: s,
		payloads: newPayloads(s.Size),
		sent:     make([]atomic.Uint64, s.Partitions),
		acks:     newMeter(s),
		failed:   make([]seqSet, s.Partitions),
		reads:    newMeter(s),
		ledgers:  make([]ledger, s.Partitions),
	}
}

// issue fills value with the partition's next payload.
func (c *collector) issue(value []byte, partition int32, due time.Duration) {
	c.payloads.fill(value, partition, c.sent[partition].Add(1)-1, due)
}

// answered takes the result of sending an issued value.
func (c *collector) answered(value []byte, partition int32, now time.Duration, err error) {
	seq, due := stampOf(value)
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	if err == nil {
		c.acks.record(due, now)
		return
	}
	if c.firstErr == nil {
		c.firstErr = err
	}
	c.failures++
	c.failed[partition].add(seq)
}

// received takes a value that was read back.
func (c *collector) received(value []byte, partition int32, now time.Duration) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	if !c.payloads.intact(value, partition) {
		c.faults.Corrupt++
		return
	}
	seq, due := stampOf(value)
	switch l := &c.ledgers[partition]; {
	case seq >= c.sent[partition].Load():
		c.faults.Corrupt++
	case l.has(seq):
		c.faults.Duplicated++
	default:
		if seq < l.next {
			c.faults.Reordered++
		}
		l.add(seq)
		c.reads.record(due, now)
	}
}

// missing counts the acknowledged records not read back so far. Every send must
// have been answered.
func (c *collector) missing() (n int64) {
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	c.readMu.Lock()
	defer c.readMu.Unlock()
	for partition := range c.ledgers {
		l := &c.ledgers[partition]
		n += int64(c.sent[partition].Load() - l.count)
		for seq := range c.failed[partition].all {
			if !l.has(seq) {
				n--
			}
		}
	}
	return n
}

// result may be called once sending and reading have stopped.
func (c *collector) result() *Result {
	r := &Result{Scenario: c.scenario, Produce: c.acks.flow(), Consume: c.reads.flow(), Faults: c.faults, firstErr: c.firstErr}
	r.Faults.Failed, r.Faults.Lost, r.Faults.Unsent = c.failures, c.missing(), c.unsent
	for partition := range c.sent {
		r.Sent += int64(c.sent[partition].Load())
	}
	return r
}

// A ledger holds the sequence numbers read from one partition, in memory that
// grows only with the gaps among them.
type ledger struct {
	next  uint64 // above the greatest
	count uint64
	gaps  seqSet // below next, and not read
}

func (l *ledger) has(seq uint64) bool { return seq < l.next && !l.gaps.has(seq) }

func (l *ledger) add(seq uint64) {
	l.count++
	if seq < l.next {
		l.gaps.remove(seq)
		return
	}
	for skipped := l.next; skipped < seq; skipped++ {
		l.gaps.add(skipped)
	}
	l.next = seq + 1
}

// seqSet is a sparse bit set, since gaps and failures come in runs.
type seqSet map[uint64]uint64

func (s seqSet) has(seq uint64) bool { return s[seq/64]&(1<<(seq%64)) != 0 }
func (s seqSet) remove(seq uint64)   { s[seq/64] &^= 1 << (seq % 64) }

func (s *seqSet) add(seq uint64) {
	if *s == nil {
		*s = seqSet{}
	}
	(*s)[seq/64] |= 1 << (seq % 64)
}

func (s seqSet) all(yield func(uint64) bool) {
	for word, set := range s {
		for ; set != 0; set &= set - 1 {
			if !yield(word*64 + uint64(bits.TrailingZeros64(set))) {
				return
			}
		}
	}
}
