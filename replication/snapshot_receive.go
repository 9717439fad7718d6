package replication

import (
	"errors"
	"fmt"
	"slices"

	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
)

// snapshotSyncBytes is how much of a snapshot may be unsynced, so that its last sync does not stall the
// disk for live writes.
const snapshotSyncBytes = 8 << 20

// incomingSnapshot is a replica being built beside the current one, which goes on voting until the
// snapshot is complete.
type incomingSnapshot struct {
	snapshotHeader
	log      *log.Log // nil unless the group keeps its entries
	unsynced int
	state    []byte
}

func (g *Group) serveSnapshot(from int32, env envelope, m mesh.Message) (peerStatus, error) {
	var header snapshotHeader
	rest, err := unpack(m.Head, &header)
	if err == nil {
		err = g.verifySnapshotSender(from, env.Term)
	}
	if err != nil {
		return peerStatus{}, err
	}
	g.lifecycle.Lock()
	defer g.lifecycle.Unlock()
	s := peerStatus{Presence: replicaRunning, OK: true}
	switch {
	case g.closed || g.offline.Load() || g.outdated.Load():
		return peerStatus{Presence: replicaAbsent}, nil
	case g.hardState.term() > env.Term:
		return peerStatus{Presence: replicaRunning, Term: g.hardState.term()}, nil
	case g.empty.Load():
		s.Presence = replicaEmpty
	}

	switch {
	case m.Kind == callSnapshotBegin:
		s.Index, err = g.beginSnapshot(env.Index, header)
	case g.snapshot == nil || g.snapshot.Attempt != header.Attempt:
		return s, errors.New("the snapshot was abandoned")
	case m.Kind == callSnapshotEntries:
		err = g.snapshot.addEntries(rest, m.Body)
	case m.Kind == callSnapshotState:
		g.snapshot.state = append(g.snapshot.state, m.Body...)
	case m.Kind == callSnapshotEnd:
		err = g.installSnapshot(from, env.Term)
	default:
		err = fmt.Errorf("call %d is unknown", m.Kind)
	}
	// A tiered replica has kept its old segments. It must not wait for the disk to count as full, since
	// discarding the snapshot would end that, and each attempt would fail like the last.
	if g.settings.Load().Tiered && (g.host.space.scarce.Load() || vfs.NoSpace(err)) {
		_ = g.DropHead(env.Index)
	}
	if err != nil {
		g.logger.Warn("cannot install a snapshot", "leader", from, "cause", err)
		g.discardSnapshot()
	} else if g.snapshot != nil && m.Kind != callSnapshotBegin {
		g.snapshotActiveAt.mark()
	}
	return s, err
}

// beginSnapshot returns the first index that the snapshot lacks. It resumes an interrupted snapshot of the
// same log.
func (g *Group) beginSnapshot(first uint64, header snapshotHeader) (uint64, error) {
	if c := g.snapshot; c != nil && c.log != nil && c.Token == header.Token && c.log.Bounds().NextIndex >= first {
		c.snapshotHeader, c.state = header, nil
		return c.log.Bounds().NextIndex, nil
	}
	g.discardSnapshot()
	g.snapshot = &incomingSnapshot{snapshotHeader: header}
	g.snapshotActiveAt.mark()
	if g.cfg.Storage == RecordLog {
		if !g.settings.Load().Tiered {
			_ = g.DropHead(first) // only to make room: the leader has dropped as much
		}
		entries, err := g.createLog(g.host.cfg.FS, g.dir+snapshotSuffix, first, header.Offset)
		if err != nil {
			return 0, err
		}
		g.snapshot.log = entries.(*log.Log)
	}
	return first, nil
}

func (c *incomingSnapshot) addEntries(headers, data []byte) error {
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
	if c.unsynced += len(headers) + len(data); err == nil && c.unsynced > snapshotSyncBytes {
		c.unsynced = 0
		err = c.log.Sync(c.log.Bounds().NextIndex - 1)
	}
	return err
}

// installSnapshot replaces the replica with the snapshot.
func (g *Group) installSnapshot(leader int32, term uint64) error {
	c, err := g.completeSnapshot()
	if err != nil {
		return err
	}
	// From here on, a failure leaves the supervisor to start whatever is there. The snapshot's folder must
	// stay until then, since undoSwap looks for it.
	paired := g.snapshot.Paired
	g.forgetSnapshot()
	g.offline.Store(true)
	if r := g.replica.Load(); r != nil {
		_ = g.stop() // a log that fails to close is checked when it is opened
		if g.hardState.term() > term {
			return errors.Join(errors.New("the leader has changed"), g.start())
		}
		// Keep a replica that already matches the snapshot's last entry, since it may have acknowledged
		// later ones.
		if r.store.end().termAt(c.index) == c.term() {
			return g.start()
		}
	}
	if err := g.host.dirs.moveAside(g.dir, trashSuffix); err != nil {
		return err
	}
	// Store the hard state only now that the old data is gone. After a crash, it would otherwise make old
	// data without a vote record look valid.
	g.hardState.follow(term, leader)
	if g.empty.Load() {
		g.hardState.setRecovering(paired, leader)
	}
	g.hardState.history = votesRecorded
	if err := g.hardState.flush(); err != nil {
		return err
	}
	if err := g.adoptSnapshotDir(); err != nil {
		return err
	}
	g.logger.Info("installed a snapshot", "leader", leader, "through", c.index)
	return g.start()
}

// completeSnapshot makes the snapshot's folder a complete, durable replica.
func (g *Group) completeSnapshot() (checkpoint, error) {
	dir := g.dir + snapshotSuffix
	c, err := decodeCheckpoint(g.snapshot.state)
	if err != nil {
		return c, err
	}
	var entries entryLog
	if segments := g.snapshot.log; segments == nil {
		if entries, err = g.createLog(g.host.cfg.FS, dir, c.index+1, c.offset); err != nil {
			return c, err
		}
	} else if entries, g.snapshot.log = segments, nil; segments.Bounds().NextIndex <= c.index {
		// A rewrite removed the last entries, and the log must end at the checkpoint.
		err = segments.AppendRewritten([]log.Entry{{
			Index: c.index, Term: c.term(), Kind: kindNoOp, Offset: c.offset, Time: -1, AppendedAt: c.appendedAt, Sum: log.Checksum(nil),
		}})
	}
	if err := errors.Join(err, entries.Close()); err != nil {
		return c, err
	}
	return c, writeCheckpoint(g.host.cfg.FS, dir, c)
}

func (g *Group) snapshotIsIdle() bool {
	return g.snapshotActiveAt.isSet() && !g.snapshotActiveAt.within(g.host.cfg.snapshotIdleTimeout)
}

// abandonIdleSnapshot frees the disk space of a snapshot whose leader is gone, or that has run out of
// room.
func (g *Group) abandonIdleSnapshot() {
	g.lifecycle.Lock()
	defer g.lifecycle.Unlock()
	if g.snapshotIsIdle() {
		g.discardSnapshot()
	}
}

// discardSnapshot needs g.lifecycle. Whatever it fails to delete is deleted at the next start.
func (g *Group) discardSnapshot() {
	if g.snapshot == nil {
		return
	}
	if g.snapshot.log != nil {
		_ = g.snapshot.log.Close()
	}
	g.forgetSnapshot()
	_ = g.host.cfg.FS.RemoveAll(g.dir + snapshotSuffix)
}

func (g *Group) forgetSnapshot() {
	g.snapshot = nil
	g.snapshotActiveAt.clear()
}

// adoptSnapshotDir renames the snapshot's folder to the replica's, which must not exist. It releases the
// old replica's journal records, since damage to one would count against the new replica.
func (g *Group) adoptSnapshotDir() error {
	if err := g.host.dirs.restore(g.dir, snapshotSuffix); err != nil {
		return err
	}
	g.stream().Release()
	return nil
}
