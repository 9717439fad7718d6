package remote

import (
	"slices"
	"sort"

	"github.com/raftwood/raftwood/internal/base/codec"
)

const maxFanout = 256

// Catalog lists the objects that hold a partition's records, without a gap or an overlap. It is
// part of the partition's replicated state. Older objects are listed in index pages, and older
// pages in pages of the next level, so it grows with the logarithm of the history.
//
// The zero value is empty. A change never overwrites what a copy of the Catalog refers to.
type Catalog struct {
	// Serial rises with every attempt to record an object, and an object's name holds the Serial
	// that it was made for. So one with a lower Serial is either listed by now, or never will be.
	Serial int64
	// items ascend by offset, and their levels never rise.
	items []Item
}

// Empty reports whether the catalog lists nothing.
func (c Catalog) Empty() bool { return len(c.items) == 0 }

// End returns the offset after the last object, or 0 if there is none.
func (c Catalog) End() int64 {
	if c.Empty() {
		return 0
	}
	return c.items[len(c.items)-1].End
}

// MaxTime returns a timestamp that no record exceeds, or -1.
func (c Catalog) MaxTime() int64 {
	ms := int64(-1)
	for _, it := range c.items {
		ms = max(ms, it.maxTime)
	}
	return ms
}

// Size returns the bytes and the number of the objects of records. The share of an index page that
// lies below the log start offset is estimated by offsets.
func (c Catalog) Size(start int64) (bytes, objects int64) {
	for _, it := range c.items {
		if it.Level > 0 && it.First < start {
			share := float64(it.End-start) / float64(it.End-it.First)
			it.bytes, it.objects = int64(share*float64(it.bytes)), max(1, int64(share*float64(it.objects)))
		}
		bytes, objects = bytes+it.bytes, objects+it.objects
	}
	return bytes, objects
}

// Record adds an object of records at the end, or puts a page in the place of what it lists. It
// leaves out an object that does not fit, as that of a deposed leader may not. The partition's
// committed records are those in [start, end).
func (c *Catalog) Record(it Item, start, end int64) {
	if it.Serial != c.Serial {
		return
	}
	c.Serial++
	switch {
	case it.End <= start || it.End > end:
	case it.Level > 0:
		c.replace(it)
	case c.Empty() && it.First <= start, !c.Empty() && it.First == c.End():
		c.items = append(slices.Clip(c.items), it)
	}
}

// replace allows for retention, which may have taken some of the page's items since it was made.
func (c *Catalog) replace(page Item) {
	i, j := endingAfter(c.items, page.First), endingAfter(c.items, page.End)
	if i < j && c.items[j-1].End == page.End && (c.items[i].First == page.First || i == 0 && c.items[i].First > page.First) {
		c.items = slices.Concat(c.items[:i], []Item{page}, c.items[j:])
	}
}

// Trim drops the objects that end at or before the log start offset.
func (c *Catalog) Trim(start int64) {
	if n := endingAfter(c.items, start); n > 0 {
		c.items = append([]Item(nil), c.items[n:]...)
	}
}

// Clear drops all objects, and any that are being uploaded.
func (c *Catalog) Clear() {
	c.items = nil
	c.Serial += MaxPipelined
}

// overflow returns the oldest items of a level that has twice the fanout, if one has.
func (c Catalog) overflow(fanout int) []Item {
	for rest := c.items; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Level == rest[0].Level {
			n++
		}
		if n >= 2*fanout {
			return rest[:fanout]
		}
		rest = rest[n:]
	}
	return nil
}

// Encode appends the catalog as varints.
func (c Catalog) Encode(out []byte) []byte { return encodeItems(codec.Append(out, c.Serial), c.items) }

// DecodeCatalog reads what Encode wrote.
func DecodeCatalog(in *codec.Reader) Catalog {
	return Catalog{Serial: in.Int(), items: decodeItems(in)}
}

// endingAfter returns the position of the first item that ends after an offset.
func endingAfter(items []Item, offset int64) int {
	return sort.Search(len(items), func(i int) bool { return items[i].End > offset })
}
