package replication

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/raftwood/raftwood/log"
)

// raftAdapter is the only code that talks to hashicorp/raft. It drives the library in ways
// that its documentation does not promise. Each such assumption is stated here with its
// reason and a tag such as [NoTimers], and raftadapter_test.go checks it against the bare
// library in the test of that name, such as TestRaftNoTimers.
//
// The exported methods implement the library's LogStore, StableStore, BatchingFSM,
// SnapshotStore and Transport. The others are what the replica calls.
type raftAdapter struct {
	r     *replica
	lib   *raft.Raft
	inbox chan raft.RPC

	received        []log.Entry // of the append being served; guarded by replica.receiving
	pendingVoteTerm uint64      // belongs to the library's main goroutine
}

// raftAddress is the library's address for a follower. See addressAfter.
type raftAddress = raft.ServerAddress

func startRaft(r *replica) (_ *raftAdapter, err error) {
	a := &raftAdapter{r: r, inbox: make(chan raft.RPC)}
	if a.lib, err = raft.NewRaft(raftConfig(r.host.cfg.ID), a, a, a, a, a); err != nil {
		return nil, err
	}
	// [SynchronousObserver] An observer's filter runs on the goroutine that changes the state,
	// before that goes on. So a leaderTerm exists before the term's first entry is stored, and
	// ends before a follower's log can change. LeaderCh and NotifyCh would report too late.
	a.lib.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if state, ok := o.Data.(raft.RaftState); ok {
			r.leadershipChanged(state == raft.Leader, a.lib.CurrentTerm())
		}
		return false
	}))
	return a, nil
}

// raftConfig turns off the library's timers, which would cost most of a core for a thousand
// idle groups.
//
// [NoTimers] The library accepts timeouts of years, and then acts only on a request or a new
// entry. One wake-up still sends a follower all that it lacks, in however many calls.
func raftConfig(node int32) *raft.Config {
	const never = 10 * 365 * 24 * time.Hour
	return &raft.Config{
		ProtocolVersion:          raft.ProtocolVersionMax,
		LocalID:                  raft.ServerID(nameOf(node)),
		HeartbeatTimeout:         never,
		ElectionTimeout:          never,
		LeaderLeaseTimeout:       never,
		CommitTimeout:            never,
		SnapshotInterval:         never,
		MaxAppendEntries:         maxBatchEntries,
		BatchApplyCh:             true,
		PreVoteDisabled:          true, // see runPreVote
		NoSnapshotRestoreOnStart: true,
		NoLegacyTelemetry:        true,
		Logger:                   hclog.NewNullLogger(),
	}
}

// stop returns when the library's goroutines have ended.
func (a *raftAdapter) stop() { _ = a.lib.Shutdown().Error() } // it never fails

func (a *raftAdapter) commitIndex() uint64 { return a.lib.CommitIndex() }
func (a *raftAdapter) lastIndex() uint64   { return a.lib.LastIndex() }
func (a *raftAdapter) isCandidate() bool   { return a.lib.State() == raft.Candidate }

// nameOf returns a broker's id as the library knows it, which is also its usual address.
func nameOf(node int32) string { return strconv.Itoa(int(node)) }

func nodeOf(name string) int32 {
	node, _ := strconv.ParseInt(name, 10, 32) // always from nameOf
	return int32(node)
}

// headerOf leaves out the sender's id.
//
// [AnonymousVote] Without an id, the library does not check that a candidate is a voter in
// its own configuration. With that check, a replica that had missed a change could never
// vote for a new member.
func headerOf(node int32) raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, Addr: []byte(nameOf(node))}
}

// submit hands the library a request, and returns nil if the replica has stopped.
//
// [AlwaysResponds] The library answers every request that it has taken, even if it is shut
// down meanwhile. So submit waits for that, and the caller may then reuse the request's buffers.
func (a *raftAdapter) submit(request any) any {
	reply := make(chan raft.RPCResponse, 1)
	select {
	case a.inbox <- raft.RPC{Command: request, RespChan: reply}:
		return (<-reply).Response
	case <-a.r.ctx.Done():
		return nil
	}
}

// Elections.

// enterTerm makes the replica a follower in a later term, which is always safe.
//
// [EnterTerm] The library has no call for that. But if a candidate with an empty log asks
// for its vote, it adopts the term and then refuses the vote.
func (a *raftAdapter) enterTerm(term uint64) {
	if term > a.r.hardState.term() {
		_, _, _ = a.vote(a.r.host.cfg.ID, term, 0, 0)
	}
}

// vote decides on a candidate's request, and returns this replica's term.
//
// [NoLeaderStickiness] A follower refuses all votes while it remembers a leader, and without
// timers it never forgets one. The LeadershipTransfer flag turns that check off. Our
// candidates have passed a pre-vote, or were told by the leader to campaign.
func (a *raftAdapter) vote(candidate int32, term, lastIndex, lastTerm uint64) (granted bool, ownTerm uint64, err error) {
	resp, ok := a.submit(&raft.RequestVoteRequest{
		RPCHeader: headerOf(candidate), Term: term, LastLogIndex: lastIndex, LastLogTerm: lastTerm, LeadershipTransfer: true,
	}).(*raft.RequestVoteResponse)
	if !ok {
		return false, 0, errStopped
	}
	return resp.Granted, resp.Term, nil
}

// prepareCampaign enters a term of at least after, from which campaign can start.
//
// [Campaign] A TimeoutNow request from anyone makes a follower campaign at once, in the next
// term. A candidate ignores it, and so must first become a follower in a later term.
func (a *raftAdapter) prepareCampaign(after uint64) {
	if a.isCandidate() {
		after = max(after, a.r.hardState.term()+1)
	}
	a.enterTerm(after)
}

func (a *raftAdapter) campaign() {
	a.submit(&raft.TimeoutNowRequest{RPCHeader: headerOf(a.r.host.cfg.ID)})
}

func (a *raftAdapter) RequestVote(id raft.ServerID, _ raftAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) (err error) {
	resp.Granted, resp.Term, err = a.r.requestVote(nodeOf(string(id)), req.Term, req.LastLogIndex, req.LastLogTerm)
	return err
}

// The term and the vote.
//
// [StableStoreKeys] The library stores its term under currentTermKey. It stores a vote as a
// number, the term, followed by a string, the candidate. We join the two into one atomic
// update. It would panic at an error, so writes stay in memory until hardState.flush.

const currentTermKey = "CurrentTerm"

func (a *raftAdapter) SetUint64(key []byte, term uint64) error {
	if string(key) == currentTermKey {
		a.r.hardState.update(func(v *voteRecord) { v.Term = term })
	} else {
		a.pendingVoteTerm = term
	}
	return nil
}

func (a *raftAdapter) Set(_, candidate []byte) error {
	a.r.hardState.update(func(v *voteRecord) { v.VoteTerm, v.VotedFor = a.pendingVoteTerm, nodeOf(string(candidate)) })
	return nil
}

func (a *raftAdapter) GetUint64(key []byte) (uint64, error) {
	if string(key) == currentTermKey {
		return a.r.hardState.term(), nil
	}
	return a.r.hardState.current().VoteTerm, nil
}

func (a *raftAdapter) Get([]byte) ([]byte, error) {
	if v := a.r.hardState.current(); v.VoteTerm != 0 {
		return []byte(nameOf(v.VotedFor)), nil
	}
	return nil, nil
}

// Following a leader.

// appendRequest is a leader's append in the library's form.
type appendRequest struct {
	lib     raft.AppendEntriesRequest
	entries []log.Entry
}

// fromLeader, as a raft.Log's Extensions, marks an entry of raftAdapter.received.
var fromLeader = []byte{1}

// newAppendRequest needs entries that directly follow env.Index.
func newAppendRequest(leader int32, env envelope, entries []log.Entry) (*appendRequest, error) {
	req := &appendRequest{entries: entries, lib: raft.AppendEntriesRequest{
		RPCHeader: headerOf(leader), Term: env.Term, PrevLogEntry: env.Index, PrevLogTerm: env.LogTerm,
		Entries: make([]*raft.Log, len(entries)),
		// [CommitsPastTheRequest] A follower commits up to the end of its own log, which may go
		// on with stale entries after the ones that this request has matched.
		LeaderCommitIndex: min(env.Commit, env.Index+uint64(len(entries))),
	}}
	if env.Index == bootstrapIndex {
		// [Rejections] Index 0 is not checked. All logs match at the bootstrap index, but
		// GetLog does not find it.
		req.lib.PrevLogEntry = 0
	}
	logs := make([]raft.Log, len(entries))
	for i, e := range entries {
		logs[i] = raft.Log{Index: e.Index, Term: e.Term, Type: raft.LogCommand, Extensions: fromLeader}
		req.lib.Entries[i] = &logs[i]
		if e.Kind == kindConfiguration {
			c, err := configurationIn(e)
			if err != nil {
				return nil, err
			}
			describeConfiguration(&logs[i], c)
		}
	}
	return req, nil
}

// appendResult is the library's answer to an appendRequest.
type appendResult struct {
	term               uint64
	accepted, mismatch bool
}

// receive needs replica.receiving.
//
// [Rejections] NoRetryBackoff is set if the logs do not match, and not if the store has failed.
func (a *raftAdapter) receive(req *appendRequest) (appendResult, error) {
	a.received = req.entries
	resp, ok := a.submit(&req.lib).(*raft.AppendEntriesResponse)
	a.received = nil
	if !ok {
		return appendResult{}, errStopped
	}
	return appendResult{term: resp.Term, accepted: resp.Success, mismatch: resp.NoRetryBackoff}, nil
}

// The log. The library sees indexes, terms and configurations, and no other data.

func (a *raftAdapter) FirstIndex() (uint64, error) { return a.r.store.Bounds().FirstIndex, nil }

func (a *raftAdapter) LastIndex() (uint64, error) {
	if index := a.r.store.end().index; index > bootstrapIndex {
		return index, nil
	}
	return 0, nil
}

// GetLog reads only memory, since the library panics if it cannot read a committed entry.
//
// [BacksUpToASnapshot] A leader that gets ErrLogNotFound sends a snapshot. We never find the
// bootstrap index, so needsSnapshot can bring that about at any time.
func (a *raftAdapter) GetLog(index uint64, into *raft.Log) error {
	end := a.r.store.end()
	term := end.termAt(index)
	if term == 0 || index == bootstrapIndex {
		return raft.ErrLogNotFound
	}
	*into = raft.Log{Index: index, Term: term, Type: raft.LogCommand}
	if index == end.configuration.Index {
		describeConfiguration(into, end.configuration) // snapshotMeta gives the one before
	}
	return nil
}

func (a *raftAdapter) StoreLog(l *raft.Log) error { return a.StoreLogs([]*raft.Log{l}) }

// StoreLogs appends without a sync.
//
// [StoredBatches] A follower stores a suffix of the request's entries, with their Extensions.
// A leader stores consecutive entries of its term, and a configuration entry by itself.
//
// [CommitNeedsAReply] The leader counts its own entries as soon as they are stored, but among
// several voters only a follower's reply can commit them. sendAppend holds the reply back until
// the leader has synced, so the two syncs overlap. A sole voter must sync here.
func (a *raftAdapter) StoreLogs(logs []*raft.Log) (err error) {
	r, first := a.r, logs[0]
	switch {
	case r.ctx.Err() != nil:
		return errStopped
	case first.Extensions != nil:
		err = r.appendEntries(a.received[len(a.received)-len(logs):])
	case first.Type == raft.LogConfiguration:
		// [ConfigurationOutlivesAFailedStore] The library adopts the change even if we return
		// an error, so the replica must restart.
		if err = r.storeConfiguration(first.Index, first.Term); err != nil {
			r.fail(err)
		}
	default:
		if err = r.storeOwn(first.Index, first.Term, len(logs)); err == nil && len(r.configuration().voters) == 1 {
			err = r.makeDurable(logs[len(logs)-1].Index)
		}
	}
	// [StaleLastIndex] After a truncation, the library learns the log's new end only from a
	// successful append. If the two differ now, the replica must restart.
	if err != nil && a.lib.LastIndex() != r.store.end().index {
		r.fail(err)
	}
	return err
}

// DeleteRange only ever truncates the tail, since the library takes no snapshots here.
func (a *raftAdapter) DeleteRange(from, _ uint64) error { return a.r.truncateTail(from) }

func (a *raftAdapter) Apply(l *raft.Log) any { return a.ApplyBatch([]*raft.Log{l})[0] }

// ApplyBatch applies all entries through the batch's last.
//
// [AppliedEntries] Batches come in order and include configuration entries. They leave out the
// no-op with which the library begins a term, which is then applied with the next entry.
func (a *raftAdapter) ApplyBatch(logs []*raft.Log) []any {
	a.r.applyThrough(logs[len(logs)-1].Index)
	return make([]any, len(logs))
}

// Leading.

// requestIndex has the library assign an index to one more entry, which storeOwn fills.
//
// [QueuedProposals] It does not block until maxBatchEntries requests are waiting. Beyond that
// it blocks for as long as the disk does.
func (a *raftAdapter) requestIndex() { a.lib.Apply(nil, 0) }

// AppendEntries never returns an error while the replica leads the follower.
//
// [NoRetryAfterAnError] After an error the library calls again only for a new entry, and first
// backs off for up to 10 s. So callFollower retries by itself.
//
// [EntriesReadAfterTheCall] The library reads req.Entries after the call to see how far the
// follower has come. So we can send fewer entries than it asked for, or more.
func (a *raftAdapter) AppendEntries(id raft.ServerID, address raftAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	count := len(req.Entries)
	return a.r.callFollower(req.Term, nodeOf(string(id)), address, func(t *leaderTerm, f *follower) error {
		var slot appendSlot
		slot, count = t.awaitAppendSlot(f, req.PrevLogEntry, count)
		s, sent, err := t.sendAppend(f, req.PrevLogEntry, req.PrevLogTerm, count)
		slot.release(sent > 0)
		if err == nil {
			for n := len(req.Entries); n < sent; n++ {
				req.Entries = append(req.Entries, &raft.Log{Index: req.PrevLogEntry + uint64(n) + 1})
			}
			req.Entries = req.Entries[:sent]
			// [BacksUpToASnapshot] After a rejection, the library goes on at once from after LastLog.
			*resp = raft.AppendEntriesResponse{Term: s.Term, Success: s.OK, LastLog: s.Index, NoRetryBackoff: true}
		}
		return err
	})
}

// InstallSnapshot sends a snapshot of our own, which reaches at least as far as the library's.
//
// [BacksUpToASnapshot] The library reads none of a snapshot's data. After a success it takes the
// follower to hold the log through the snapshot's index.
func (a *raftAdapter) InstallSnapshot(id raft.ServerID, address raftAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, _ io.Reader) error {
	return a.r.callFollower(req.Term, nodeOf(string(id)), address, func(t *leaderTerm, f *follower) error {
		s, err := t.sendSnapshot(f, req.LastLogIndex+1)
		*resp = raft.InstallSnapshotResponse{Term: s.Term, Success: s.OK}
		return err
	})
}

// commitToSend returns the commit index for a call to f that ends at last.
//
// [MatchIndexNeverFalls] The library counts a follower for all that it has ever acknowledged in
// the term, even if it has lost some since. A commit index makes an unclean follower clean, so
// we withhold it until the follower holds those entries again.
func (f *follower) commitToSend(last, commit uint64) uint64 {
	if last < f.maxMatch.Load() {
		return 0
	}
	return commit
}

// Configurations.

// changeConfiguration has the library append an entry for next, which differs from c in one
// broker at most. It returns once the library has done so, or has refused.
//
// [ConfigurationChanges] The library refuses if c is no longer the latest. It takes no change
// until the last one and an entry of its own term are committed. Adding a voter that is there
// already still writes an entry, which serves for changes to fields that only we know.
func (a *raftAdapter) changeConfiguration(t *leaderTerm, c, next *configuration) {
	const timeout = time.Second
	node, all := a.r.host.cfg.ID, slices.Concat(c.members(), next.learners)
	if at := slices.IndexFunc(all, func(n int32) bool { return c.isMember(n) != next.isMember(n) || next.isVoter(n) && !c.isVoter(n) }); at >= 0 {
		node = all[at]
	}
	id, address := raft.ServerID(nameOf(node)), raftAddress(nameOf(node))
	if f := t.follower(node); f != nil && f.address != "" {
		address = f.address
	}
	switch {
	case !next.isMember(node):
		a.lib.RemoveServer(id, c.Index, timeout)
	case !c.isMember(node):
		a.lib.AddNonvoter(id, addressAfter(c, node), c.Index, timeout)
	default:
		a.lib.AddVoter(id, address, c.Index, timeout)
	}
	// [ConfigurationChanges] The change's future waits for the commit, and may never be answered
	// if the replica stops. But a request that follows is answered only after the entry is
	// stored, so we wait for a stale one, which has no effect.
	a.submit(&raft.RequestVoteRequest{RPCHeader: headerOf(a.r.host.cfg.ID)})
	if len(next.voters) > len(c.voters) {
		// [EarlyReplyToAPromotion] The library sends the entry before it counts the new voter, and
		// drops a reply that comes in between. One more entry brings another reply.
		t.appendNoOp()
	}
}

// addressAfter returns the address of a learner that the configuration after c adds.
//
// [LastCallToARemovedFollower] The library may still call a follower after removing it, at the
// old address. The address includes the configuration index, so calls left over from a
// broker's previous membership can be told apart and ignored.
func addressAfter(c *configuration, node int32) raftAddress {
	return raftAddress(fmt.Sprintf("%d after %d", node, c.Index))
}

func raftConfiguration(c *configuration) (converted raft.Configuration) {
	for _, node := range c.members() {
		server := raft.Server{Suffrage: raft.Nonvoter, ID: raft.ServerID(nameOf(node)), Address: raftAddress(nameOf(node))}
		if c.isVoter(node) {
			server.Suffrage = raft.Voter
		}
		converted.Servers = append(converted.Servers, server)
	}
	return converted
}

func describeConfiguration(l *raft.Log, c *configuration) {
	l.Type, l.Data = raft.LogConfiguration, raft.EncodeConfiguration(raftConfiguration(c))
}

// snapshotMeta presents the applied state as a snapshot without data.
//
// [StartsFromASnapshot] At its start the library takes the applied index and the committed
// configuration from the snapshot, and the latest configuration from the entries after it. If
// that entry is truncated, it returns to the snapshot's.
func (a *raftAdapter) snapshotMeta() *raft.SnapshotMeta {
	index, end := a.r.appliedIndex.Load(), a.r.store.end()
	c := end.configuration
	if c.Index > index {
		c = end.previousConfiguration
	}
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, Index: index, Term: end.termAt(index),
		Configuration: raftConfiguration(c), ConfigurationIndex: c.Index,
	}
}

func (a *raftAdapter) List() ([]*raft.SnapshotMeta, error) {
	return []*raft.SnapshotMeta{a.snapshotMeta()}, nil
}

func (a *raftAdapter) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return a.snapshotMeta(), io.NopCloser(nil), nil
}

func (a *raftAdapter) Consumer() <-chan raft.RPC                       { return a.inbox }
func (a *raftAdapter) LocalAddr() raftAddress                          { return raftAddress(nameOf(a.r.host.cfg.ID)) }
func (*raftAdapter) EncodePeer(_ raft.ServerID, to raftAddress) []byte { return []byte(to) }
func (*raftAdapter) DecodePeer(addr []byte) raftAddress                { return raftAddress(addr) }

// Features of the library that we decline.

// SetHeartbeatHandler ignores the fast path, which races with the library's main goroutine.
func (*raftAdapter) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines. With one call in flight to a follower, all entries that
// arrive during its sync share the next call.
func (*raftAdapter) AppendEntriesPipeline(raft.ServerID, raftAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// TimeoutNow is never called. The library's leadership transfer blocks writes until its
// election timer fires, so we use transferLeadership instead.
func (*raftAdapter) TimeoutNow(raft.ServerID, raftAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.ErrUnsupported
}

// Snapshot, Restore and Create are never called. The library's snapshots discard the log,
// which here is the data.
func (*raftAdapter) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }
func (*raftAdapter) Restore(io.ReadCloser) error         { return errors.ErrUnsupported }
func (*raftAdapter) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errors.ErrUnsupported
}
