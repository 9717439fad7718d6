package replication

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

func TestStepsAreSafeAndArrive(t *testing.T) {
	brokers := rapid.Permutation([]int32{1, 2, 3, 4, 5, 6})
	rapid.Check(t, func(t *rapid.T) {
		c := bootstrapConfiguration(brokers.Draw(t, "founders")[:rapid.IntRange(1, 5).Draw(t, "count")])
		var want Placement
		leader := c.voters[0]
		advance := func(down int32) bool {
			fit := func(node int32) bool { return node != down || node == leader }
			next := c.nextToward(want, leader, fit)
			if next == nil && c.leaderMustLeave(want, leader) {
				leader = want.Voters[0]
				return true
			}
			if next != nil {
				checkStep(t, c, next, leader, fit)
				c = next
			}
			return next != nil
		}
		for range 4 {
			order, voters := brokers.Draw(t, "wanted"), rapid.IntRange(1, 5).Draw(t, "voters")
			want = Placement{Epoch: want.Epoch + 1, Voters: order[:voters], NonVoters: order[voters:rapid.IntRange(voters, 6).Draw(t, "holders")]}
			for range rapid.IntRange(0, 12).Draw(t, "steps") {
				advance(rapid.Int32Range(0, 6).Draw(t, "down"))
			}
		}
		for steps := 0; advance(0); steps++ {
			if steps > 40 {
				t.Fatalf("%+v does not come to rest at %+v", c, want)
			}
		}
		if c.CompletedEpoch != want.Epoch || !slices.Equal(c.voters, want.Voters) || len(c.learners) != len(want.NonVoters) || c.isUnmarkedPair() {
			t.Fatalf("%+v rests short of %+v", c, want)
		}
	})
}

func checkStep(t *rapid.T, c, next *configuration, leader int32, fit func(int32) bool) {
	changed := 0
	for node := range int32(7) {
		if c.isVoter(node) != next.isVoter(node) || c.isMember(node) != next.isMember(node) {
			changed++
		}
		if next.isVoter(node) && !c.isVoter(node) && (!c.isMember(node) || !fit(node)) || c.isVoter(node) && !next.isVoter(node) && next.isMember(node) {
			t.Fatalf("broker %d skips a step from %+v to %+v", node, c, next)
		}
	}
	resized := len(c.voters) != len(next.voters)
	if changed > 1 || !next.isVoter(leader) || checkMembers(next.voters, next.learners) != nil ||
		resized && (c.Paired || !next.hasQuorum(fit) || next.CompletedEpoch != c.CompletedEpoch) ||
		next.Paired && (len(next.voters) != 2 || len(c.voters) > 2) {
		t.Fatalf("leader %d goes from %+v to %+v", leader, c, next)
	}
}

func TestTruncationBringsBackThePreviousConfiguration(t *testing.T) {
	h, _ := loneFollower(t)
	send := func(from int32, env envelope, c *configuration) {
		t.Helper()
		e := entryOf(env.Index+1, env.Term, "")
		if c != nil {
			c.Index = e.Index
			e = entryOf(e.Index, e.Term, string(c.encode(nil)))
			e.Kind = kindConfiguration
		}
		if s, err := readStatus(h.serve(t.Context(), from, appendCall(env, e))); err != nil || !s.OK {
			t.Fatalf("got %+v, %v", s, err)
		}
	}
	expect := func(holders ...int32) {
		t.Helper()
		r := h.groups.get(1).replica.Load()
		if ours, rafts := r.configuration(), r.raft.lib.GetConfiguration().Configuration(); !slices.Equal(ours.members(), holders) || !slices.Equal(rafts.Servers, raftConfiguration(ours).Servers) {
			t.Fatalf("the configuration is %+v and Raft's is %v, not %v", ours, rafts, holders)
		}
	}
	send(2, envelope{Term: 2, Index: 1, LogTerm: 1}, &configuration{voters: []int32{1, 2, 3}, learners: []int32{4}})
	send(2, envelope{Term: 2, Index: 2, LogTerm: 2}, &configuration{voters: []int32{1, 2}, learners: []int32{4}})
	expect(1, 2, 4)
	g := h.groups.get(1)
	if err := g.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := h.Open(g.cfg); err != nil {
		t.Fatal(err)
	}
	expect(1, 2, 4)
	send(3, envelope{Term: 3, Index: 2, LogTerm: 2}, nil)
	expect(1, 2, 3, 4)
}
