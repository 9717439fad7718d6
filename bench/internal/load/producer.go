package load

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// burstBytes go to one partition before the next, as with a keyless producer.
const burstBytes = 64 << 10

// A Burst is consecutive records for one partition, issued at one moment. Clocks
// are read and locks taken once a burst, which keeps a record cheap.
type Burst struct {
	Partition int
	Count     int
	Time      time.Time // when it was issued

	producer *producer
	phase    *phase
	stream   int
	seq      uint64        // of the first record
	number   int64         // of the first record, in its phase
	issued   time.Duration // Time, since the run began
	answered int
}

func (b *Burst) due(i int) time.Duration {
	if b.phase.rate == 0 {
		return b.issued
	}
	return b.phase.due(b.number + int64(i*b.producer.run.spec.Producers))
}

// Fill writes the value of record i, which has the spec's size.
func (b *Burst) Fill(i int, value []byte) {
	b.producer.run.payloads.fill(value, stamp{b.stream, b.seq + uint64(i), b.due(i), b.phase.measured})
}

// AppendKey appends the key of record i, which has [Spec.KeySize] bytes.
func (b *Burst) AppendKey(to []byte, i int) []byte {
	if k := b.producer.run.keys; k.count > 0 {
		return binary.BigEndian.AppendUint64(to, k.of(b.stream, b.seq+uint64(i)))
	}
	return to
}

// Answer gives the result of the next n records. Once all are answered the burst
// is used again, and the sender must let go of it.
func (b *Burst) Answer(n int, err error) {
	p := b.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	now, stream := p.run.elapsed(), &p.run.streams[b.stream]
	switch {
	case err != nil:
		if p.failures += int64(n); p.firstErr == nil {
			p.firstErr = err
		}
		stream.failed.addRange(b.seq+uint64(b.answered), b.seq+uint64(b.answered+n))
	case !b.phase.measured:
	case b.phase.rate == 0:
		p.meter.record(now-b.issued, now, int64(n))
	default:
		for i := range n {
			p.meter.record(now-b.due(b.answered+i), now, 1)
		}
	}
	if err == nil && b.phase.measured {
		p.outage = max(p.outage, now-max(stream.lastAck, b.due(b.answered)))
		stream.lastAck = now
	}
	p.unanswered.Add(int64(-n))
	if b.answered += n; b.answered == b.Count {
		p.spare = append(p.spare, b)
	}
	select {
	case p.room <- struct{}{}:
	default:
	}
}

// A stream is the sending side of what one producer sends to one partition.
type stream struct {
	sent    atomic.Uint64
	failed  seqSet        // under its producer's lock
	lastAck time.Duration // likewise
}

// A producer feeds one Sender.
type producer struct {
	run        *run
	id         int
	sender     Sender
	turn       int // the partition that is next
	unsent     int64
	unanswered atomic.Int64
	room       chan struct{} // unanswered has fallen

	mu       sync.Mutex
	spare    []*Burst
	meter    meter
	outage   time.Duration
	failures int64
	firstErr error
}

// send issues the producer's share of a phase.
func (p *producer) send(ctx context.Context, ph *phase) error {
	s := &p.run.spec
	window := int64(s.WindowRecords())
	most := max(min(int64(min(burstBytes, s.Batch)/s.Size), window/2), 1)
	quota := share(ph.count, p.id, s.Producers)
	for issued := int64(0); issued < quota; {
		if err := p.await(ctx, window-most); err != nil {
			return err
		}
		now, number, n := p.run.elapsed(), issued*int64(s.Producers)+int64(p.id), min(most, quota-issued)
		if ph.rate == 0 && now >= ph.to {
			break
		}
		if ph.rate > 0 {
			if now >= ph.to+catchUp {
				p.unsent += quota - issued
				break
			}
			if due := ph.due(number); now < due {
				notify.Sleep(ctx, due-now, nil)
				continue
			}
			n = min(n, share(ph.dueBy(now), p.id, s.Producers)-issued)
		}
		p.issue(ph, number, n, now)
		if issued += n; ph.rate > 0 && n < most && s.Linger > 0 {
			notify.Sleep(ctx, s.Linger, nil)
		}
	}
	return ctx.Err()
}

// issue sends n records to the next partition, or each to the partition of its key.
func (p *producer) issue(ph *phase, number, n int64, now time.Duration) {
	s := &p.run.spec
	if s.Keys == 0 {
		p.sender.Send(p.burst(ph, p.turn, number, n, now))
		p.turn = (p.turn + 1) % s.Partitions
		return
	}
	for i := range n {
		p.sender.Send(p.burst(ph, p.run.keys.draw(), number+i*int64(s.Producers), 1, now))
	}
}

func (p *producer) burst(ph *phase, partition int, number, n int64, now time.Duration) (b *Burst) {
	p.mu.Lock()
	if last := len(p.spare) - 1; last >= 0 {
		b, p.spare = p.spare[last], p.spare[:last]
	} else {
		b = new(Burst)
	}
	p.mu.Unlock()
	stream := p.id*p.run.spec.Partitions + partition
	*b = Burst{
		Partition: partition, Count: int(n), Time: p.run.start.Add(now), producer: p, phase: ph,
		stream: stream, seq: p.run.streams[stream].sent.Add(uint64(n)) - uint64(n), number: number, issued: now,
	}
	p.unanswered.Add(n)
	return b
}

// answerTimeout is longer than any sender's own time-out.
const answerTimeout = 90 * time.Second

// await waits until at most limit records are unanswered.
func (p *producer) await(ctx context.Context, limit int64) error {
	if p.unanswered.Load() <= limit {
		return ctx.Err()
	}
	silence := time.NewTimer(answerTimeout)
	defer silence.Stop()
	for p.unanswered.Load() > limit {
		select {
		case <-p.room:
			silence.Reset(answerTimeout)
		case <-silence.C:
			return fmt.Errorf("%d sends got no answer within %v", p.unanswered.Load(), answerTimeout)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
