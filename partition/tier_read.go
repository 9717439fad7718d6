package partition

import (
	"errors"
	"fmt"
	"time"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/partition/remote"
)

// maxBlocksInRead bounds the share of the cache that one read pins.
const maxBlocksInRead = 8

// awaitStore repeats a read for as long as it fails with remote.Loading, up to the store's timeout.
// It holds no lock meanwhile.
func (p *Partition) awaitStore(read func() error) error {
	var deadline <-chan time.Time
	for {
		err := read()
		loading, ok := errors.AsType[remote.Loading](err)
		if !ok {
			return err
		}
		timeout := p.remote.Config().Timeout
		if deadline == nil {
			deadline = time.After(timeout)
		}
		var deposed <-chan struct{}
		if l, err := p.serving(-1); err == nil {
			deposed = l.session.Done()
		}
		select {
		case <-loading:
		case <-deposed:
			return log.ErrClosed
		case <-deadline:
			return fmt.Errorf("the object store did not answer within %v", timeout)
		}
	}
}

// fillFromStore is fill for the offsets below localStart. It goes on into later blocks only if they
// are in the cache. If it finds no batch for the reader there, it returns the offset to go on from.
func (p *Partition) fillFromStore(r ReadRequest, c remote.Catalog, localStart, end int64, into *Records) (from int64, done bool, err error) {
	if p.remote == nil {
		return 0, false, errNoStore
	}
	for from = r.Offset; from < min(localStart, end) && len(into.blocks) < maxBlocksInRead; {
		block, err := p.remote.Read(c, from, r.Private)
		switch {
		case len(block.Batches) > 0:
		case len(into.Batches) > 0:
			return from, true, nil
		default:
			return localStart, false, err
		}
		had := len(into.Batches)
		from, done = into.take(block.Batches, r, end)
		if len(into.Batches) > had {
			into.blocks = append(into.blocks, block)
		} else {
			block.Release()
		}
		if done {
			break
		}
	}
	return from, done || len(into.Batches) > 0, nil
}

// droppedAhead reports whether a follower has dropped the records at an offset, and has yet to apply
// the commands that say where they went. A read of its log would skip them in silence.
func (p *Partition) droppedAhead(lg *log.Log, offset int64) bool {
	if lg == nil {
		return true
	}
	first := lg.Bounds().FirstOffset
	_, _, localStart := p.tiered()
	return max(offset, localStart) < first
}

// take adds batches from the store, and returns the offset after them. It is done if the next one
// lies beyond the end or does not fit.
func (r *Records) take(batches []remote.Batch, asked ReadRequest, end int64) (next int64, done bool) {
	for _, b := range batches {
		if b.BaseOffset() >= end {
			return next, true
		}
		next = b.LastOffset() + 1
		if asked.skips(b.Batch, next < end) {
			continue
		}
		if !r.add(b.Batch, asked, next < end) {
			return next, true
		}
		if asked.Committed && b.AbortedFrom >= 0 {
			r.Aborted = append(r.Aborted, Aborted{b.Producer().ID, b.AbortedFrom})
		}
	}
	return next, r.Bytes >= asked.MaxBytes && len(r.Batches) > 0
}

// unpin copies the batches out of the cache, for a reader that may change or keep them.
func (r *Records) unpin() {
	copies := make([]byte, 0, r.Bytes)
	for i, b := range r.Batches {
		copies = append(copies, b...)
		r.Batches[i] = copies[len(copies)-len(b) : len(copies) : len(copies)]
	}
	r.releaseBlocks()
}

func (r *Records) releaseBlocks() {
	for _, block := range r.blocks {
		block.Release()
	}
	clear(r.blocks)
	r.blocks = r.blocks[:0]
}

// findTime is the function of that name for the store and the local log together.
func (p *Partition) findTime(lg *log.Log, within Offsets, ms int64) (Found, error) {
	for {
		var found Found
		var localStart int64
		err := p.awaitStore(func() (err error) {
			var catalog remote.Catalog
			var start int64
			catalog, start, localStart = p.tiered()
			within.Start = max(within.Start, start)
			found, err = p.findTimeInStore(catalog, &within.Start, min(localStart, within.HighWatermark), ms)
			return err
		})
		if err != nil || found != notFound {
			return found, err
		}
		within.Start = max(within.Start, localStart)
		found, err = findTime(lg, within, ms)
		// The log skips in silence over what was evicted meanwhile.
		if _, start, now := p.tiered(); err != nil || now <= max(start, within.Start) {
			return found, err
		}
	}
}

// findTimeInStore moves from past the blocks that it has searched in vain.
func (p *Partition) findTimeInStore(c remote.Catalog, from *int64, end, ms int64) (found Found, err error) {
	for found = notFound; found == notFound && *from < end; {
		if p.remote == nil {
			return notFound, errNoStore
		}
		block, err := p.remote.FindTime(c, *from, ms)
		if len(block.Batches) == 0 {
			return notFound, err
		}
		for _, b := range block.Batches {
			if found != notFound || err != nil || b.BaseOffset() >= end {
				*from = end
				break
			}
			if max(b.MaxTime(), -1) >= ms {
				found, err = findTimeInBatch(b.Batch, *from, ms)
			}
			*from = b.LastOffset() + 1
		}
		block.Release()
		if err != nil {
			return notFound, err
		}
	}
	return found, nil
}

// epochEndInStore corrects the answer of replication.Group.TermEnd for an epoch that is older than
// all the terms which the local log remembers.
func (p *Partition) epochEndInStore(asked, found int32, end int64) (int32, int64, error) {
	err := p.awaitStore(func() error {
		catalog, start, localStart := p.tiered()
		if _, known, _ := p.group.TermEnd(0); end > known || known <= start || start == localStart {
			return nil
		}
		if p.remote == nil {
			return errNoStore
		}
		epoch, offset, ok, err := p.remote.EpochEnd(catalog, start, asked)
		if ok && offset <= end {
			found, end = epoch, offset
		}
		return err
	})
	if err != nil {
		return -1, -1, p.readError(err)
	}
	return found, end, nil
}
