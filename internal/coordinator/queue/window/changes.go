package window

import (
	"cmp"
	"slices"
)

// These sizes are in bytes of JSON, roughly.
const (
	runBytes, letterBytes = 64, 96
	// maxChangeBytes is the size at which a change takes no more, which bounds an entry in the shard.
	maxChangeBytes = 1 << 20
	// maxLetterBytes of unpublished dead letters stop deliveries. Expiry stops at expiryLetterBytes,
	// so that it never causes that.
	maxLetterBytes, expiryLetterBytes = 6 << 20, 1 << 20
)

// maxErrors is how many records may have an entry in Progress.Errors.
const maxErrors = 2000

func bytesOf(letters ...DeadLetter) (sum int) {
	for _, l := range letters {
		sum += letterBytes + len(l.To.Topic) + len(l.Error)*4/3
	}
	return sum
}

// part is a change, and what waits for it to be stored.
type part struct {
	Change
	bytes int // of its letters and errors
	// A lane advances only once its first record is committed as finished. Otherwise the next
	// leader could deliver that record again, after its successor.
	leaving []int64
}

// note records an outcome. It may start a new change, so it must come before all else that has to
// be stored together with that outcome.
func (w *Window) note(s Span, o Outcome) {
	if w.change.bytes+runBytes*len(w.change.Runs) >= maxChangeBytes {
		w.full, w.change = append(w.full, w.change), part{}
	}
	w.change.Runs = appendRun(w.change.Runs, Run{s, o})
}

// keepError sets or removes an entry of Progress.Errors.
func (w *Window) keepError(offset int64, text []byte) {
	if _, known := w.errors[offset]; !known && (len(text) == 0 || len(w.errors) >= maxErrors) {
		return
	}
	if w.change.Errors == nil {
		w.change.Errors = map[int64][]byte{}
	}
	w.change.Errors[offset] = text
	w.change.bytes += runBytes + len(text)*4/3
	w.errors = withError(w.errors, offset, text)
}

// Changed reports whether TakeChange has anything to return.
func (w *Window) Changed() bool { return len(w.full) > 0 || !w.change.empty() }

// TakeChange returns what has happened since the last call, merged. If that is too much for one
// entry it returns the oldest part, and Changed stays true. Stored must be called before the next.
func (w *Window) TakeChange() Change {
	if len(w.full) > 0 {
		w.storing = w.full[0]
		w.full = slices.Delete(w.full, 0, 1)
	} else {
		w.storing, w.change = w.change, part{}
	}
	w.storing.Runs = mergeDone(w.storing.Runs)
	return w.storing.Change
}

// mergeDone moves the runs that are Done to the end, where it sorts and merges them. Nothing
// overwrites those, and the acknowledgements of several workers mostly fill each other's gaps.
func mergeDone(runs []Run) []Run {
	if len(runs) < 2 {
		return runs
	}
	merged, done := runs[:0], make([]Span, 0, len(runs))
	for _, r := range runs {
		if r.Done {
			done = append(done, r.Span)
		} else {
			merged = append(merged, r)
		}
	}
	slices.SortFunc(done, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	for i, s := range done {
		if n := len(merged) - 1; i > 0 && s.First <= merged[n].Last+1 {
			merged[n].Last = max(merged[n].Last, s.Last)
		} else {
			merged = append(merged, Run{s, Outcome{Done: true}})
		}
	}
	return merged
}

// Stored says that the change last taken is replicated. It reports whether that has freed a
// record that waited for its key.
func (w *Window) Stored() (freed bool) {
	w.letters = append(w.letters, w.storing.Letters...)
	for _, offset := range w.storing.leaving {
		if i := w.leaveLane(w.search(offset)); i != none && w.records[i].phase == blocked {
			w.schedule(i)
			freed = true
		}
	}
	w.storing = part{}
	w.giveUpLapsed()
	w.sweep()
	return freed
}

// Letters returns the dead letters that are ready to be published, and the number of the first.
// The slice must not be changed, and stays valid.
func (w *Window) Letters() (letters []DeadLetter, first int64) { return w.letters, w.published + 1 }

// Published records that the dead letters up to a number are in their topic.
func (w *Window) Published(through int64) {
	if n := min(through-w.published, int64(len(w.letters))); n > 0 {
		w.letterBytes -= bytesOf(w.letters[:n]...)
		w.letters, w.published = dropLetters(w.letters, n), w.published+n
		w.change.Published = w.published
		w.giveUpLapsed()
	}
}
