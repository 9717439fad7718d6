package replication

// Dir returns the path of the data folder, as it was given.
func (h *Host) Dir() string { return h.cfg.Dir }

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
