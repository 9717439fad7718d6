package replication

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/raftwood/raftwood/log"
)

// straySuffix marks a replica that Strays has kept for the operator.
const straySuffix = ".stray"

// ReplicaState describes one broker's replica of a group that may have lost its majority.
type ReplicaState struct {
	// Open says that the broker has opened the group, so Force can be used.
	Open bool `json:"open,omitempty"`
	// Term is the replica's current term.
	Term uint64 `json:"term,omitempty"`
	// Index and LogTerm are its last entry's. Index is 0, and the rest empty, without a replica.
	Index   uint64 `json:"index,omitempty"`
	LogTerm uint64 `json:"logTerm,omitempty"`
	// Offset is the log end offset, and AppendedAt the last entry's time in Unix nanoseconds.
	Offset     int64   `json:"offset,omitempty"`
	AppendedAt int64   `json:"appendedAt,omitempty"`
	Voters     []int32 `json:"voters,omitempty"`
	// Clean says that the replica holds all that it ever acknowledged.
	Clean bool `json:"clean,omitempty"`
	// Paired marks two voters, neither of which can commit anything without the other.
	Paired bool `json:"paired,omitempty"`
}

// ReplicaStates describes this broker's replicas of the groups. With fromDisk it also reads
// those that are not open, whose Storage must not be BoltLog.
func (h *Host) ReplicaStates(groups []GroupID, fromDisk bool) (map[GroupID]ReplicaState, error) {
	folders, err := h.dirs.byGroup(false)
	if err != nil {
		return nil, err
	}
	found := map[GroupID]ReplicaState{}
	for _, id := range groups {
		if g := h.groups.get(id); g != nil {
			found[id], err = g.replicaState()
		} else if folders[id] != "" && fromDisk {
			found[id], err = h.storedReplicaState(id, folders[id])
		}
		if err != nil {
			return nil, fmt.Errorf("replica %s: %w", filepath.Base(folders[id]), err)
		}
	}
	return found, nil
}

func (g *Group) replicaState() (ReplicaState, error) {
	g.lifecycle.Lock()
	defer g.lifecycle.Unlock()
	found := ReplicaState{Term: g.hardState.term()}
	if r := g.replica.Load(); r != nil {
		found = replicaStateOf(r.store.end(), g.hardState)
	} else if !g.empty.Load() {
		return found, errAbsent
	}
	found.Open = true
	return found, nil
}

func (h *Host) storedReplicaState(id GroupID, dir string) (found ReplicaState, err error) {
	if !h.groups.reserve(id) {
		return found, ErrBusy
	}
	defer h.groups.remove(id)
	g := &Group{host: h, cfg: GroupConfig{ID: id, Storage: StateLog}, dir: dir, logger: h.cfg.Logger}
	if g.hardState, err = h.votes.load(id); err != nil {
		return found, err
	}
	s, _, err := g.load()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, log.ErrDamaged) {
		return found, nil
	} else if err != nil {
		return found, err
	}
	// Group.start would set any other replica aside, so that one counts as missing.
	if end := s.end(); g.hardState.history == votesRecorded || g.isAlone(end.configuration.voters) || end.index == bootstrapIndex {
		found = replicaStateOf(end, g.hardState)
	}
	return found, s.Close()
}

func replicaStateOf(end logEnd, v *hardState) ReplicaState {
	return ReplicaState{
		Term: max(v.term(), end.term()), Index: end.index, LogTerm: end.term(), Offset: end.offset, AppendedAt: end.appendedAt,
		Voters: end.configuration.voters, Clean: !v.unclean() && !v.recovering(), Paired: end.configuration.Paired,
	}
}

// Strays returns the folders of the replicas that are neither open nor known. With setAside
// it gives them names that Prune leaves alone.
func (h *Host) Strays(known func(GroupID) bool, setAside bool) (strays []string, err error) {
	folders, err := h.dirs.byGroup(false)
	for id, dir := range folders {
		if known(id) || !h.groups.reserve(id) {
			continue
		}
		if strays = append(strays, dir+straySuffix); setAside {
			err = errors.Join(err, h.dirs.moveAside(dir, straySuffix))
		}
		h.groups.remove(id)
	}
	return strays, err
}

// Replay builds in m the state that the replica's whole log leads to, committed or not.
func (g *Group) Replay(m StateMachine) error {
	r := g.acquire()
	if r == nil {
		return errAbsent
	}
	defer r.release()
	c, err := r.capture()
	if err == nil {
		err = m.Restore(c.state)
	}
	if err != nil {
		return err
	}
	return r.store.scan(c.index+1, r.store.end().index+1, func(e log.Entry) error {
		if e.Kind == KindProposal {
			if err, _ := m.Apply(e).(error); errors.Is(err, ErrUnknownEntry) {
				return err
			}
		}
		return nil
	})
}
