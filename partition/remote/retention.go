package remote

import "slices"

// Retention never waits for the store. While a page is not at hand, these functions keep all that
// it lists, and start to load it for the next round. A nil Log has no page at hand.

// Expired returns the log start offset without the oldest objects whose retention counts from a
// time up to cutoff, in Unix nanoseconds. all says that no object would be left.
func (l *Log) Expired(c Catalog, start, cutoff int64) (offset int64, all bool) {
	offset = start
	for items := c.items; ; {
		items = items[endingAfter(items, start):]
		for len(items) > 0 && items[0].newest <= cutoff {
			offset, items = max(offset, items[0].floor), items[1:]
		}
		if len(items) == 0 {
			return offset, true
		}
		if items[0].oldest > cutoff {
			return offset, false
		}
		// What the page still lists may all have expired, but the items after it have not been looked at.
		page := items[0]
		below := l.pageAtHand(page)
		if below == nil {
			return offset, false
		}
		items = slices.Concat(below, items[1:])
	}
}

// Oversize returns the log start offset without the oldest objects that are not needed to keep so
// many bytes.
func (l *Log) Oversize(c Catalog, start, keep int64) int64 {
	for items := c.items; len(items) > 0; {
		last := items[len(items)-1]
		items = items[:len(items)-1]
		switch {
		case last.End <= start:
			return start
		case keep <= 0:
			return max(start, last.floor)
		case last.Level > 0 && last.bytes > keep:
			if below := l.pageAtHand(last); below != nil {
				items = slices.Concat(items, below)
				continue
			}
		}
		keep -= last.bytes
	}
	return start
}

func (l *Log) pageAtHand(page Item) []Item {
	if l == nil || page.Level == 0 {
		return nil
	}
	items, _ := l.page(page)
	return items
}
