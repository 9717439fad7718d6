package replication

import (
	"bytes"
	"errors"
	"net"
	"path/filepath"
	"reflect"
	"sync"
	"testing"

	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func newSpace(cfg Config) *diskSpace {
	return &diskSpace{hostEnv: &hostEnv{cfg: cfg.withDefaults()}, fullChanged: func(bool) {}}
}

func openVoteStore(t *testing.T, path string) *voteStore {
	t.Helper()
	file, err := openBolt(newSpace(Config{}), path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.close() })
	return &voteStore{file: file}
}

func TestHalfAVoteIsNeverStored(t *testing.T) {
	votes := openVoteStore(t, filepath.Join(t.TempDir(), votesFile))
	v, _ := votes.load(1)
	stored := func() voteRecord {
		t.Helper()
		if err := v.flush(); err != nil {
			t.Fatal(err)
		}
		again, err := votes.load(1)
		if err != nil {
			t.Fatal(err)
		}
		return again.state
	}
	v.follow(4, 2)
	stable := &raftAdapter{r: &replica{Group: &Group{hardState: v}}}
	_ = stable.SetUint64([]byte(currentTermKey), 5)
	_ = stable.SetUint64([]byte("LastVoteTerm"), 5)
	if got := stored(); got != (voteRecord{Term: 5, VoteTerm: 4, VotedFor: 2}) {
		t.Errorf("after half a vote: %+v", got)
	}
	_ = stable.Set([]byte("LastVoteCand"), []byte("3"))
	if got := stored(); got != (voteRecord{Term: 5, VoteTerm: 5, VotedFor: 3}) {
		t.Errorf("after the vote: %+v", got)
	}
}

func TestVotesThatWaitShareOneTransaction(t *testing.T) {
	const groups = 200
	votes := openVoteStore(t, filepath.Join(t.TempDir(), votesFile))
	before := votes.file.store.Stats().TxStats.Write
	waiting, release := votes.updates.hold()
	var flushes sync.WaitGroup
	for group := range GroupID(groups) {
		v, _ := votes.load(group)
		v.follow(2, 1)
		flushes.Go(func() {
			if err := v.flush(); err != nil {
				t.Error(err)
			}
		})
	}
	wait.For(t, "the votes to queue", func() bool { return waiting() == groups })
	release()
	flushes.Wait()
	if pages := votes.file.store.Stats().TxStats.Write - before; pages > groups/4 {
		t.Errorf("%d votes took %d page writes", groups, pages)
	}
}

func TestRanksInAPreVote(t *testing.T) {
	at := func(term, index uint64) peerStatus {
		return peerStatus{Presence: replicaRunning, CanLead: true, LogTerm: term, Index: index}
	}
	led, unwilling := at(2, 9), at(2, 9)
	led.HasLeader, unwilling.CanLead = true, false
	unclean := func(index uint64) peerStatus {
		return peerStatus{Presence: replicaRunning, Unclean: lostCache, LogTerm: 2, Index: index}
	}
	const never = -1
	for name, test := range map[string]struct {
		statuses preVote
		want     []int
	}{
		"equal logs go by preference":       {preVote{at(2, 9), at(2, 9), at(2, 9)}, []int{0, 1, 2}},
		"the first is down":                 {preVote{{}, at(2, 9), at(2, 9)}, []int{never, 0, 1}},
		"a shorter log cannot win":          {preVote{{}, at(2, 8), at(2, 9)}, []int{never, never, 0}},
		"a later term beats length":         {preVote{{}, at(2, 20), at(3, 9)}, []int{never, never, 0}},
		"someone sees a leader":             {preVote{{}, at(2, 9), led}, []int{never, never, never}},
		"an empty replica has no vote":      {preVote{{}, {Presence: replicaEmpty}, at(2, 9)}, []int{never, never, never}},
		"the unwilling campaign last":       {preVote{unwilling, at(2, 9), at(2, 9)}, []int{3, 0, 1}},
		"a clean majority votes alone":      {preVote{unclean(8), at(2, 8), at(2, 9)}, []int{never, never, 0}},
		"the unclean campaign after it":     {preVote{unclean(12), at(2, 9), at(2, 9)}, []int{3, 0, 1}},
		"without one only the longest wins": {preVote{unclean(8), at(2, 8), unclean(9)}, []int{never, never, 1}},
	} {
		for self, want := range test.want {
			if rank, ok := test.statuses.rank(self); ok != (want != never) || ok && rank != want {
				t.Errorf("%s: replica %d has rank %d, %v, want %d", name, self, rank, ok, want)
			}
		}
	}
}

type recorder struct{ applied chan string }

func (recorder) Restore([]byte) error    { return nil }
func (r recorder) Apply(e log.Entry) any { r.applied <- string(e.Data); return nil }
func (recorder) Freeze() func() []byte   { return func() []byte { return nil } }
func (recorder) Lead(*LeaderSession)     {}

// loneFollower is a replica of three whose leaders the test plays.
func loneFollower(t *testing.T) (*Host, recorder) {
	dir := t.TempDir()
	id := identity{Node: 1, Cluster: [16]byte{1}, Founders: map[int32]string{1: "", 2: "", 3: ""}}
	id.Members.Addrs = id.Founders
	votes := openVoteStore(t, filepath.Join(dir, votesFile))
	if err := errors.Join(votes.file.put(map[uint64][]byte{identityKey: id.encode()}), votes.file.close()); err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	own := listener.Addr().String() // where no peer answers
	h, err := Start(t.Context(), Config{ID: 1, Dir: dir, Listener: listener, Peers: map[int32]string{1: own, 2: own, 3: own}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Close() })
	machine := recorder{make(chan string, 10)}
	if _, err := h.Open(GroupConfig{ID: 1, Name: "g", Voters: []int32{1, 2, 3}, Bootstrap: true, Machine: machine}); err != nil {
		t.Fatal(err)
	}
	return h, machine
}

func entryOf(index, term uint64, data string) log.Entry {
	return log.Entry{Index: index, Term: term, Kind: KindProposal, Time: -1, Sum: log.Checksum([]byte(data)), Data: []byte(data)}
}

func appendCall(env envelope, entries ...log.Entry) mesh.Message {
	env.Group = 1
	head, body := encodeEntries(pack(nil, &env), entries)
	return mesh.Message{Kind: callAppend, Head: head, Body: bytes.Join(body, nil)}
}

func TestCommitStopsAtWhatTheLeaderVouchedFor(t *testing.T) {
	h, machine := loneFollower(t)
	send := func(from int32, m mesh.Message) {
		t.Helper()
		if s, err := readStatus(h.serve(t.Context(), from, m)); err != nil || !s.OK {
			t.Fatalf("got %+v, %v", s, err)
		}
	}
	send(2, appendCall(envelope{Term: 2, Index: 1, LogTerm: 1}, entryOf(2, 2, "kept"), entryOf(3, 2, "stale")))
	send(3, appendCall(envelope{Term: 3, Index: 1, LogTerm: 1, Commit: 3}, entryOf(2, 2, "kept")))
	send(3, appendCall(envelope{Term: 3, Index: 2, LogTerm: 2, Commit: 3}, entryOf(3, 3, "new")))
	if first, second := <-machine.applied, <-machine.applied; first != "kept" || second != "new" {
		t.Errorf("applied %q and %q", first, second)
	}
}

func TestVoteIsStoredBeforeItIsAnswered(t *testing.T) {
	h, _ := loneFollower(t)
	vote := mesh.Message{Kind: callVote, Head: pack(nil, &envelope{Group: 1, Term: 5, Index: 1, LogTerm: 1})}
	for _, from := range []int32{2, 3} {
		if s, err := readStatus(h.serve(t.Context(), from, vote)); err != nil || s.OK != (from == 2) {
			t.Fatalf("candidate %d got %+v, %v", from, s, err)
		}
		if v, err := h.votes.load(1); err != nil || v.state != (voteRecord{Term: 5, VoteTerm: 5, VotedFor: 2}) {
			t.Fatalf("stored %+v, %v", v.state, err)
		}
	}
}

func TestDamagedEntryIsRefused(t *testing.T) {
	h, _ := loneFollower(t)
	m := appendCall(envelope{Term: 2, Index: 1, LogTerm: 1}, entryOf(2, 2, "value"))
	m.Body[0] ^= 1
	if _, err := h.serve(t.Context(), 2, m); err == nil || h.groups.get(1).Log().Bounds().NextIndex != 2 {
		t.Errorf("the entry was taken: %v", err)
	}
}

func TestLaterFormatIsNotDamage(t *testing.T) {
	sealed := []byte{byte(leveledVersion) + 1, 0, 'x'}
	sealed = pack(sealed, log.Checksum(sealed))
	if _, err := unseal(sealed); !errors.Is(err, errVersion) || errors.Is(err, log.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func FuzzEntries(f *testing.F) {
	m := appendCall(envelope{}, entryOf(2, 2, "one"), entryOf(3, 2, ""))
	f.Add(m.Head[len(m.Head)-2*entryHeaderBytes:], m.Body)
	f.Add(bytes.Repeat([]byte{0xff}, entryHeaderBytes), []byte("x"))
	f.Fuzz(func(t *testing.T, headers, data []byte) {
		if entries, err := decodeEntries(headers, data); err == nil {
			head, body := encodeEntries(nil, entries)
			if !bytes.Equal(head, headers) || !bytes.Equal(bytes.Join(body, nil), data) {
				t.Error("the entries encode otherwise")
			}
		}
	})
}

func FuzzCheckpoint(f *testing.F) {
	payload, _ := unseal(checkpoint{logEnd: bootstrapCheckpoint([]int32{1, 2}).logEnd, state: []byte("state")}.encode())
	f.Add(payload)
	f.Add(bytes.Repeat([]byte{0xff}, 40))
	f.Fuzz(func(t *testing.T, payload []byte) {
		if c, err := decodeCheckpoint(seal(plainVersion, payload)); err == nil && !bytes.Equal(c.encode(), seal(plainVersion, payload)) {
			t.Error("the checkpoint encodes otherwise")
		}
	})
}

func FuzzClaims(f *testing.F) {
	c := newClaims(1)
	c.publish(3, Leadership{Term: 4, InSync: []int32{1, 2}, CompletedEpoch: 5})
	f.Add(c.encodeAfter(0, false))
	f.Add(bytes.Repeat([]byte{0xff}, 40))
	f.Fuzz(func(t *testing.T, data []byte) {
		u, err := decodeClaimsUpdate(1, data, false)
		if err != nil {
			return
		}
		c := newClaims(1)
		c.tables[1] = u.claims
		if again, err := decodeClaimsUpdate(1, c.encodeAfter(0, false), false); err != nil || !reflect.DeepEqual(u.claims, again.claims) {
			t.Errorf("the claims encode otherwise: %v", err)
		}
	})
}
