package replication

// Checkpoint stores the state of every running replica now, so that the next
// start replays none of the entries applied so far. Replicas also do this by
// themselves, as their logs grow.
func (h *Host) Checkpoint() error {
	return h.eachGroup(func(g *Group) error {
		r := g.replica.Load()
		if r == nil || !r.enter() {
			return nil
		}
		defer r.users.Done()
		index := r.appliedIndex.Load()
		if err := r.saveThrough(index); err != nil || r.cfg.Storage == RecordLog {
			return err
		}
		return r.dropHead(index + 1)
	})
}
