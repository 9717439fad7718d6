package remote

import (
	"sort"
)

const (
	// maxReadAhead is how many blocks are loaded ahead of a reader. It doubles with each block that
	// the reader takes, so that a single fetch or lookup loads little.
	maxReadAhead = 16
	// Decoded, an index takes at most about this many times its stored size.
	indexExpansion = 6
)

// Block is some consecutive batches. They must not be changed, and are valid until Release.
type Block struct {
	Batches []Batch

	cache *cache
	entry *entry
}

// Release lets the cache reuse the block's memory. It must be called once, and does nothing for
// the zero Block.
func (b Block) Release() {
	if b.entry != nil {
		b.cache.unpin(b.entry)
	}
}

// Read returns the batches that take offsets from one on, up to the end of a block. Unless private
// is set, it may leave out private batches. There are none if the catalog has no more.
func (l *Log) Read(c Catalog, from int64, private bool) (Block, error) {
	return l.seek(c, from, true, func(Item) bool { return true }, func(b blockEntry) bool { return private || !b.private })
}

// FindTime is Read from the first block that may have a timestamp of at least ms.
func (l *Log) FindTime(c Catalog, from, ms int64) (Block, error) {
	return l.seek(c, from, false, func(it Item) bool { return it.maxTime >= ms }, func(b blockEntry) bool { return !b.private && b.maxTime >= ms })
}

// seek returns the batches from an offset on in the first block that is wanted.
func (l *Log) seek(c Catalog, from int64, readAhead bool, wantItem func(Item) bool, wantBlock func(blockEntry) bool) (Block, error) {
	for {
		it, ok, err := first(c.items, from, wantItem, l.page)
		if !ok {
			return Block{}, err
		}
		x, err := l.index(it)
		if err != nil {
			return Block{}, err
		}
		for _, b := range x.blocks[x.blockAt(from):] {
			if !wantBlock(b) {
				continue
			}
			e, ahead, err := l.tier.blocks.get(l.blockLoad(it, b), l.loaded)
			if readAhead && ahead > 0 {
				l.readAhead(c, b.end, ahead)
			}
			if err != nil {
				return Block{}, err
			}
			batches := e.value.([]Batch)
			n := sort.Search(len(batches), func(i int) bool { return batches[i].LastOffset() >= from })
			return Block{Batches: batches[n:], cache: l.tier.blocks, entry: e}, nil
		}
		from = it.End
	}
}

// readAhead starts to load so many blocks from an offset on, or the indexes that lead to them.
func (l *Log) readAhead(c Catalog, from int64, blocks int) {
	t := l.tier
	next := min(2*blocks, maxReadAhead)
	page := func(it Item) ([]Item, error) {
		if items, _ := t.indexes.prefetch(l.indexLoad(it), 0); items != nil {
			return items.([]Item), nil
		}
		return nil, Loading(nil)
	}
	for blocks > 0 {
		it, ok, _ := first(c.items, from, func(Item) bool { return true }, page)
		if !ok {
			return
		}
		value, ok := t.indexes.prefetch(l.indexLoad(it), 0)
		if !ok {
			return
		}
		if x, loaded := value.(*index); !loaded {
			blocks -= 1 + int(it.size)/t.blockBytes()
		} else {
			for i := x.blockAt(from); i < len(x.blocks) && blocks > 0; i, blocks = i+1, blocks-1 {
				if _, ok := t.blocks.prefetch(l.blockLoad(it, x.blocks[i]), next); !ok {
					return
				}
			}
		}
		from = it.End
	}
}

// first returns the first object of records that ends after an offset and is wanted. want must be
// true of a page if it is of anything below it.
func first(items []Item, from int64, want func(Item) bool, page func(Item) ([]Item, error)) (Item, bool, error) {
	for _, it := range items[endingAfter(items, from):] {
		if !want(it) {
			continue
		}
		if it.Level == 0 {
			return it, true, nil
		}
		below, err := page(it)
		if err != nil {
			return Item{}, false, err
		}
		if found, ok, err := first(below, from, want, page); ok || err != nil {
			return found, ok, err
		}
	}
	return Item{}, false, nil
}

// EpochEnd finds the first batch from the log start offset on whose leader epoch is above epoch,
// and returns its offset. found is the epoch of the batch before it, or epoch if that is unknown.
// ok is false if the catalog has no such batch.
func (l *Log) EpochEnd(c Catalog, start int64, epoch int32) (found int32, end int64, ok bool, err error) {
	it, ok, err := first(c.items, start, func(it Item) bool { return it.lastEpoch > epoch }, l.page)
	if !ok {
		return 0, 0, false, err
	}
	found = epoch
	if it.First > start {
		before, ok, err := first(c.items, it.First-1, func(Item) bool { return true }, l.page)
		if !ok {
			return 0, 0, false, err
		}
		found = before.lastEpoch
	}
	x, err := l.index(it)
	if err != nil {
		return 0, 0, false, err
	}
	for _, e := range x.epochs {
		if e.epoch > epoch {
			return found, e.offset, true, nil
		}
		found = e.epoch
	}
	return 0, 0, false, nil
}

func (l *Log) page(it Item) ([]Item, error) {
	value, err := l.decodedIndex(it)
	items, _ := value.([]Item)
	return items, err
}

func (l *Log) index(it Item) (*index, error) {
	value, err := l.decodedIndex(it)
	x, _ := value.(*index)
	return x, err
}

// decodedIndex keeps no pin, since a decoded index does not point into the cache's buffers.
func (l *Log) decodedIndex(it Item) (any, error) {
	e, _, err := l.tier.indexes.get(l.indexLoad(it), l.loaded)
	if err != nil {
		return nil, err
	}
	defer l.tier.indexes.unpin(e)
	return e.value, nil
}

func (l *Log) indexLoad(it Item) load {
	return load{part{l.prefix, it.Name, it.size - it.indexBytes}, int(it.indexBytes), indexExpansion * int(it.indexBytes), func(data []byte) (any, error) {
		if it.Level > 0 {
			return decodePage(it, data)
		}
		return decodeIndex(it, data)
	}}
}

func (l *Log) blockLoad(it Item, b blockEntry) load {
	return load{part{l.prefix, it.Name, b.position}, int(b.size), batchMemory * int(b.batches), func(data []byte) (any, error) {
		return decodeBlock(b, data)
	}}
}
