package journal

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	// Streams are flushed once the ring is this full. That takes an eighth of the disk's
	// time, so that it delays few live syncs, until the ring is so full that it must hurry.
	trimFrom, hurryFrom = 0.5, 0.75
	restPerFlush        = 7
	hurriedFlushes      = 8
	// headEvery flushes in a hurry, the space that they have freed is put to use.
	headEvery = 64

	reviewInterval = time.Second
	// idleTime is when Linux has written the streams' own files back, so a flush costs little.
	idleTime = 30 * time.Second
	// regrowTime keeps a disk at the edge of scarcity from resizing the ring over and over.
	regrowTime = time.Minute
)

// Run takes records, and has streams flushed so that there is room for more. It begins
// once all earlier records have been released, and again after any failure.
func (j *Journal) Run(ctx context.Context) {
	for ctx.Err() == nil {
		j.flushAll(ctx, func() bool { return true })
		if err := j.Reset(); err != nil {
			j.cfg.Logger.Debug("cannot start the journal", "cause", err)
			notify.Sleep(ctx, reviewInterval, nil)
			continue
		}
		_ = j.accept(true) // Reset has cleared any failure
		j.serve(ctx)
		if err := j.accept(false); err != nil {
			j.cfg.Logger.Error("the journal has failed, so each log syncs by itself until it works again", "cause", err)
			notify.Sleep(ctx, reviewInterval, nil)
		}
	}
}

func (j *Journal) accept(accepting bool) (failure error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.accepting = accepting
	return j.failure
}

// serve returns when the journal has failed or should change its size.
func (j *Journal) serve(ctx context.Context) {
	began := time.Now()
	lastTail, lastWrite := int64(0), began
	for notify.Sleep(ctx, reviewInterval, j.halfFull) {
		j.mu.Lock()
		tail, fill, capacity, failed := j.tail, j.fill(), j.header.Capacity, j.failure != nil
		j.mu.Unlock()
		if wanted := j.wantedCapacity(); failed || wanted < capacity || wanted > capacity && time.Since(began) > regrowTime {
			return
		}
		if tail != lastTail {
			lastTail, lastWrite = tail, time.Now()
		}
		if fill < trimFrom && (fill == 0 || time.Since(lastWrite) < idleTime) {
			j.noteSynced()
			continue
		}
		if j.flushAll(ctx, j.isNearlyFull); !j.advanceHead() && j.isNearlyFull() {
			notify.Sleep(ctx, reviewInterval/10, nil) // a stream cannot release its records yet
		}
	}
}

// fill returns the share of the ring that is in use. The caller holds mu.
func (j *Journal) fill() float64 { return float64(j.tail-j.header.Head) / float64(j.header.Capacity) }

func (j *Journal) isNearlyFull() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.fill() >= hurryFrom
}

func (j *Journal) flushAll(ctx context.Context, hurry func() bool) {
	var flushes errgroup.Group
	flushes.SetLimit(hurriedFlushes)
	for n, stream := range j.Streams() {
		if ctx.Err() != nil {
			break
		}
		if !hurry() {
			began := time.Now()
			j.cfg.Flush(stream)
			notify.Sleep(ctx, min(restPerFlush*time.Since(began), reviewInterval), j.nearlyFull)
			continue
		}
		flushes.Go(func() error { j.cfg.Flush(stream); return nil })
		if n%headEvery == headEvery-1 {
			j.advanceHead()
		}
	}
	_ = flushes.Wait()
}

// advanceHead frees the ring up to its oldest unreleased record, and reports whether that is any further.
func (j *Journal) advanceHead() bool {
	j.writer.Lock()
	defer j.writer.Unlock()
	j.mu.Lock()
	next := j.header
	next.Head, next.Synced = j.synced, j.synced
	for _, spans := range j.pending {
		next.Head = min(next.Head, spans[0].position)
	}
	advances := j.accepting && next.Head > j.header.Head
	j.mu.Unlock()
	return advances && j.storeHeader(next, true) == nil
}

// noteSynced lets Open tell damage in the last batches from a torn tail. It needs no sync of its own.
func (j *Journal) noteSynced() {
	j.writer.Lock()
	defer j.writer.Unlock()
	j.mu.Lock()
	next := j.header
	next.Synced = j.synced
	changed := j.accepting && next != j.header
	j.mu.Unlock()
	if changed {
		_ = j.storeHeader(next, false) // serve sees the failure
	}
}
