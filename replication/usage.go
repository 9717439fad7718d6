package replication

// Dir returns the path of the data folder, as it was given.
func (h *Host) Dir() string { return h.cfg.Dir }

// DiskFull reports whether this broker refuses records for lack of space.
func (h *Host) DiskFull() bool { return h.space.full.Load() }

// Elections returns how often this broker has become the leader of a group.
func (h *Host) Elections() uint64 { return h.claims.won.Load() }

// LogBytes returns the size of the entries in this broker's log of a group. It
// is false for a BoltLog, and unless the replica is running.
func (h *Host) LogBytes(group GroupID) (int64, bool) {
	if g := h.group(group); g != nil {
		if l := g.Log(); l != nil {
			return l.Bounds().Bytes, true
		}
	}
	return 0, false
}
