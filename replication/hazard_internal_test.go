package replication

import (
	"errors"
	"testing"

	"github.com/hashicorp/raft"
)

// With the fast path, a heartbeat would change the term beside Raft's main goroutine.
func TestHeartbeatsTakeNoFastPath(t *testing.T) {
	h, _ := loneFollower(t)
	transport := h.groups.get(1).replica.Load().raft
	transport.SetHeartbeatHandler(func(rpc raft.RPC) {
		t.Error("a call took the fast path")
		rpc.Respond(nil, errors.ErrUnsupported)
	})
	for _, env := range []envelope{{Term: 2}, {Term: 3, Index: 1, LogTerm: 1}} {
		if s, err := readStatus(h.serve(t.Context(), 2, appendCall(env))); err != nil || s.Term != env.Term {
			t.Errorf("a heartbeat in term %d gave %+v, %v", env.Term, s, err)
		}
	}
	if _, err := transport.AppendEntriesPipeline("2", "2"); !errors.Is(err, raft.ErrPipelineReplicationNotSupported) {
		t.Errorf("a pipeline gave %v", err)
	}
}

// CallFollower sends an empty append, as Raft would, for tests outside the package.
func (g *Group) CallFollower(term uint64, node int32) error {
	r := g.replica.Load()
	end := r.store.end()
	req := raft.AppendEntriesRequest{Term: term, PrevLogEntry: end.index, PrevLogTerm: end.term()}
	return r.raft.AppendEntries(raft.ServerID(nameOf(node)), "", &req, new(raft.AppendEntriesResponse))
}
