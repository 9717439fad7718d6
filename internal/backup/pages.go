package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/raftwood/raftwood/internal/backup/chunks"
)

// A backup's descriptions are JSON, cut into chunks called pages. The cuts depend on the text near
// them and not on its position, so a description that changes in one place shares its other pages
// with the backup before.

// The usual sizes of pages. A partition's list of chunks changes at its ends in every backup, so its pages are small.
const (
	listPageBytes  = 8 << 10
	tablePageBytes = 64 << 10
)

// cutPage returns the length of the first page of text, which ends with the separator or with the text.
func cutPage(text []byte, usual int, separator byte) int {
	var hash uint64 // of the last 64 bytes
	for i, b := range text {
		mixed := (uint64(b) + 1) * 0x9e3779b97f4a7c15
		hash = hash<<1 + (mixed^mixed>>29)*0xbf58476d1ce4e5b9
		if i >= 8*usual || i >= usual/4 && hash>>32%uint64(usual) == 0 {
			if rest := bytes.IndexByte(text[i:], separator); rest >= 0 {
				return i + rest + 1
			}
			break
		}
	}
	return len(text)
}

func putPages(ctx context.Context, w chunks.Writer, text []byte, usual int, separator byte) (pages []chunks.Ref, err error) {
	for len(text) > 0 {
		n := min(cutPage(text, usual, separator), chunks.MaxBytes)
		ref, err := w.Put(ctx, text[:n])
		if err != nil {
			return nil, err
		}
		pages, text = append(pages, ref), text[n:]
	}
	return pages, nil
}

// putLines stores items one to a line, so that each page can be read alone.
func putLines[T any](ctx context.Context, w chunks.Writer, items []T, usual int) ([]chunks.Ref, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	for _, item := range items {
		if err := encoder.Encode(item); err != nil {
			return nil, err
		}
	}
	return putPages(ctx, w, text.Bytes(), usual, '\n')
}

func getLines[T any](ctx context.Context, r chunks.Reader, pages ...chunks.Ref) (items []T, err error) {
	for _, page := range pages {
		text, err := r.Get(ctx, page)
		if err != nil {
			return nil, err
		}
		for line := range bytes.Lines(text) {
			var item T
			if err := json.Unmarshal(line, &item); err != nil {
				return nil, fmt.Errorf("%w: page %s: %w", chunks.ErrDamaged, page, err)
			}
			items = append(items, item)
		}
	}
	return items, nil
}

// getText returns the text that putPages has stored.
func getText(ctx context.Context, r chunks.Reader, pages []chunks.Ref) (text []byte, err error) {
	for _, page := range pages {
		part, err := r.Get(ctx, page)
		if err != nil {
			return nil, err
		}
		text = append(text, part...)
	}
	return text, nil
}
