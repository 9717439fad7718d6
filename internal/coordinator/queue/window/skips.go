package window

// Frontier is the offset after the last one that has an outcome. Records are admitted in order, so
// every record below it has been admitted once, and those that were skipped are finished.
func (p Progress) Frontier() int64 {
	if p.Runs.Len() == 0 {
		return p.Start
	}
	last := p.Runs.chunks[len(p.Runs.chunks)-1]
	return last[len(last)-1].Last + 1
}

// SkipDuplicate is Admit for a record that repeats another's job id, and so is only counted.
func (w *Window) SkipDuplicate(offset int64) {
	if w.SkipTo(offset); offset == w.next {
		w.skipTo(offset+1, 0, 1)
	}
}

// Now is the time of the last Advance.
func (w *Window) Now() int64 { return w.now }
