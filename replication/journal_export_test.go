package replication

// HoldBootstraps keeps new replicas waiting for their syncs, and counts them.
func HoldBootstraps(h *Host) (waiting func() int, release func()) {
	n := &h.newReplicas
	n.syncing.Lock()
	return func() int {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.queued == nil {
			return 0
		}
		return len(n.queued.dirs)
	}, n.syncing.Unlock
}

// JournalTakesRecords reports whether a host's journal has been emptied and is in use.
func JournalTakesRecords(h *Host) bool {
	const noGroup = 1 << 40
	probe := h.journal.Stream(noGroup)
	defer probe.Release()
	return probe.Write(nil)
}
