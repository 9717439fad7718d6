package replication

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/hashicorp/raft"
)

// These tests run the bare library, with the adapter's configuration and none of its
// workarounds. If one fails after an upgrade, revisit the code in raftadapter.go with its tag.

// bareRaft is server 1. It starts from a snapshot at index 1 in term 1, as a replica does,
// and the test plays its peers.
type bareRaft struct {
	*raft.InmemStore
	raft.Transport
	raft.SnapshotStore
	t     *testing.T
	lib   *raft.Raft
	inbox chan raft.RPC
	meta  raft.SnapshotMeta
	calls chan outgoingCall
	ended chan struct{}

	mu       sync.Mutex
	onStore  func([]*raft.Log) error
	stableIO []string
	applied  []uint64
}

// outgoingCall waits until the test finishes it.
type outgoingCall struct {
	address  raft.ServerAddress
	req      *raft.AppendEntriesRequest // nil for a snapshot
	resp     *raft.AppendEntriesResponse
	snapshot *raft.InstallSnapshotRequest
	done     chan error
}

func (c outgoingCall) finish(err error) {
	c.done <- err
	synctest.Wait()
}

func (c outgoingCall) accept() {
	c.resp.Success = true
	c.finish(nil)
}

func (c outgoingCall) reject(lastLog uint64) {
	*c.resp = raft.AppendEntriesResponse{LastLog: lastLog, NoRetryBackoff: true}
	c.finish(nil)
}

// withRaft runs a test on virtual time. Server 1 starts with the stored entries.
func withRaft(t *testing.T, voters []int32, test func(*testing.T, *bareRaft), stored ...*raft.Log) {
	synctest.Test(t, func(t *testing.T) {
		b := &bareRaft{InmemStore: raft.NewInmemStore(), t: t, inbox: make(chan raft.RPC), calls: make(chan outgoingCall, 16), ended: make(chan struct{})}
		_, b.Transport = raft.NewInmemTransport("1")
		b.meta = raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: 1, Term: 1, Configuration: raftConfiguration(&configuration{voters: voters}), ConfigurationIndex: 1}
		err := errors.Join(b.InmemStore.StoreLogs(stored), b.InmemStore.SetUint64([]byte(currentTermKey), 1))
		if err == nil {
			b.lib, err = raft.NewRaft(raftConfig(1), b, b, b, b, b)
		}
		if err != nil {
			t.Fatal(err)
		}
		defer func() {
			close(b.ended)
			_ = b.lib.Shutdown().Error()
		}()
		test(t, b)
	})
}

var sole, pair, trio = []int32{1}, []int32{1, 2}, []int32{1, 2, 3}

func (b *bareRaft) Consumer() <-chan raft.RPC { return b.inbox }

func (b *bareRaft) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// RequestVote is granted by server 2 only.
func (b *bareRaft) RequestVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	resp.Term, resp.Granted = req.Term, id == "2"
	return nil
}

func (b *bareRaft) AppendEntries(_ raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	return b.send(outgoingCall{address: to, req: req, resp: resp})
}

func (b *bareRaft) InstallSnapshot(_ raft.ServerID, to raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, _ io.Reader) error {
	resp.Success = true
	return b.send(outgoingCall{address: to, snapshot: req})
}

func (b *bareRaft) send(c outgoingCall) error {
	c.done = make(chan error)
	b.calls <- c
	select {
	case err := <-c.done:
		return err
	case <-b.ended:
		return raft.ErrTransportShutdown
	}
}

func (b *bareRaft) List() ([]*raft.SnapshotMeta, error) { return []*raft.SnapshotMeta{&b.meta}, nil }

// Open returns a reader that panics if it is read.
func (b *bareRaft) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return &b.meta, io.NopCloser(nil), nil
}

func (b *bareRaft) beforeStore(hook func([]*raft.Log) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.onStore = hook
}

func (b *bareRaft) failStores() { b.beforeStore(func([]*raft.Log) error { return io.ErrShortWrite }) }

// holdStores blocks the library's main goroutine in its next store.
func (b *bareRaft) holdStores() (release func()) {
	released := make(chan struct{})
	b.beforeStore(func([]*raft.Log) error {
		select {
		case <-released:
		case <-b.ended:
		}
		return nil
	})
	return func() {
		close(released)
		synctest.Wait()
	}
}

func (b *bareRaft) StoreLogs(logs []*raft.Log) error {
	b.mu.Lock()
	hook := b.onStore
	b.mu.Unlock()
	if hook != nil {
		if err := hook(logs); err != nil {
			return err
		}
	}
	return b.InmemStore.StoreLogs(logs)
}

func (b *bareRaft) SetUint64(key []byte, value uint64) error {
	b.stableIO = append(b.stableIO, fmt.Sprint(string(key), "=", value))
	return b.InmemStore.SetUint64(key, value)
}

func (b *bareRaft) Set(key, value []byte) error {
	b.stableIO = append(b.stableIO, fmt.Sprintf("%s=%q", key, value))
	return b.InmemStore.Set(key, value)
}

func (b *bareRaft) Apply(*raft.Log) any                 { panic("ApplyBatch was not used") }
func (b *bareRaft) Snapshot() (raft.FSMSnapshot, error) { panic("a snapshot was taken") }
func (b *bareRaft) Restore(io.ReadCloser) error         { panic("a snapshot was restored") }

func (b *bareRaft) ApplyBatch(logs []*raft.Log) []any {
	b.applied = append(b.applied, indexesOf(logs)...)
	return make([]any, len(logs))
}

func indexesOf(logs []*raft.Log) (indexes []uint64) {
	for _, l := range logs {
		indexes = append(indexes, l.Index)
	}
	return indexes
}

// begin returns once the library has taken the request.
func (b *bareRaft) begin(request any) <-chan raft.RPCResponse {
	reply := make(chan raft.RPCResponse, 1)
	b.inbox <- raft.RPC{Command: request, RespChan: reply}
	return reply
}

func (b *bareRaft) submit(request any) any {
	defer synctest.Wait()
	return (<-b.begin(request)).Response
}

func (b *bareRaft) campaign() { b.submit(&raft.TimeoutNowRequest{RPCHeader: headerOf(1)}) }

// lead wins term 2, and commits that term's no-op at index 2.
func (b *bareRaft) lead() {
	b.campaign()
	b.acceptAll()
	b.expect("the commit index of a new leader", b.lib.CommitIndex(), 2)
}

func (b *bareRaft) acceptAll() {
	for len(b.calls) > 0 {
		b.nextCall().accept()
	}
}

func (b *bareRaft) propose(n int) {
	for range n {
		b.lib.Apply(nil, 0)
	}
	synctest.Wait()
}

func (b *bareRaft) nextCall() outgoingCall {
	b.t.Helper()
	if synctest.Wait(); len(b.calls) == 0 {
		b.t.Fatal("the library makes no call")
	}
	return <-b.calls
}

func voteRequest(from int32, term, lastIndex, lastTerm uint64) *raft.RequestVoteRequest {
	return &raft.RequestVoteRequest{RPCHeader: headerOf(from), Term: term, LastLogIndex: lastIndex, LastLogTerm: lastTerm, LeadershipTransfer: true}
}

func (b *bareRaft) grants(req *raft.RequestVoteRequest) bool {
	return b.submit(req).(*raft.RequestVoteResponse).Granted
}

// appendOf is a request from server 2 with entries of the given terms, from index 2 on.
func appendOf(term, commit uint64, entryTerms ...uint64) *raft.AppendEntriesRequest {
	req := &raft.AppendEntriesRequest{RPCHeader: headerOf(2), Term: term, LeaderCommitIndex: commit}
	for i, entryTerm := range entryTerms {
		req.Entries = append(req.Entries, &raft.Log{Index: uint64(i) + 2, Term: entryTerm, Extensions: fromLeader})
	}
	return req
}

func (b *bareRaft) follow(req *raft.AppendEntriesRequest) *raft.AppendEntriesResponse {
	return b.submit(req).(*raft.AppendEntriesResponse)
}

func (b *bareRaft) servers() int { return len(b.lib.GetConfiguration().Configuration().Servers) }

// expect compares the printed forms.
func (b *bareRaft) expect(what string, got, want any) {
	b.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		b.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestEveryAssumptionAboutRaftHasATest(t *testing.T) {
	read := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	names := func(pattern, path string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(read(path), -1) {
			found = append(found, match[1])
		}
		slices.Sort(found)
		return slices.Compact(found)
	}
	if tags, tests := names(`// \[(\w+)\]`, "raftadapter.go"), names(`func TestRaft(\w+)\(`, "raftadapter_test.go"); !slices.Equal(tags, tests) {
		t.Errorf("the tags are %v, and the tests %v", tags, tests)
	}
	paths, _ := filepath.Glob("*.go")
	for _, path := range paths {
		// raft-boltdb, which bolt.go uses, takes its records as raft.Log.
		exempt := path == "raftadapter.go" || path == "bolt.go" || strings.HasSuffix(path, "_test.go")
		if source := read(path); !exempt && (strings.Contains(source, `"github.com/hashicorp/raft"`) || strings.Contains(source, "raft.lib")) {
			t.Errorf("%s uses the library without the adapter", path)
		}
	}
}

func TestRaftNoTimers(t *testing.T) {
	withRaft(t, pair, func(t *testing.T, b *bareRaft) {
		time.Sleep(time.Hour)
		b.expect("the state of an idle follower", b.lib.State(), raft.Follower)
		b.lead()
		time.Sleep(time.Hour)
		b.expect("the state of an idle leader", b.lib.State(), raft.Leader)
		b.expect("its calls", len(b.calls), 0)
		b.propose(3 * maxBatchEntries)
		b.acceptAll()
		b.expect("the commit index after a burst", b.lib.CommitIndex(), 2+3*maxBatchEntries)
	})
}

func TestRaftSynchronousObserver(t *testing.T) {
	withRaft(t, sole, func(t *testing.T, b *bareRaft) {
		var events []string
		b.lib.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
			if state, ok := o.Data.(raft.RaftState); ok && state != raft.Shutdown {
				time.Sleep(time.Second) // anything concurrent would overtake us
				events = append(events, fmt.Sprint(state, " in ", b.lib.CurrentTerm()))
			}
			return false
		}))
		b.beforeStore(func(logs []*raft.Log) error {
			events = append(events, fmt.Sprint("store of term ", logs[0].Term))
			return nil
		})
		b.campaign()
		time.Sleep(time.Minute)
		b.follow(appendOf(3, 0, 2, 3))
		b.expect("events", strings.Join(events, ", "), "Candidate in 1, Leader in 2, store of term 2, Follower in 2, store of term 3")
	})
}

func TestRaftAnonymousVote(t *testing.T) {
	withRaft(t, trio, func(t *testing.T, b *bareRaft) {
		named := voteRequest(9, 2, 1, 1)
		named.ID = []byte("9")
		b.expect("a vote for a stranger with an id", b.grants(named), false)
		b.expect("a vote for one without", b.grants(voteRequest(9, 3, 1, 1)), true)
	})
}

func TestRaftAlwaysResponds(t *testing.T) {
	withRaft(t, trio, func(t *testing.T, b *bareRaft) {
		release := b.holdStores()
		reply := b.begin(appendOf(2, 2, 2))
		b.lib.Shutdown()
		synctest.Wait()
		b.expect("responses during the store", len(reply), 0)
		release()
		b.expect("responses after it", len(reply), 1)
	})
}

func TestRaftEnterTerm(t *testing.T) {
	withRaft(t, pair, func(t *testing.T, b *bareRaft) {
		b.lead()
		b.expect("a vote for an empty log", b.grants(voteRequest(1, 5, 0, 0)), false)
		b.expect("the state and term", []any{b.lib.State(), b.lib.CurrentTerm()}, "[Follower 5]")
		b.expect("a vote for another in that term", b.grants(voteRequest(2, 5, 2, 2)), true)
	})
}

func TestRaftNoLeaderStickiness(t *testing.T) {
	withRaft(t, trio, func(t *testing.T, b *bareRaft) {
		b.follow(appendOf(2, 0))
		time.Sleep(time.Hour)
		plain := voteRequest(3, 3, 1, 1)
		plain.LeadershipTransfer = false
		b.expect("a vote without the flag", b.grants(plain), false)
		b.expect("a vote with it", b.grants(voteRequest(3, 3, 1, 1)), true)
	})
}

func TestRaftCampaign(t *testing.T) {
	withRaft(t, []int32{1, 3, 4}, func(t *testing.T, b *bareRaft) {
		for range 2 {
			b.campaign()
			b.expect("the state and term", []any{b.lib.State(), b.lib.CurrentTerm()}, "[Candidate 2]")
		}
		b.grants(voteRequest(1, 3, 0, 0))
		b.campaign()
		b.expect("after entering term 3", []any{b.lib.State(), b.lib.CurrentTerm()}, "[Candidate 4]")
	})
}

func TestRaftStableStoreKeys(t *testing.T) {
	withRaft(t, trio, func(t *testing.T, b *bareRaft) {
		b.grants(voteRequest(3, 5, 1, 1))
		b.campaign()
		b.expect("writes", b.stableIO, `[CurrentTerm=1 CurrentTerm=5 LastVoteTerm=5 LastVoteCand="3" CurrentTerm=6 LastVoteTerm=6 LastVoteCand="1"]`)
	})
}

func TestRaftCommitsPastTheRequest(t *testing.T) {
	withRaft(t, trio, func(t *testing.T, b *bareRaft) {
		b.follow(appendOf(2, 0, 2, 2))
		b.follow(appendOf(3, 9, 2))
		b.expect("applied after a request that matched index 2 only", b.applied, "[2 3]")
	})
}

func TestRaftRejections(t *testing.T) {
	withRaft(t, trio, func(t *testing.T, b *bareRaft) {
		outcome := func(prev, prevTerm uint64, entryTerms ...uint64) []bool {
			req := appendOf(2, 0, entryTerms...)
			req.PrevLogEntry, req.PrevLogTerm = prev, prevTerm
			resp := b.follow(req)
			return []bool{resp.Success, resp.NoRetryBackoff}
		}
		b.expect("after index 0 of any term", outcome(0, 7, 2), "[true false]")
		b.expect("after an entry of another term", outcome(2, 1), "[false true]")
		b.expect("after a missing entry", outcome(9, 2), "[false true]")
		b.failStores()
		b.expect("with a failing store", outcome(0, 0, 2, 2), "[false false]")
	})
}

func TestRaftBacksUpToASnapshot(t *testing.T) {
	withRaft(t, pair, func(t *testing.T, b *bareRaft) {
		b.campaign()
		b.nextCall().reject(3)
		c := b.nextCall()
		b.expect("the index before the entries, after a rejection", c.req.PrevLogEntry, 3)
		b.meta.Index = 6 // as if the term's no-op were applied
		c.reject(needsSnapshot.Index)
		c = b.nextCall()
		b.expect("the next call is a snapshot", c.snapshot != nil, true)
		c.finish(nil)
		b.expect("the commit index", b.lib.CommitIndex(), 6)
		b.propose(1)
		b.expect("the index before the next entries", b.nextCall().req.PrevLogEntry, 6)
	}, appendOf(1, 0, 1, 1, 1, 1).Entries...)
}

func TestRaftStoredBatches(t *testing.T) {
	withRaft(t, sole, func(t *testing.T, b *bareRaft) {
		var batches []string
		b.beforeStore(func(logs []*raft.Log) error {
			batches = append(batches, fmt.Sprint(logs[0].Type, indexesOf(logs), len(logs[0].Extensions)))
			time.Sleep(time.Second) // lets requests queue up
			return nil
		})
		b.follow(appendOf(2, 0, 2))
		b.follow(appendOf(2, 0, 2, 2, 2))
		b.campaign()
		b.propose(2)
		time.Sleep(time.Minute)
		b.propose(1)
		go b.lib.AddVoter("1", "1", 0, 0)
		time.Sleep(time.Minute)
		synctest.Wait()
		b.expect("batches", strings.Join(batches, ", "),
			"LogCommand [2] 1, LogCommand [3 4] 1, LogNoop [5] 0, LogCommand [6 7] 0, LogCommand [8] 0, LogConfiguration [9] 0")
	})
}

func TestRaftCommitNeedsAReply(t *testing.T) {
	withRaft(t, pair, func(t *testing.T, b *bareRaft) {
		b.lead()
		b.propose(1)
		b.expect("the commit index before the reply", b.lib.CommitIndex(), 2)
		b.nextCall().accept()
		b.expect("after it", b.lib.CommitIndex(), 3)
	})
	withRaft(t, sole, func(t *testing.T, b *bareRaft) {
		b.lead()
		release := b.holdStores()
		b.propose(1)
		b.expect("a sole voter's commit index during the store", b.lib.CommitIndex(), 2)
		release()
		b.expect("after it", b.lib.CommitIndex(), 3)
	})
}

func TestRaftConfigurationOutlivesAFailedStore(t *testing.T) {
	withRaft(t, sole, func(t *testing.T, b *bareRaft) {
		b.lead()
		b.failStores()
		b.expect("the change's error", b.lib.AddNonvoter("2", "2", 0, 0).Error(), io.ErrShortWrite)
		synctest.Wait()
		b.expect("servers", b.servers(), 2)
	})
}

func TestRaftStaleLastIndex(t *testing.T) {
	withRaft(t, trio, func(t *testing.T, b *bareRaft) {
		b.follow(appendOf(2, 0, 2, 2, 2))
		b.failStores()
		b.follow(appendOf(3, 0, 2, 3))
		stored, _ := b.LastIndex()
		b.expect("the last index in the store and in the library", []uint64{stored, b.lib.LastIndex()}, "[2 4]")
	})
}

func TestRaftAppliedEntries(t *testing.T) {
	withRaft(t, sole, func(t *testing.T, b *bareRaft) {
		b.lead()
		b.propose(2)
		b.lib.AddVoter("1", "1", 0, 0)
		synctest.Wait()
		b.expect("applied", b.applied, "[3 4 5]")
	})
}

func TestRaftQueuedProposals(t *testing.T) {
	withRaft(t, sole, func(t *testing.T, b *bareRaft) {
		b.lead()
		b.holdStores()
		b.propose(1)
		queued := make(chan struct{}, maxBatchEntries+1)
		for range cap(queued) {
			go func() {
				b.lib.Apply(nil, 0)
				queued <- struct{}{}
			}()
		}
		synctest.Wait()
		b.expect("proposals that did not block", len(queued), maxBatchEntries)
	})
}

func TestRaftNoRetryAfterAnError(t *testing.T) {
	withRaft(t, pair, func(t *testing.T, b *bareRaft) {
		b.campaign()
		b.nextCall().accept()
		b.acceptAll()
		b.propose(1)
		b.nextCall().finish(io.EOF)
		time.Sleep(time.Hour)
		b.expect("calls without a new entry", len(b.calls), 0)
		b.propose(1)
		b.expect("calls at once after one", len(b.calls), 0)
		time.Sleep(time.Minute)
		b.expect("calls after the back-off", len(b.calls), 1)
	})
}

func TestRaftEntriesReadAfterTheCall(t *testing.T) {
	withRaft(t, pair, func(t *testing.T, b *bareRaft) {
		b.lead()
		b.propose(1)
		c := b.nextCall()
		b.propose(4)
		c.req.Entries = append(c.req.Entries, &raft.Log{Index: 4})
		c.accept()
		b.expect("the commit index after a longer call", b.lib.CommitIndex(), 4)
		c = b.nextCall()
		b.expect("the next call", indexesOf(c.req.Entries), "[5 6 7]")
		c.req.Entries = c.req.Entries[:1]
		c.accept()
		b.expect("the commit index after a shorter call", b.lib.CommitIndex(), 5)
		b.expect("the next call", indexesOf(b.nextCall().req.Entries), "[6 7]")
	})
}

func TestRaftMatchIndexNeverFalls(t *testing.T) {
	withRaft(t, []int32{1, 2, 3}, func(t *testing.T, b *bareRaft) {
		b.lead()
		b.lib.AddVoter("4", "4", 0, 0)
		synctest.Wait()
		b.acceptAll()
		b.propose(1) // index 4, which needs two of the three followers
		calls := map[raft.ServerAddress]outgoingCall{}
		for range 3 {
			c := b.nextCall()
			calls[c.address] = c
		}
		calls["2"].accept()
		b.propose(1)
		b.nextCall().reject(2) // server 2 has lost indexes 3 and 4
		c := b.nextCall()
		c.req.Entries = c.req.Entries[:1]
		c.accept()
		b.expect("the commit index with one follower", b.lib.CommitIndex(), 3)
		calls["3"].accept()
		b.expect("with a second, though the first has lost the entry", b.lib.CommitIndex(), 4)
	})
}

func TestRaftConfigurationChanges(t *testing.T) {
	withRaft(t, pair, func(t *testing.T, b *bareRaft) {
		change := func(after uint64) raft.Future { return b.lib.AddVoter("1", "1", after, time.Second) }
		b.campaign()
		b.expect("a change before the term's first commit", change(1).Error(), raft.ErrEnqueueTimeout)
		b.acceptAll()
		b.expect("a change to a replaced configuration fails", change(7).Error() != nil, true)

		b.beforeStore(func([]*raft.Log) error { time.Sleep(time.Second); return nil })
		change(1)
		<-b.begin(&raft.RequestVoteRequest{RPCHeader: headerOf(1)})
		b.expect("the last index once the next request is answered", b.lib.LastIndex(), 3)
		b.expect("the state and term", []any{b.lib.State(), b.lib.CurrentTerm()}, "[Leader 2]")
		b.expect("a change before the last is committed", change(3).Error(), raft.ErrEnqueueTimeout)
	})
}

// pauseAfterDispatch holds the library between waking its senders and whatever comes next.
// Its metrics are the only hook there.
type pauseAfterDispatch struct{ metrics.BlackholeSink }

func (*pauseAfterDispatch) AddSampleWithLabels(key []string, _ float32, _ []metrics.Label) {
	if slices.Contains(key, "dispatchLog") {
		time.Sleep(100 * time.Millisecond)
	}
}

// PauseRaftAfterDispatch applies to all of the process's Raft instances, so the test must run alone.
func PauseRaftAfterDispatch(t *testing.T) (undo func()) {
	use := func(sink metrics.MetricSink) {
		if _, err := metrics.NewGlobal(&metrics.Config{FilterDefault: true, TimerGranularity: time.Millisecond}, sink); err != nil {
			t.Fatal(err)
		}
	}
	use(new(pauseAfterDispatch))
	return func() { use(new(metrics.BlackholeSink)) }
}

func TestRaftEarlyReplyToAPromotion(t *testing.T) {
	withRaft(t, sole, func(t *testing.T, b *bareRaft) {
		b.lead()
		b.lib.AddNonvoter("2", "2", 0, 0)
		b.nextCall().accept()
		b.acceptAll()
		b.lib.AddNonvoter("3", "3", 0, 0)
		b.nextCall().accept()
		b.acceptAll()
		b.lib.AddVoter("3", "3", 0, 0) // so that the leader's own copy commits nothing
		b.nextCall().accept()
		b.acceptAll()
		b.expect("the commit index", b.lib.CommitIndex(), 5)

		defer PauseRaftAfterDispatch(t)()
		b.lib.AddVoter("2", "2", 0, 0)
		answerServer2 := func() {
			for synctest.Wait(); len(b.calls) > 0; {
				if c := b.nextCall(); c.address == "2" {
					c.accept()
				}
			}
			time.Sleep(time.Minute)
		}
		answerServer2()
		b.expect("the commit index after the early reply", b.lib.CommitIndex(), 5)
		b.propose(1)
		answerServer2()
		b.expect("after one more entry", b.lib.CommitIndex(), 7)
	})
}

func TestRaftLastCallToARemovedFollower(t *testing.T) {
	withRaft(t, sole, func(t *testing.T, b *bareRaft) {
		b.lead()
		b.lib.AddNonvoter("2", "old", 0, 0)
		held := b.nextCall()
		b.lib.RemoveServer("2", 0, 0)
		b.lib.AddNonvoter("2", "new", 0, 0)
		b.expect("the address of the new membership", b.nextCall().address, "new")
		held.finish(io.EOF)
		time.Sleep(time.Minute)
		b.expect("the address of a call after that", b.nextCall().address, "old")
	})
}

func TestRaftStartsFromASnapshot(t *testing.T) {
	grown := &raft.Log{Index: 3, Term: 1}
	describeConfiguration(grown, &configuration{voters: trio})
	withRaft(t, pair, func(t *testing.T, b *bareRaft) {
		b.expect("the applied index and the servers", []any{b.lib.AppliedIndex(), b.servers()}, "[1 3]")
		b.follow(appendOf(2, 3, 1, 2))
		b.expect("the servers after a truncation", b.servers(), 2)
		b.expect("applied", b.applied, "[2 3]")
	}, &raft.Log{Index: 2, Term: 1}, grown)
}
