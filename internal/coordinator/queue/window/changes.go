package window

import "slices"

func (w *Window) note(s Span, o Outcome) { w.change.Runs = appendRun(w.change.Runs, Run{s, o}) }

// Changed reports whether TakeChange has anything to return.
func (w *Window) Changed() bool { return !w.change.empty() }

// TakeChange returns all that has happened since the last call, merged. Stored
// must be called before the next.
func (w *Window) TakeChange() Change {
	c := w.change
	w.change, w.storing = Change{}, c.Letters
	w.leaving, w.left = w.left[:0], w.leaving
	return c
}

// Stored says that the change last taken is replicated.
func (w *Window) Stored() {
	w.letters, w.storing = append(w.letters, w.storing...), nil
	for _, e := range w.left {
		key, lane := e.Key, w.lanes[e.Key]
		if i, _ := slices.BinarySearch(lane, e.Offset); i > 0 {
			w.lanes[key] = slices.Delete(lane, i, i+1)
			continue
		}
		lane = lane[1:]
		if len(lane) == 0 {
			delete(w.lanes, key)
			continue
		}
		w.lanes[key] = lane
		if head := w.within(Span{lane[0], lane[0]}); len(head) > 0 && head[0].phase == blocked {
			w.schedule(&head[0])
		}
	}
	w.left = w.left[:0]
}

// Letters returns the dead letters that are ready to be published, and the number of the first.
// The slice must not be changed, and stays valid.
func (w *Window) Letters() (letters []DeadLetter, first int64) { return w.letters, w.published + 1 }

// Published records that the dead letters up to a number are in their topic.
func (w *Window) Published(through int64) {
	if n := min(through-w.published, int64(len(w.letters))); n > 0 {
		w.letters, w.published = w.letters[n:], w.published+n
		w.change.Published = w.published
	}
}
