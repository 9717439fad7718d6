package replication

// HoldBootstraps keeps new replicas waiting for their syncs, and counts them.
func HoldBootstraps(h *Host) (waiting func() int, release func()) { return h.dirs.newDirs.hold() }

// hold stands for a write that lasts until release, and counts the items that queue behind it.
func (b *batcher[T]) hold() (waiting func() int, release func()) {
	b.writing.Lock()
	return func() int {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.queued == nil {
			return 0
		}
		return len(b.queued.items)
	}, b.writing.Unlock
}

// JournalTakesRecords reports whether a host's journal has been emptied and is in use.
func JournalTakesRecords(h *Host) bool {
	const noGroup = 1 << 40
	probe := h.journal.Stream(noGroup)
	defer probe.Release()
	return probe.Write(nil)
}
