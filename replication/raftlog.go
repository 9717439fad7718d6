package replication

import (
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/raftwood/raftwood/log"
)

// raftLog is Raft's view of a replica's log: indexes and terms, with no data.
type raftLog struct{ *replica }

// fromLeader, as a raft.Log's Extensions, marks an entry of replica.received.
var fromLeader = []byte{1}

func (r raftLog) FirstIndex() (uint64, error) { return r.store.Bounds().FirstIndex, nil }

func (r raftLog) LastIndex() (uint64, error) {
	if index := r.store.end().index; index > bootstrapIndex {
		return index, nil
	}
	return 0, nil
}

// GetLog reads memory only, since Raft panics on an error here. It never finds
// the founding index, so a leader that backs up to it sends a copy.
func (r raftLog) GetLog(index uint64, into *raft.Log) error {
	end := r.store.end()
	term := end.termAt(index)
	if term == 0 || index == bootstrapIndex {
		return raft.ErrLogNotFound
	}
	*into = raft.Log{Index: index, Term: term, Type: raft.LogCommand}
	if index == end.configuration.Index {
		end.configuration.describe(into) // raftSnapshots gives the one before
	}
	return nil
}

func (r raftLog) StoreLog(l *raft.Log) error { return r.StoreLogs([]*raft.Log{l}) }

// StoreLogs appends without a sync, unless no transport will see to one.
func (r raftLog) StoreLogs(logs []*raft.Log) error {
	if r.ctx.Err() != nil {
		return errStopped
	}
	var err error
	switch {
	case logs[0].Extensions != nil:
		err = r.appendEntries(r.received[len(r.received)-len(logs):])
	case logs[0].Type == raft.LogConfiguration: // Raft stores these alone
		err = r.storeConfiguration(logs[0])
	default:
		if err = r.storeOwn(logs); err == nil && len(r.configuration().voters) == 1 {
			err = r.makeDurable(logs[len(logs)-1].Index)
		}
	}
	// After a cut, Raft takes the log's new end only from a successful append.
	if err != nil && r.raft.LastIndex() != r.store.end().index {
		r.fail(err)
	}
	return err
}

// storeOwn writes the entries that Raft has numbered as leader. Each takes the
// next queued proposal, or is a filler if there is none. An unclean tenure may
// have an opening entry before those.
func (r *replica) storeOwn(logs []*raft.Log) error {
	var session *LeaderSession
	var proposals []*Proposal
	end, now := r.store.end(), r.Now().UnixNano()
	var opening []log.Entry
	if t := r.leaderTerm.Load(); t != nil {
		if end.term() < t.term {
			opening = t.openingEntries(end.offset)
		}
		if session = t.session.Load(); session != nil {
			proposals = session.take(len(logs) - len(opening))
		}
	}
	entries := r.ownBatch[:0]
	for i, l := range logs {
		e := log.Entry{Kind: kindNoOp, Time: -1, Sum: log.Checksum(nil)}
		if i < len(opening) {
			e = opening[i]
		} else if i-len(opening) < len(proposals) {
			e = proposals[i-len(opening)].entry
		}
		if e.Count == 0 {
			e.Offset = end.offset
		}
		if e.AppendedAt == 0 {
			e.AppendedAt = now
		}
		e.Index, e.Term, e.AppendedAt = l.Index, l.Term, max(e.AppendedAt, end.appendedAt)
		end.offset, end.appendedAt = e.Offset+int64(e.Count), e.AppendedAt
		entries = append(entries, e)
	}
	err := r.appendEntries(entries)
	clear(entries)
	r.ownBatch = entries
	if session != nil {
		session.stored(proposals, logs[0].Index+uint64(len(opening)), err)
	}
	return err
}

func (r *replica) appendEntries(entries []log.Entry) error {
	for _, e := range entries {
		if !r.mayCache(e) {
			r.cache.mustSync.Store(e.Index)
		}
	}
	r.host.history.noteChange()
	err := r.hardState.flush()
	if err == nil {
		err = r.appendWithinSpace(entries)
	}
	if err != nil {
		r.host.noteRefusal(err)
		r.election.refused(err, r.logger)
		r.failIfFatal(err)
	} else if m, ok := r.cfg.Machine.(HeaderApplier); ok && len(r.configuration().voters) > 1 {
		// Sending an entry checks it. A lone voter sends nothing, so it reads its entries back.
		r.headers.add(entries, m)
	}
	return err
}

// DeleteRange only ever cuts the tail, since Raft takes no snapshots here.
func (r raftLog) DeleteRange(from, _ uint64) error {
	end := r.store.end()
	var err error = end.divergenceAt(from)
	if from > r.committedIndex() {
		r.headers.dropFrom(from)
		err = r.withReserve(func() error { return r.store.truncateTail(from) })
	}
	if err != nil {
		r.fail(err)
	} else if kept := r.store.end().offset; kept < end.offset {
		r.logger.Warn("dropped records that the new leader lacks, and that were not known to be committed", "from", kept, "to", end.offset)
	}
	return err
}

// raftMachine applies what Raft has committed. The data comes from the log or a kept header.
type raftMachine struct{ *replica }

func (r raftMachine) Apply(l *raft.Log) any {
	r.applyThrough(l.Index)
	return nil
}

func (r raftMachine) ApplyBatch(logs []*raft.Log) []any {
	r.applyThrough(logs[len(logs)-1].Index)
	return make([]any, len(logs))
}

func (raftMachine) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }
func (raftMachine) Restore(io.ReadCloser) error         { return errors.ErrUnsupported }

func (r *replica) applyThrough(index uint64) {
	r.applying.Lock()
	defer r.applying.Unlock()
	if r.ctx.Err() != nil {
		return
	}
	var session *LeaderSession
	if t := r.leaderTerm.Load(); t != nil {
		session = t.session.Load()
	}
	var weight int64
	err := r.scanCommitted(r.applied.index+1, index+1, func(e log.Entry, size int, headerOnly bool) error {
		result, err := r.apply(e, size, headerOnly)
		if err != nil {
			return err
		}
		r.appliedIndex.Store(e.Index)
		if e.Kind == kindConfiguration {
			r.committedConfiguration.Store(r.applied.configuration)
			r.requestReview()
		}
		weight += int64(size) + entryWeight
		if session != nil {
			session.applied(e, result)
		}
		return nil
	})
	if err != nil {
		r.fail(err)
	}
	if session != nil {
		session.committed.Fire()
	}
	r.unsavedWeight.Add(weight)
	r.host.history.noteChange()
	if session != nil && r.cfg.PromptCommit {
		for _, f := range session.leaderTerm.followers() {
			session.leaderTerm.startSendingCommit(f)
		}
	}
}

// apply takes the state past one entry. It needs r.applying.
func (r *replica) apply(e log.Entry, size int, headerOnly bool) (result any, err error) {
	switch {
	case e.Kind == kindNoOp, e.Kind == kindConfiguration:
	case headerOnly:
		result = r.cfg.Machine.(HeaderApplier).ApplyHeader(e, size)
	case e.Kind == KindProposal:
		result = r.cfg.Machine.Apply(e)
	default:
		result = fmt.Errorf("%w: its kind is %d", ErrUnknownEntry, e.Kind)
	}
	if err, _ := result.(error); errors.Is(err, ErrUnknownEntry) {
		r.outdated.Store(true)
		r.logger.Error("stopping the replica until this broker is upgraded", "index", e.Index, "cause", err)
		return nil, err
	}
	return result, r.applied.advance(e)
}

// raftSnapshots tells Raft the roster and what has been applied. Raft reads
// them when it starts, and to learn where a follower stands after a copy.
type raftSnapshots struct{ *replica }

func (r raftSnapshots) meta() *raft.SnapshotMeta {
	index, end := r.appliedIndex.Load(), r.store.end()
	c := end.configuration
	if c.Index > index {
		c = end.previousConfiguration
	}
	return &raft.SnapshotMeta{
		Version:            raft.SnapshotVersionMax,
		Index:              index,
		Term:               end.termAt(index),
		Configuration:      c.forRaft(),
		ConfigurationIndex: c.Index,
	}
}

func (r raftSnapshots) List() ([]*raft.SnapshotMeta, error) {
	return []*raft.SnapshotMeta{r.meta()}, nil
}

func (r raftSnapshots) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return r.meta(), io.NopCloser(nil), nil
}

func (raftSnapshots) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errors.ErrUnsupported
}
