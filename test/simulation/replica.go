package simulation

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// replica is the state machine of one group in one process. It has each call checked against
// the model, whose lock guards it.
type replica struct {
	model   *model
	group   *group
	process *process

	applied    int                        // how many of the group's proposals
	session    *replication.LeaderSession // the latest
	nextOffset int64                      // for the session's next proposal

	handle      *replication.Group // nil where the replica set has opened it
	checkedLog  *log.Log
	checkedUpTo log.Bounds
}

func (m *model) newReplica(p *process, id replication.GroupID, storage replication.Storage) *replica {
	m.mu.Lock()
	defer m.mu.Unlock()
	g := m.group(id)
	r := &replica{model: m, group: g, process: p}
	g.replicas = append(slices.DeleteFunc(g.replicas, func(old *replica) bool { return old.process.id == p.id }), r)
	g.storage, p.replicas[id] = storage, r
	return r
}

func (r *replica) String() string {
	return fmt.Sprintf("group %d on broker %d", r.group.id, r.process.id)
}

// serving needs the model's lock.
func (r *replica) serving() bool {
	return r.session != nil && r.session.Serving() && r.process.isAlive()
}

// Apply returns the new length of the state.
func (r *replica) Apply(e log.Entry) any {
	r.model.mu.Lock()
	defer r.model.mu.Unlock()
	r.model.checkApplied(r, proposal{position{e.Index, e.Term}, binary.LittleEndian.Uint64(e.Data)})
	r.applied++
	return r.applied
}

func (r *replica) Freeze() func() []byte {
	r.model.mu.Lock()
	defer r.model.mu.Unlock()
	state := binary.LittleEndian.AppendUint64(nil, uint64(r.applied))
	return func() []byte { return state }
}

// Restore trusts the length. If it is wrong for the checkpoint's index, the next Apply shows that.
func (r *replica) Restore(state []byte) error {
	r.model.mu.Lock()
	defer r.model.mu.Unlock()
	if r.applied = 0; len(state) > 0 {
		r.applied = int(binary.LittleEndian.Uint64(state))
	}
	return nil
}

func (r *replica) Lead(session *replication.LeaderSession) {
	m, g, term := r.model, r.group, session.Term()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trace.add("%v leads in term %d, after %d writes", r, term, r.applied)
	m.checkLeader(g, term, r.process.id)
	// A slow leader may get here after its successor has committed more.
	if r.applied < len(g.committed) && g.committed[r.applied].term <= term {
		m.fail(commitChanged, "%v leads in term %d without %+v", r, term, g.committed[r.applied])
	}
	r.session, r.nextOffset, g.newestTerm = session, session.NextOffset(), max(g.newestTerm, term)
	m.checkReads(g)
}

// recheckedEntries at the end of a log are read again after each change, in case they were replaced.
const recheckedEntries = 16

// checkLog compares what is new in the replica's segments with all other logs of its group.
// A read may wait for the disk, so it must be called without the model's lock.
func (r *replica) checkLog() {
	l := r.handle.Log()
	if l == nil {
		return
	}
	bounds := l.Bounds()
	from := bounds.FirstIndex
	if l == r.checkedLog {
		if bounds.NextIndex == r.checkedUpTo.NextIndex && bounds.Bytes == r.checkedUpTo.Bytes {
			return
		}
		from = max(from+recheckedEntries, min(bounds.NextIndex, r.checkedUpTo.NextIndex)) - recheckedEntries
	}
	r.checkedLog, r.checkedUpTo = l, bounds
	var entries []log.Entry
	var view log.View
	for from < bounds.NextIndex && l.ReadIndex(&view, from, bounds.NextIndex, 1<<20) == nil && len(view.Entries) > 0 {
		entries = append(entries, view.Entries...)
		from = entries[len(entries)-1].Index + 1
	}
	view.Release()
	if l.Bounds() != bounds {
		r.checkedLog = nil // the entries may come from before and after a truncation
		return
	}
	r.model.mu.Lock()
	defer r.model.mu.Unlock()
	r.model.checkEntries(r, entries)
}

// openedBy returns the replicas that the simulator itself has opened in a process.
func (m *model) openedBy(p *process) (opened []*replica) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, g := range m.groups {
		if r := p.replicas[g.id]; r != nil && r.handle != nil {
			opened = append(opened, r)
		}
	}
	return opened
}
