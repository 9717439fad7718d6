package backup

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/backup/records"
)

// inlineChunks is the longest list of chunks that an entry holds itself.
const inlineChunks = 8

// entry is a partition's line in a backup's table. A long list of chunks is in pages of its own,
// which later backups share.
type entry struct {
	Topic     string    `json:"topic"`
	TopicID   uuid.UUID `json:"topic_id"`
	Partition int32     `json:"partition"`
	Bytes     int64     `json:"bytes"`
	// Records comes without its list of chunks, which is either in Chunks or in Pages.
	Records records.Partition `json:"records"`
	Chunks  []records.Chunk   `json:"chunks,omitempty"`
	Pages   []chunks.Ref      `json:"pages,omitempty"`
}

func (e *entry) id() records.ID {
	return records.ID{Topic: e.Topic, TopicID: e.TopicID, Partition: e.Partition}
}

func newEntry(ctx context.Context, w chunks.Writer, id records.ID, p records.Partition) (e entry, err error) {
	e = entry{Topic: id.Topic, TopicID: id.TopicID, Partition: id.Partition, Bytes: p.Bytes(), Records: p}
	if e.Records.Chunks = nil; len(p.Chunks) <= inlineChunks {
		e.Chunks = p.Chunks
	} else {
		e.Pages, err = putLines(ctx, w, p.Chunks, listPageBytes)
	}
	return e, err
}

// get returns the partition with its list of chunks.
func (e *entry) get(ctx context.Context, r chunks.Reader) (records.Partition, error) {
	p := e.Records
	paged, err := getLines[records.Chunk](ctx, r, e.Pages...)
	p.Chunks = append(paged, e.Chunks...)
	return p, err
}

// A walker finds the chunks that backups refer to. It reads each page once, however many backups share it.
type walker struct {
	repo *chunks.Repository
	// pages has the pages that have been read, each with its damage or nil.
	pages map[chunks.Ref]error
	// leaves has the chunks that refer to no others.
	leaves map[chunks.Ref]struct{}
}

func newWalker(repo *chunks.Repository) *walker {
	return &walker{repo, map[chunks.Ref]error{}, map[chunks.Ref]struct{}{}}
}

// walk adds a backup. It goes on past a damaged page, and fails only if the store does.
func (w *walker) walk(ctx context.Context, m *manifest) error {
	for _, ref := range m.State {
		w.leaves[ref] = struct{}{}
	}
	addChunk := func(c records.Chunk) error {
		w.leaves[c.Ref] = struct{}{}
		return nil
	}
	return walkPages(ctx, w, m.Table, func(e entry) error {
		for _, c := range e.Chunks {
			w.leaves[c.Ref] = struct{}{}
		}
		return walkPages(ctx, w, e.Pages, addChunk)
	})
}

func walkPages[T any](ctx context.Context, w *walker, pages []chunks.Ref, visit func(T) error) error {
	for _, page := range pages {
		if _, seen := w.pages[page]; seen {
			continue
		}
		items, err := getLines[T](ctx, w.repo, page)
		if err != nil && !errors.Is(err, chunks.ErrDamaged) {
			return err
		}
		w.pages[page] = err
		for _, item := range items {
			if err := visit(item); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *walker) found(ref chunks.Ref) bool {
	_, page := w.pages[ref]
	_, leaf := w.leaves[ref]
	return page || leaf
}

// sound reports whether every page was intact, and every other chunk has a copy that is in use.
func (w *walker) sound() bool {
	for ref := range w.leaves {
		if !w.repo.Has(ref) {
			return false
		}
	}
	return w.damage() == nil
}

// damage returns the error of any damaged page, behind which chunks may have been missed.
func (w *walker) damage() error {
	for _, err := range w.pages {
		if err != nil {
			return err
		}
	}
	return nil
}
