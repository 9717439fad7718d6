package httpapi

import (
	"context"
	"net/http"
	"sort"
	"sync"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	// feedBytes is how much of a topic's newest records a feed keeps.
	feedBytes = 2 << 20
	// What an entry and each of its headers cost beside their bytes.
	entryOverhead, headerOverhead = 100, 48
)

// A feed reads a topic's new records once for all who wait for them on this broker. It waits
// for none of them: a reader that falls behind what it keeps fetches for itself.
type feed struct {
	topic   layout // for its name and id
	changed notify.Broadcast
	stop    context.CancelFunc
	stopped chan struct{}

	mu          sync.RWMutex
	tails       []tail   // by partition
	kept        []*entry // of all tails, oldest first
	bytes       int
	readers     map[*caller]bool
	deleted     bool
	truncations int // how often a partition has lost records that were read
}

// A tail is all the records of a partition from one offset and below another.
type tail struct {
	from, next int64 // negative until the partition's end is known
	entries    []*entry
	leader     int32 // negative if it is not known
	astray     bool  // next is not in the partition
}

func (f *feed) enter(c *caller) (truncations int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.readers[c] = true
	return f.truncations
}

func (f *feed) leave(c *caller) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.readers, c)
}

func (f *feed) audience() int {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return len(f.readers)
}

func (*feed) busy() bool { return false }

func (f *feed) close() {
	f.stop()
	<-f.stopped
}

// serve adds what it has for a reader to a page. It returns the reader's places for which it has too little.
func (f *feed) serve(r *reader, p *page) (behind []int, err error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	switch {
	case f.deleted:
		return nil, refuse(http.StatusGone, "topic %q has been deleted", f.topic.name)
	case f.truncations != r.truncations:
		return nil, refuse(http.StatusRequestedRangeNotSatisfiable, "topic %q has lost records that had been read", f.topic.name)
	case r.whole && len(f.tails) > maxPlaces:
		return nil, refuse(http.StatusRequestEntityTooLarge, "topic %q has grown past the %d partitions that one request reads", f.topic.name, maxPlaces)
	}
	r.extend(len(f.tails), nil)
	for i := range r.turns() {
		at, t := &r.at.places[i], tail{from: -1, next: -1}
		if int(at.partition) < len(f.tails) {
			t = f.tails[at.partition]
		}
		if r.ends[i] = max(r.ends[i], t.next); at.next >= r.ends[i] {
			continue
		} else if at.next < max(t.from, r.oldest[at.partition]) || at.next >= t.next {
			behind = append(behind, i)
			continue
		}
		rest := t.entries[sort.Search(len(t.entries), func(j int) bool { return t.entries[j].offset >= at.next }):]
		for ; len(rest) > 0 && !p.full(); rest = rest[1:] {
			if rest[0].matches(r.filter) {
				p.add(rest[0])
			}
		}
		if at.next = t.next; len(rest) > 0 {
			at.next = rest[0].offset
		}
		p.more = p.more || at.next < r.ends[i]
	}
	return behind, nil
}

func (e *entry) heapBytes() int {
	size := entryOverhead + cap(e.json)
	for _, h := range e.headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}

// extend adds the entries between at and next, unless another fetch has been quicker. It needs the lock.
func (f *feed) extend(at place, entries []*entry, next int64) {
	t := &f.tails[at.partition]
	if t.next != at.next {
		return
	}
	t.entries, t.next, f.kept = append(t.entries, entries...), next, append(f.kept, entries...)
	for _, e := range entries {
		f.bytes += e.heapBytes()
	}
	for f.bytes > feedBytes {
		oldest := f.kept[0]
		f.kept[0], f.kept, f.bytes = nil, f.kept[1:], f.bytes-oldest.heapBytes()
		if t := &f.tails[oldest.partition]; len(t.entries) > 0 && t.entries[0] == oldest {
			t.entries[0], t.entries, t.from = nil, t.entries[1:], oldest.offset+1
		}
	}
}

// restart empties a tail that is astray, and puts it at its partition's end. It needs the lock.
func (f *feed) restart(partition int32, end int64) {
	if t := &f.tails[partition]; t.astray {
		if end < t.next {
			f.truncations++
		}
		*t = tail{from: end, next: end, leader: t.leader}
	}
}
