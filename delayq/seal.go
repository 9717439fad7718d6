package delayq

import (
	"context"
	"slices"

	"github.com/raftwood/raftwood/partition"
)

// In milliseconds. A record is sealed between sealMargin and sealAhead before it
// is due, so that the seal's commit does not make it late.
const (
	sealAhead  = 200
	sealMargin = 100
	// noteEvery is how often the target's cursor is checked while any sealed record awaits its
	// release.
	noteEvery = 100
)

// sealer decides when the staging leader commits a note. It lasts for one leader term.
type sealer struct {
	noted   cursor
	checkAt int64
	ticks   tickPlanner
}

// plan returns the note to commit now, if any, and otherwise when to ask again.
func (p *sealer) plan(s *state, delivered delivery, now int64) (n *note, again int64) {
	again = never
	if due := min(s.wheel.next(), p.ticks.earliest(s.names)); due <= now+sealMargin {
		n = &note{sealThrough: now + sealAhead, ticks: p.ticks.through(s.names, now+sealAhead)}
	} else if due != never {
		again = due - sealMargin
	}
	if len(s.runs) > 0 {
		if now >= p.checkAt || p.checkAt > now+noteEvery {
			if p.checkAt = now + noteEvery; n == nil && !slices.Equal(delivered.cursor, p.noted) {
				n = &note{}
			}
		}
		again = min(again, p.checkAt)
	}
	if n != nil {
		n.delivered, p.noted, p.checkAt = delivered, delivered.cursor, now+noteEvery
	}
	return n, again
}

// seal runs on the staging partition's leader. It commits the notes that seal records and record
// their release, until it fails or ctx ends.
func (q *Queue) seal(ctx context.Context, target *partition.Partition) error {
	p := sealer{ticks: tickPlanner{logger: q.logger}}
	cursors := confirmer{Queue: q}
	defer cursors.asks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		delivered, err := decodeDelivery(cursors.latest(ctx, target.Cursor(q.group)))
		if err != nil {
			return err
		}
		now := q.staging.Now()
		q.mu.Lock()
		n, again := p.plan(q.state, delivered, now.UnixMilli())
		q.mu.Unlock()
		if n != nil {
			err = q.staging.Note(ctx, n.encode())
		} else {
			err = sleepUntil(ctx, q.wakeSealer, now, again)
		}
		if err != nil {
			return err
		}
	}
}
