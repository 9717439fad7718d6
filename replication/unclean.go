package replication

// uncleanReason says why a replica is unclean, which means that it may lack entries that it has
// acknowledged. It is clean again once it holds a commit of its leader's term.
type uncleanReason uint8

const (
	clean uncleanReason = iota
	// lostCache follows a power cut under write caching.
	lostCache
	// coldBackup is a restored copy of a broker that had stopped cleanly. It may also have forgotten terms
	// and votes.
	coldBackup
	// hotBackup is any other restored copy, whose files may each be from a different moment.
	hotBackup
)

func (d uncleanReason) restored() bool { return d >= coldBackup }

func (b *voteStore) restoreCounts() restoreCounts {
	if counts := b.restores.Load(); counts != nil {
		return *counts
	}
	return restoreCounts{}
}

func (v *hardState) uncleanReason() uncleanReason {
	state, counts := v.current(), v.votes.restoreCounts()
	cacheLost := state.CachedIn != 0 && state.CachedIn != v.votes.boot
	switch {
	case state.Restores < counts.LastHot, state.Restores < counts.Restores && cacheLost:
		return hotBackup
	case state.Restores < counts.Restores:
		return coldBackup
	case cacheLost:
		return lostCache
	}
	return clean
}

func (v *hardState) unclean() bool { return v.uncleanReason() != clean }

// noteCaughtUp makes a replica clean, which must hold all that is committed. restores is the folder's
// count when the replica started, so a restore that is detected later makes it unclean again.
func (v *hardState) noteCaughtUp(restores uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.state.Restores = restores; v.state.CachedIn != 0 {
		v.state.CachedIn = v.votes.boot
	}
}
