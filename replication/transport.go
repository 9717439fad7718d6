package replication

import (
	"errors"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
)

// callFollower retries a call until it succeeds, the term ends, or the follower is removed.
func (r *replica) callFollower(term uint64, node int32, address raftAddress, call func(*leaderTerm, *follower) error) error {
	backoff := notify.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	t := r.leaderTerm.Load()
	if t == nil || t.term != term {
		return ErrNotLeader
	}
	f := t.follower(node)
	if f == nil || f.address != "" && f.address != address {
		return ErrNotLeader
	}
	f.calls.Add(1)
	defer func() {
		if f.calls.Add(-1); t.prompts(f) {
			t.startSendingCommit(f)
		}
	}()
	for failures := 1; ; failures++ {
		err := call(t, f)
		if t.ctx.Err() != nil || f.ctx.Err() != nil {
			return ErrNotLeader
		}
		if err == nil {
			return nil
		}
		r.logger.Debug("a call to a follower failed", "follower", f.node, "cause", err)
		f.reset(r.store.end().index)
		r.requestReview()
		if !notify.Sleep(f.ctx, backoff.Delay(failures), f.retry) {
			return ErrNotLeader
		}
		// A placement can name a broker just before the list of members does.
		if r.host.mesh.AwaitAlive(f.ctx, f.node) != nil && f.ctx.Err() != nil {
			return ErrNotLeader
		}
		f.reset(r.store.end().index)
	}
}

// appendBytes bounds one call of live replication, unless one entry is larger. With
// its headers, it fits a follower's buffer of 2 MiB.
const appendBytes = 2<<20 - 16<<10

var errAbsent = errors.New("its replica is not running")

// needsSnapshot is a rejection that backs Raft up to the bootstrap index, so that it sends a snapshot.
var needsSnapshot = peerStatus{}

// sendAppend sends up to count entries after prev, and returns how many.
func (t *leaderTerm) sendAppend(f *follower, prev, prevTerm uint64, count int) (peerStatus, int, error) {
	r := t.r
	if !r.host.Alive(f.node) {
		return peerStatus{}, 0, mesh.ErrUnreachable
	}
	if count == 0 && f.match.Load() == prev {
		return peerStatus{OK: true, Term: t.term}, 0, nil // a round trip would only delay the next entries
	}
	end := r.store.end().index
	f.setTarget(end)
	env := envelope{Group: r.cfg.ID, Term: t.term, Index: prev, LogTerm: prevTerm, Commit: r.raft.commitIndex()}
	epoch := r.host.mesh.Epoch(f.node)
	call, sent, err := t.writeAppend(f, env, count)
	if call == nil {
		return needsSnapshot, 0, err
	}
	// The leader syncs while the follower does. Raft has counted the leader's own entries already, so no
	// reply may reach Raft before this sync is done.
	last := prev + uint64(sent)
	syncErr := r.makeDurable(last)
	r.noteDiskError(syncErr)
	s, err := readStatus(call.Wait(f.ctx))
	switch {
	case err != nil || syncErr != nil:
		return s, 0, errors.Join(err, syncErr)
	case s.Presence == replicaAbsent:
		return s, 0, errAbsent
	case s.Presence == replicaEmpty:
		return needsSnapshot, 0, nil
	case !s.OK:
		f.reset(end)
		return s, 0, nil
	}
	f.commit.Store(min(f.commitToSend(last, env.Commit), last))
	f.incarnation.Store(s.Incarnation)
	f.leaseEpoch.Store(epoch)
	joins := f.advance(last)
	t.replicated.Fire()
	if joins {
		r.requestReview()
	}
	return s, sent, nil
}

// writeAppend sends an append straight from the log's mapping. It returns no call and no error if the
// first entry has been dropped or rewritten, so that the follower needs a snapshot.
func (t *leaderTerm) writeAppend(f *follower, env envelope, count int) (*mesh.Call, int, error) {
	r, from := t.r, env.Index+1
	v := sendViews.Get().(*log.View)
	defer sendViews.Put(v)
	defer v.Release()

	lane, limit := mesh.Data, appendBytes
	// Old entries come off a cold disk, and must not hold up live ones. They are
	// rate-limited unless commits are waiting for this follower.
	backlog := count > 0 && from <= r.appliedIndex.Load() && f.inBacklog(from)
	if backlog {
		lane, limit = mesh.Bulk, snapshotChunkBytes
	}
	// The follower checks what it gets. If it refuses, its match is reset, and the retry finds any damage here.
	v.Unchecked = !backlog && f.match.Load() == env.Index
	var entries []log.Entry
	if count > 0 {
		if err := r.store.ReadIndex(v, from, from+uint64(count), limit); err != nil {
			r.reportDamage(err)
			r.noteDiskError(err)
			return nil, 0, err
		}
		if entries = t.entriesFor(f.node, v.Entries); t.withholdsFrom(f.node, entries) {
			return nil, 0, errFollowerFull
		}
		if len(entries) == 0 || entries[0].Index != from || from < r.store.Bounds().IntactIndex {
			return nil, 0, nil
		}
	}
	env.Commit = f.commitToSend(env.Index+uint64(len(entries)), env.Commit)
	head, body := encodeEntries(pack(make([]byte, 0, 64+len(entries)*entryHeaderBytes), &env), entries)
	if backlog && r.hasQuorum(t.isInSync) {
		if err := r.host.peers.throttle(f.ctx, body...); err != nil {
			return nil, 0, err
		}
	}
	if t.ctx.Err() != nil || f.ctx.Err() != nil {
		return nil, 0, ErrNotLeader
	}
	call, err := r.host.mesh.Send(f.ctx, f.node, lane, callAppend, head, body...)
	return call, len(entries), err
}

// startSendingCommit sends an idle follower an empty append, if its commit index is behind or its lease
// grant has lapsed. Raft would do that on a timer.
func (t *leaderTerm) startSendingCommit(f *follower) {
	if !t.needsCommit(f) || !f.sendingCommit.CompareAndSwap(false, true) {
		return
	}
	go func() {
		for t.needsCommit(f) && t.sendCommit(f) && t.prompts(f) {
		}
		f.sendingCommit.Store(false)
	}()
}

func (t *leaderTerm) needsCommit(f *follower) bool {
	return f.calls.Load() == 0 && (f.commit.Load() < min(t.r.raft.commitIndex(), f.match.Load()) || t.lacksLease(f))
}

func (t *leaderTerm) sendCommit(f *follower) bool {
	r, match := t.r, f.match.Load()
	env := envelope{Group: r.cfg.ID, Term: t.term, Index: match, LogTerm: r.store.end().termAt(match), Commit: r.raft.commitIndex()}
	if t.ctx.Err() != nil || match == 0 || f.commitToSend(match, env.Commit) == 0 {
		return false
	}
	epoch := r.host.mesh.Epoch(f.node)
	s, err := r.host.peers.ask(t.ctx, f.node, mesh.Data, callAppend, pack(nil, &env))
	if err != nil || !s.OK {
		f.reset(r.store.end().index) // so that Raft calls it, and learns why
		return false
	}
	f.commit.Store(min(env.Commit, match))
	f.incarnation.Store(s.Incarnation) // a restarted follower that accepts this stops asking to rejoin
	f.leaseEpoch.Store(epoch)
	return true
}
