package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

const (
	// bulkAttempts is how often a bulk copy starts over before it leaves the rest to the cut.
	bulkAttempts = 4
	// Each backup ends a partition with small chunks. Once there are maxSmallChunks in a row, they are
	// read again as one. A chunk is small below a smallShare of the usual size.
	maxSmallChunks = 64
	smallShare     = 64
	// A partition that is read again closes a chunk where an earlier one ended, if it has a boundaryShare
	// of the usual size. So the parts that compaction left alone make the same chunks.
	boundaryShare = 4
)

// Copy stores a partition's records in w, and returns what describes them. With a nil upTo it copies the
// bulk, up to about the present end, and nothing of a staging partition. With a cut it copies exactly
// that, or fails with ErrCutLost.
//
// It reads nothing again that the session has copied before. Otherwise it reuses the chunks of previous,
// which may be nil, as far as the leader confirms them. previous must be of the same topic id in the same
// cluster. progress, unless nil, gets the bytes and the offset after each read.
func (s *Session) Copy(ctx context.Context, w chunks.Writer, id ID, previous *Partition, upTo *Cut, progress func(bytes, offset int64)) (p Partition, err error) {
	c := &copier{Session: s, w: w, id: id, progress: progress}
	s.mu.Lock()
	known, ok := s.copied[id]
	s.mu.Unlock()
	if c.have = known; !ok && previous != nil && previous.Check() == nil {
		c.have = *previous
	}
	for _, chunk := range c.have.Chunks {
		c.boundaries = append(c.boundaries, chunk.End)
	}
	if upTo == nil {
		err = c.copyBulk(ctx)
	} else {
		err = c.copyCut(ctx, *upTo)
	}
	if err != nil {
		return Partition{}, fmt.Errorf("%s: %w", id, err)
	}
	return c.have, nil
}

// copier is one call of Copy.
type copier struct {
	*Session
	w          chunks.Writer
	id         ID
	progress   func(bytes, offset int64)
	boundaries []int64   // where earlier chunks ended
	have       Partition // its End is that of its last chunk until the copy is complete
}

func (c *copier) copyBulk(ctx context.Context) error {
	if _, staging := delaymsg.Target(c.id.Topic); staging {
		c.publish()
		return nil
	}
	c.mu.Lock()
	c.pins[c.id] = backupmsg.KeepNothing
	c.mu.Unlock()
	for range bulkAttempts {
		views, err := c.pin(ctx, map[ID]int64{c.id: backupmsg.KeepNothing}, false)
		if err != nil {
			return err
		}
		view, exists := views[c.id]
		if !exists {
			return ErrTopicDeleted
		}
		c.reuse(view)
		c.dropSmallChunks()
		if err = c.read(ctx, Cut{view: view}); errors.Is(err, backupmsg.Rewritten) {
			c.have.Chunks = nil
		} else if _, lost := errors.AsType[backupmsg.Loss](err); !lost {
			return err
		}
	}
	c.publish()
	return nil
}

func (c *copier) copyCut(ctx context.Context, cut Cut) error {
	c.reuse(cut.view)
	err := c.read(ctx, cut)
	if errors.Is(err, backupmsg.Rewritten) { // it may be the chunks that are of another history, and not the cut
		c.have.Chunks = nil
		c.reuse(cut.view)
		err = c.read(ctx, cut)
	}
	if _, lost := errors.AsType[backupmsg.Loss](err); lost || errors.Is(err, ErrTopicDeleted) {
		return fmt.Errorf("%w: %w", ErrCutLost, err)
	} else if err == nil {
		c.release(c.id)
	}
	return err
}

// reuse keeps the chunks that may be part of a view. The first read then checks the last of them.
func (c *copier) reuse(view backupmsg.View) {
	kept := c.have.Chunks
	for len(kept) > 0 && kept[0].End <= view.Start {
		kept = kept[1:]
	}
	if i := slices.IndexFunc(kept, func(k Chunk) bool { return k.End > view.End || !c.w.Has(k.Ref) }); i >= 0 {
		kept = kept[:i]
	}
	if len(kept) == 0 || kept[0].First > view.Start || c.have.Compaction != view.Compaction || view.Snapshot != nil {
		kept = nil
	}
	c.have = Partition{Start: view.Start, Compaction: view.Compaction, Chunks: kept}
}

func (c *copier) dropSmallChunks() {
	large := len(c.have.Chunks)
	for large > 0 && c.have.Chunks[large-1].Bytes < int64(c.chunkBytes/smallShare) {
		large--
	}
	if len(c.have.Chunks)-large >= maxSmallChunks {
		c.have.Chunks = c.have.Chunks[:large]
	}
}

// publish makes the chunks so far known to the session.
func (c *copier) publish() {
	if c.have.End = c.have.Start; len(c.have.Chunks) > 0 {
		c.have.End = c.have.Chunks[len(c.have.Chunks)-1].End
	}
	p := c.have
	p.Chunks = slices.Clip(p.Chunks)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.copied[c.id] = p
}

// filled is a chunk that is yet to be stored.
type filled struct {
	Chunk
	data backupmsg.Entries
}

// read adds the rest of a cut to the chunks. It reads one chunk while it stores the one before.
func (c *copier) read(ctx context.Context, cut Cut) error {
	c.have.Chunks = slices.Clip(c.have.Chunks) // the array may be the caller's
	c.publish()
	req := backupmsg.ExportRequest{PartitionID: c.id.onWire(), From: c.have.End, View: cut.view, Owner: c.owner, Delivered: cut.delivered}
	if n := len(c.have.Chunks); n > 0 {
		req.After = &c.have.Chunks[n-1].Last
	}
	var delays *backupmsg.Delays
	var readErr error
	full := make(chan filled)
	work, ctx := errgroup.WithContext(ctx)
	work.Go(func() error {
		defer close(full)
		delays, readErr = c.fill(ctx, req, full)
		return nil // so that the chunk being stored is kept
	})
	work.Go(func() (err error) {
		for f := range full {
			if f.Ref, err = c.w.Put(ctx, f.data); err != nil {
				return err
			}
			c.have.Chunks = append(c.have.Chunks, f.Chunk)
			c.publish()
		}
		return nil
	})
	if err := cmp.Or(work.Wait(), readErr); err != nil {
		return err
	}
	c.have.End, c.have.Delays = cut.view.End, delays
	return nil
}

// fill reads to the end of the request's view, and sends each chunk to full. Where chunks end depends
// on the entries alone, so a backup that is run again makes the same ones.
func (c *copier) fill(ctx context.Context, req backupmsg.ExportRequest, full chan<- filled) (*backupmsg.Delays, error) {
	open := filled{Chunk: Chunk{First: req.From, End: req.From}}
	var last backupmsg.Entry
	closeChunk := func() {
		if len(open.data) > 0 {
			open.Bytes, open.Last = int64(len(open.data)), last.Anchor()
			select {
			case full <- open:
			case <-ctx.Done():
			}
			open = filled{Chunk: Chunk{First: open.End, End: open.End}}
		}
	}
	for {
		resp, err := ask(ctx, c.Session, c.id, new(req), func(r *backupmsg.ExportResponse) backupmsg.Result { return r.Result })
		switch {
		case err != nil:
			return nil, err
		case resp.Loss != "":
			return nil, resp.Loss
		case resp.Next <= req.From && req.From < req.View.End:
			return nil, fmt.Errorf("the broker's answer does not get past offset %d", req.From)
		}
		for rest := resp.Entries; len(rest) > 0; {
			var e backupmsg.Entry
			if e, rest, err = rest.Cut(); err == nil {
				_, err = batch.Parse(e.Batch)
			}
			if err != nil {
				return nil, fmt.Errorf("the broker's answer for offset %d: %w", req.From, err)
			}
			if len(open.data) >= c.chunkBytes || len(open.data) >= c.chunkBytes/boundaryShare && c.crossesBoundary(open.End, e.End()) {
				closeChunk()
			}
			open.data, open.End, last = open.data.Append(e), e.End(), e
		}
		if c.progress != nil {
			c.progress(int64(len(resp.Entries)), resp.Next)
		}
		if req.From = resp.Next; req.From >= req.View.End {
			closeChunk()
			return resp.Delays, ctx.Err()
		}
		if len(resp.Entries) > 0 && req.View.Snapshot == nil {
			req.After = new(last.Anchor())
		}
	}
}

// crossesBoundary reports whether an earlier chunk ended in [from, to).
func (c *copier) crossesBoundary(from, to int64) bool {
	i, _ := slices.BinarySearch(c.boundaries, from)
	return i < len(c.boundaries) && c.boundaries[i] < to
}
