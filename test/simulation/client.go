package simulation

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

const (
	clientTimeout = 10 * time.Second
	// largeWriteBytes is too much for the journal of a quick disk, so its segment is synced.
	largeWriteBytes = 40 << 10
)

// leadersOf returns the replicas that a client could take for the group's leader: those whose
// session has not ended, whether or not it has a successor.
func (h *history) leadersOf(g *group) (leaders []*replica) {
	h.model.mu.Lock()
	defer h.model.mu.Unlock()
	for _, r := range g.replicas {
		if r.session == nil || !r.process.isAlive() || r.process.pauses.Load() > 0 {
			continue
		}
		select {
		case <-r.session.Done():
		default:
			leaders = append(leaders, r)
		}
	}
	return leaders
}

// write proposes an entry, and waits for its outcome in the background.
func (h *history) write(r *replica) {
	m, g := &h.model, r.group
	size := h.clientDice.between(8, 300)
	if h.clientDice.chance(h.largeWrites) && g.storage != replication.BoltLog {
		size = largeWriteBytes
	}
	e := log.Entry{Time: -1, Data: make([]byte, size)}

	m.mu.Lock()
	number, session := uint64(len(m.writes)), r.session
	m.writes = append(m.writes, write{})
	if g.storage == replication.RecordLog {
		e.Offset, e.Count = r.nextOffset, 1
	}
	m.mu.Unlock()
	binary.LittleEndian.PutUint64(e.Data, number)
	proposal, err := session.Propose(e)
	if err != nil {
		h.noteOutcome(r, number, nil, err)
		return
	}
	m.mu.Lock()
	if r.session == session {
		r.nextOffset += int64(e.Count)
	}
	m.mu.Unlock()
	h.request(func(ctx context.Context) {
		result, err := proposal.Committed(ctx, 0)
		h.noteOutcome(r, number, result, err)
	})
}

func (h *history) noteOutcome(r *replica, number uint64, result any, err error) {
	m := &h.model
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case err == nil:
		h.trace.add("write %d is acknowledged by %v as its number %d", number, r, result)
		r.group.observed = max(r.group.observed, result.(int))
		m.checkReads(r.group)
	case errors.Is(err, replication.ErrUnknown):
		h.trace.add("write %d to %v: %v", number, r, err)
	case m.writes[number].committed:
		m.fail(writeInvented, "%v answers write %d with %q", r, number, err)
	default:
		h.trace.add("write %d is refused by %v: %v", number, r, err)
		m.writes[number].refused = true
	}
}

// confirmedRead reads after a round trip to a quorum, as the controller and the coordinators do.
func (h *history) confirmedRead(r *replica) {
	m := &h.model
	m.mu.Lock()
	session, observed := r.session, r.group.observed
	m.mu.Unlock()
	h.request(func(ctx context.Context) {
		if session.Confirm(ctx) != nil {
			return
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		select {
		case <-session.Done(): // its replica may have been restarted since
		default:
			if r.applied < observed {
				m.fail(staleRead, "%v confirms %d writes in term %d, and a client had seen %d", r, r.applied, session.Term(), observed)
			}
		}
	})
}

// request runs a client's or an operator's call in the background.
func (h *history) request(call func(ctx context.Context)) {
	h.pending.Add(1)
	h.tasks.Go(func() {
		defer h.pending.Add(-1)
		ctx, cancel := context.WithTimeout(h.ctx, clientTimeout)
		defer cancel()
		call(ctx)
	})
}

// useGroup has a client write to one of the busy groups, or read from it.
func (h *history) useGroup() {
	g := h.busyGroup(h.clientDice)
	if g == nil {
		return
	}
	for _, r := range h.leadersOf(g) {
		switch h.clientDice.IntN(10) {
		case 0:
			h.confirmedRead(r)
		case 1:
			for range h.clientDice.between(2, 5) {
				h.write(r)
			}
		default:
			h.write(r)
		}
	}
}

// busyGroup returns one of the groups that clients use, or nil if none has been opened.
// They are few, so that each has a dense history: the first three, and the last.
func (h *history) busyGroup(d dice) *group {
	h.model.mu.Lock()
	defer h.model.mu.Unlock()
	groups := h.model.groups
	if len(groups) == 0 {
		return nil
	}
	if at := d.IntN(min(len(groups), 4)); at < 3 {
		return groups[at]
	}
	return groups[len(groups)-1]
}
