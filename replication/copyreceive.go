package replication

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
)

// copySyncBytes is how much of a copy may be unsynced, so that its last sync
// does not stall the disk for live writes.
const copySyncBytes = 8 << 20

// incomingCopy is a replica being built beside the present one, which goes on
// voting until the copy is whole.
type incomingCopy struct {
	copyHeader
	log      *log.Log // nil unless the group keeps its entries
	unsynced int
	state    []byte
}

func (g *Group) serveCopy(from int32, env envelope, m mesh.Message) (standing, error) {
	var header copyHeader
	rest, err := unpack(m.Head, &header)
	if err == nil {
		err = g.admitCopy(from, env.Term)
	}
	if err != nil {
		return standing{}, err
	}
	g.life.Lock()
	defer g.life.Unlock()
	s := standing{Presence: running, OK: true}
	switch {
	case g.closed || g.offline.Load() || g.outdated.Load():
		return standing{Presence: absent}, nil
	case g.ballot.term() > env.Term:
		return standing{Presence: running, Term: g.ballot.term()}, nil
	case g.blank.Load():
		s.Presence = blank
	}

	switch {
	case m.Kind == callCopyBegin:
		s.Index, err = g.beginCopy(env.Index, header)
	case g.copy == nil || g.copy.Attempt != header.Attempt:
		return s, errors.New("the copy was abandoned")
	case m.Kind == callCopyEntries:
		err = g.copy.addEntries(rest, m.Body)
	case m.Kind == callCopyState:
		g.copy.state = append(g.copy.state, m.Body...)
	case m.Kind == callCopyEnd:
		err = g.endCopy(from, env.Term)
	default:
		err = fmt.Errorf("call %d is unknown", m.Kind)
	}
	if err != nil {
		g.logger.Warn("cannot take a copy", "leader", from, "cause", err)
		g.discardCopy()
	} else if g.copy != nil && m.Kind != callCopyBegin {
		g.copiedAt.Store(int64(time.Since(origin)))
	}
	return s, err
}

// beginCopy returns the first index that the copy lacks. It goes on from an
// interrupted copy of the same log.
func (g *Group) beginCopy(first uint64, header copyHeader) (uint64, error) {
	if c := g.copy; c != nil && c.log != nil && c.Token == header.Token && c.log.Bounds().NextIndex >= first {
		c.copyHeader, c.state = header, nil
		return c.log.Bounds().NextIndex, nil
	}
	g.discardCopy()
	g.copy = &incomingCopy{copyHeader: header}
	g.copiedAt.Store(int64(time.Since(origin)))
	if g.cfg.Storage == RecordLog {
		_ = g.DropHead(first) // only to make room: the leader has dropped as much
		entries, err := g.createLog(g.host.cfg.FS, g.dir+copySuffix, first, header.Offset)
		if err != nil {
			return 0, err
		}
		g.copy.log = entries.(*log.Log)
	}
	return first, nil
}

func (c *incomingCopy) addEntries(headers, data []byte) error {
	entries, err := decodeEntries(headers, data)
	if err != nil {
		return err
	}
	if c.log == nil {
		return errors.New("the group keeps no entries")
	}
	rewritten := slices.IndexFunc(entries, func(e log.Entry) bool { return e.Index >= c.Intact })
	if rewritten < 0 {
		rewritten = len(entries)
	}
	if rewritten > 0 {
		err = c.log.AppendRewritten(entries[:rewritten])
	}
	if err == nil && rewritten < len(entries) {
		err = c.log.Append(entries[rewritten:])
	}
	if c.unsynced += len(headers) + len(data); err == nil && c.unsynced > copySyncBytes {
		c.unsynced = 0
		err = c.log.Sync(c.log.Bounds().NextIndex - 1)
	}
	return err
}

// endCopy puts the copy in the replica's place.
func (g *Group) endCopy(leader int32, term uint64) error {
	c, err := g.completeCopy()
	if err != nil {
		return err
	}
	// From here on, a failure leaves the supervisor to start whatever is there. The
	// copy's folder must stay until then, since undoSwap goes by it.
	paired := g.copy.Paired
	g.forgetCopy()
	g.offline.Store(true)
	if r := g.replica.Load(); r != nil {
		_ = g.stop() // a log that fails to close is checked when it is opened
		if g.ballot.term() > term {
			return errors.Join(errors.New("the leader has changed"), g.start())
		}
		// The replica may have acknowledged entries after the copy's last.
		if r.store.end().termAt(c.index) == c.term() {
			return g.start()
		}
	}
	if err := g.host.moveAside(g.dir, trashSuffix); err != nil {
		return err
	}
	// The vote may be recorded only while no older data stands in the folder.
	g.ballot.follow(term, leader)
	if g.blank.Load() {
		g.ballot.setWanting(paired, leader)
	}
	g.ballot.history = recorded
	if err := g.ballot.flush(); err != nil {
		return err
	}
	if err := g.adoptCopy(); err != nil {
		return err
	}
	g.logger.Info("took a copy", "leader", leader, "through", c.index)
	return g.start()
}

// completeCopy makes the copy's folder a whole, durable replica.
func (g *Group) completeCopy() (checkpoint, error) {
	dir := g.dir + copySuffix
	c, err := decodeCheckpoint(g.copy.state)
	if err != nil {
		return c, err
	}
	var entries entryLog
	if segments := g.copy.log; segments == nil {
		if entries, err = g.createLog(g.host.cfg.FS, dir, c.index+1, c.offset); err != nil {
			return c, err
		}
	} else if entries, g.copy.log = segments, nil; segments.Bounds().NextIndex <= c.index {
		// A rewrite removed the last entries, and the log must end at the checkpoint.
		err = segments.AppendRewritten([]log.Entry{{
			Index: c.index, Term: c.term(), Kind: kindFiller, Offset: c.offset, Time: -1, AppendedAt: c.appendedAt, Sum: log.Checksum(nil),
		}})
	}
	if err := errors.Join(err, entries.Close()); err != nil {
		return c, err
	}
	return c, writeCheckpoint(g.host.cfg.FS, dir, c)
}

func (g *Group) copyIsIdle() bool {
	return g.copiedAt.Load() != 0 && !within(&g.copiedAt, g.host.cfg.copyGrace)
}

// abandonIdleCopy frees the disk of a copy whose leader is gone, or that has run
// out of room.
func (g *Group) abandonIdleCopy() {
	g.life.Lock()
	defer g.life.Unlock()
	if g.copyIsIdle() {
		g.discardCopy()
	}
}

// discardCopy needs g.life. What it fails to delete goes at the next start.
func (g *Group) discardCopy() {
	if g.copy == nil {
		return
	}
	if g.copy.log != nil {
		_ = g.copy.log.Close()
	}
	g.forgetCopy()
	_ = g.host.cfg.FS.RemoveAll(g.dir + copySuffix)
}

func (g *Group) forgetCopy() {
	g.copy = nil
	g.copiedAt.Store(0)
}
