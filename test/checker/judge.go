package checker

import (
	"maps"
	"slices"
)

// contents is all that one replica, or one read from start to end, holds.
type contents struct {
	holder  string
	onDisk  bool // it is a replica's files
	start   int64
	records []record
}

// judge checks the history, and that each of copies holds all that was
// acknowledged or read. Nothing else may use the ledger meanwhile.
func (l *ledger) judge(copies ...contents) Verdict {
	promised := maps.Clone(l.seen)
	for _, c := range copies {
		l.checkCopy(c, promised)
	}
	l.checkSightings()
	for _, w := range l.writers {
		for _, write := range w.writes {
			switch write.outcome {
			case Acknowledged, Appended:
				l.found.Acknowledged++
			case Refused:
				l.found.Refused++
			case Unknown:
				l.found.Unknown++
			}
		}
	}
	l.found.ByTopic = map[string]int{l.topic: l.found.Acknowledged}
	return l.found
}

func (l *ledger) checkCopy(c contents, promised map[int64]sighting) {
	held, present, newest := map[int64]ID{}, map[ID]bool{}, map[string]int64{}
	size := 0
	for _, r := range c.records {
		if id, ok := l.observe(c.holder, r); ok {
			held[r.offset], present[id], newest[id.key()] = id, true, r.offset
		}
		size += len(r.value)
	}
	// The final read vouches for the records that a replica has left to the object store.
	evicts := c.onDisk && l.cleaning.LocalBytes > 0
	// Values are well over a quarter of the bytes that retention counts.
	if limit := l.cleaning.RetainBytes; c.start > 0 && !evicts && !l.cleaning.Compact && (limit == 0 || size < limit/4) {
		l.flag(Trimmed, "%s starts at offset %d, and holds %d bytes of values", c.holder, c.start, size)
	}
	for _, offset := range slices.Sorted(maps.Keys(promised)) {
		s := promised[offset]
		id, ok := held[offset]
		switch {
		case ok && id == s.id:
		case !ok && l.cleaning.Compact && newest[s.id.key()] > offset:
		case !ok && (l.cleaning.RetainBytes > 0 || evicts) && offset < c.start:
		default:
			l.flag(Lost, "%s lacks %v, which %s put at offset %d", c.holder, s.id, s.by, offset)
		}
	}
	for writer, w := range l.writers {
		for serial, write := range w.writes {
			if id := (ID{writer, serial}); write.outcome == Acknowledged && write.offset == noOffset && !present[id] && !evicts {
				l.flag(Lost, "%s lacks %v, which was acknowledged", c.holder, id)
			}
		}
	}
}

// checkSightings walks the partition as all observers together saw it.
func (l *ledger) checkSightings() {
	offsets := map[ID]int64{}
	nextSerial := make([]int, len(l.writers))
	for _, offset := range slices.Sorted(maps.Keys(l.seen)) {
		s := l.seen[offset]
		if first, ok := offsets[s.id]; ok {
			l.flag(Duplicated, "%v is at offset %d for %s, and at %d for %s", s.id, first, l.seen[first].by, offset, s.by)
			continue
		}
		offsets[s.id] = offset
		w := l.writers[s.id.Writer]
		outcome := w.writes[s.id.Serial].outcome
		if outcome == Refused {
			l.flag(Revived, "%v was refused or aborted, yet %s found it at offset %d", s.id, s.by, offset)
		}
		// A write that its writer gave up on may arrive at any time.
		if l.unordered || outcome == Unknown && !w.sequenced {
			continue
		}
		if next := nextSerial[s.id.Writer]; s.id.Serial < next {
			l.flag(Reordered, "%v is at offset %d, after %v", s.id, offset, ID{s.id.Writer, next - 1})
		}
		nextSerial[s.id.Writer] = max(nextSerial[s.id.Writer], s.id.Serial+1)
	}
}

// sighted returns the values that anyone saw.
func (l *ledger) sighted() map[ID]bool {
	ids := make(map[ID]bool, len(l.seen))
	for _, s := range l.seen {
		ids[s.id] = true
	}
	return ids
}
