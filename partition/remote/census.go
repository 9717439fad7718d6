package remote

import (
	"context"
	"errors"
)

// Census tells which of a partition's objects are garbage, by its committed state at one moment.
// Garbage never comes back into use, so a Census stays right however old it is.
type Census struct {
	// Start is the log start offset, and End the catalog's.
	Start, End int64

	log     *Log
	catalog Catalog
}

// Census returns the Census of a committed catalog and log start offset. It does not call the store.
func (l *Log) Census(c Catalog, start int64) *Census {
	return &Census{Start: start, End: c.End(), log: l.Notifying(nil), catalog: c}
}

// Garbage reports whether the partition does not refer to an object, and never will. It may wait
// for index pages, and fails if one has been removed since the Census.
func (c *Census) Garbage(ctx context.Context, name Name) (bool, error) {
	if name.End <= c.Start {
		return true, nil
	}
	if name.Serial >= c.catalog.Serial {
		return false, nil
	}
	for items := c.catalog.items; ; {
		i := endingAfter(items, name.End-1)
		if i == len(items) || items[i].Level <= name.Level {
			return i == len(items) || items[i].Name != name, nil
		}
		below, err := c.log.page(items[i])
		if loading, ok := errors.AsType[Loading](err); ok {
			select {
			case <-loading:
				continue
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		if err != nil {
			return false, err
		}
		items = below
	}
}
