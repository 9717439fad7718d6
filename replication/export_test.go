package replication

// HangVotes stands for a disk on which the sync of the votes file does not return.
func HangVotes(h *Host) (release func()) {
	h.votes.writer.Lock()
	timed := h.votes.writing.start()
	return func() {
		h.votes.writing.stop(timed)
		h.votes.writer.Unlock()
	}
}
