package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
)

const (
	// loadBytes is the most that one request carries, unless a single batch is larger.
	loadBytes = 4 << 20
	// maxRewinds is how often in a row a load may lose its place without having got further.
	maxRewinds = 20
)

// errRewound means that a new leader lacks entries that the old one had appended.
var errRewound = errors.New("its leader keeps changing")

// Load writes p into a partition of a topic that is marked as being restored, at the same offsets, and
// returns once all of it has committed. It goes on where an earlier call stopped. Each transaction that was
// open at the cut gets an abort marker, so end can be above p.End. progress, unless nil, gets the bytes of
// chunks as they are loaded or found to be there, which add up to p.Bytes.
func (s *Session) Load(ctx context.Context, r chunks.Reader, id ID, p Partition, progress func(bytes int64)) (end int64, err error) {
	l := &loader{Session: s, r: r, id: id, p: p, progress: progress}
	if err = p.Check(); err == nil {
		err = l.send(ctx, backupmsg.LoadRequest{}) // asks where the log ends
	}
	for rewinds, furthest := 0, int64(0); err == nil; {
		if err = l.run(ctx); err == nil {
			return l.next, nil
		} else if rewinds++; l.next > furthest {
			rewinds, furthest = 0, l.next
		}
		if errors.Is(err, errRewound) && rewinds < maxRewinds {
			err = nil
		}
	}
	return -1, fmt.Errorf("%s: %w", id, err)
}

// loader is one call of Load.
type loader struct {
	*Session
	r        chunks.Reader
	id       ID
	p        Partition
	progress func(bytes int64)
	next     int64 // where the leader's log ends
	reported int   // how many chunks progress has had
}

type fetched struct {
	data backupmsg.Entries
	err  error
}

// run loads all from l.next on. It fetches one chunk while it sends the one before.
func (l *loader) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	ahead := make(chan fetched)
	defer func() {
		cancel()
		for range ahead { // which waits for the goroutine
		}
	}()
	all := l.p.Chunks
	first, _ := slices.BinarySearchFunc(all, l.next+1, func(c Chunk, end int64) int { return cmp.Compare(c.End, end) })
	go func() {
		defer close(ahead)
		for _, c := range all[first:] {
			data, err := l.r.Get(ctx, c.Ref)
			if err == nil {
				err = c.Check(data)
			}
			if ahead <- (fetched{data, err}); err != nil || ctx.Err() != nil {
				return
			}
		}
	}()
	var from int64
	if l.report(first); first > 0 {
		from = all[first-1].End
	}
	for i := first; i < len(all); i++ {
		f := <-ahead
		if err := cmp.Or(f.err, ctx.Err()); err != nil {
			return err
		}
		if err := l.sendChunk(ctx, from, f.data); err != nil {
			return err
		}
		from = all[i].End
		l.report(i + 1)
	}
	finish := &backupmsg.Finish{Start: l.p.Start, End: l.p.End}
	if l.p.Delays != nil {
		finish.Schedules = l.p.Delays.Schedules
	}
	return l.send(ctx, backupmsg.LoadRequest{From: from, Finish: finish})
}

func (l *loader) report(done int) {
	for ; l.reported < done && l.progress != nil; l.reported++ {
		l.progress(l.p.Chunks[l.reported].Bytes)
	}
}

// sendChunk takes entries that have been checked, and the offset after those before them.
func (l *loader) sendChunk(ctx context.Context, from int64, entries backupmsg.Entries) error {
	for len(entries) > 0 {
		req, rest := backupmsg.LoadRequest{From: from}, entries
		for len(rest) > 0 {
			e, after, _ := rest.Cut()
			if e.End() <= l.p.Start { // deleted before the cut
				entries, rest = after, after
				continue
			}
			if len(entries)-len(after) > loadBytes && len(rest) < len(entries) {
				break
			}
			from, rest = e.End(), after
		}
		if req.Entries, entries = entries[:len(entries)-len(rest)], rest; from > l.next {
			if err := l.send(ctx, req); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) send(ctx context.Context, req backupmsg.LoadRequest) error {
	if req.PartitionID = l.id.onWire(); l.p.Delays != nil {
		req.NamedFrom = l.p.Delays.NamedFrom
	}
	resp, err := ask(ctx, l.Session, l.id, &req, func(r *backupmsg.LoadResponse) backupmsg.Result { return r.Result })
	if err != nil {
		return err
	}
	if l.next = resp.Next; l.next < req.From || req.Finish != nil && !resp.Finished {
		return errRewound
	}
	return nil
}
