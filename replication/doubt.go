package replication

// doubt says why a replica is unclean: it may lack entries that it has acknowledged. It is
// clean again once it holds a commit of its leader's term.
type doubt uint8

const (
	clean doubt = iota
	// lostCache follows a power cut under write caching.
	lostCache
	// coldCopy is the copy of a broker that had stopped in good order. It may also have
	// forgotten terms and votes.
	coldCopy
	// hotCopy is any other copy, whose files may each show another moment.
	hotCopy
)

func (d doubt) restored() bool { return d >= coldCopy }

func (b *voteBook) restoreCounts() restoreCounts {
	if counts := b.restores.Load(); counts != nil {
		return *counts
	}
	return restoreCounts{}
}

func (v *ballot) doubt() doubt {
	state, _ := v.unstored()
	counts := v.book.restoreCounts()
	cacheLost := state.CachedIn != 0 && state.CachedIn != v.book.boot
	switch {
	case state.Restores < counts.LastHot, state.Restores < counts.Restores && cacheLost:
		return hotCopy
	case state.Restores < counts.Restores:
		return coldCopy
	case cacheLost:
		return lostCache
	}
	return clean
}

func (v *ballot) unclean() bool { return v.doubt() != clean }

// noteCaughtUp makes the replica clean. It must hold all that is committed. restores is
// the count when it started, since a restore that is found later calls for a new proof.
func (v *ballot) noteCaughtUp(restores uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.state.Restores = restores; v.state.CachedIn != 0 {
		v.state.CachedIn = v.book.boot
	}
}
