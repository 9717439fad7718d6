package managed_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
)

func joining(id string, topics ...string) managed.Request {
	return managed.Request{MemberID: id, Topics: topics, RebalanceTimeout: new(time.Minute), Owned: new(assign.Set)}
}

func TestLimits(t *testing.T) {
	long := strings.Repeat("n", managed.MaxNameBytes+1)
	crowd := func(count int, profile func(i int) managed.Profile) (members []managed.Member) {
		for i := range count {
			m := managed.Member{Profile: profile(i)}
			m.ID = fmt.Sprint(i)
			members = append(members, m)
		}
		return members
	}
	pattern := func(p string) managed.Request { r := joining("x"); r.Pattern = &p; return r }
	for name, c := range map[string]struct {
		members []managed.Member
		request managed.Request
		want    error
	}{
		"id":      {nil, joining(strings.Repeat("n", managed.MaxIDBytes+1), "a"), kerr.InvalidRequest},
		"topic":   {nil, joining("x", long), kerr.InvalidRequest},
		"topics":  {nil, joining("x", make([]string, managed.MaxTopics+1)...), kerr.InvalidRequest},
		"pattern": {nil, pattern(strings.Repeat("a|", managed.MaxPattern)), kerr.InvalidRegularExpression},
		"repeats": {nil, pattern(strings.Repeat("a{1000}", 17)), kerr.InvalidRegularExpression},
		"shard":   {nil, joining("x", long[1:]), kerr.PolicyViolation},
		"members": {crowd(managed.MaxMembers, func(int) managed.Profile { return managed.Profile{} }), joining("x", "a"), kerr.GroupMaxSizeReached},
		"patterns": {
			crowd(managed.MaxPatterns, func(i int) managed.Profile { return managed.Profile{Pattern: fmt.Sprint(i)} }),
			pattern("a"), kerr.GroupMaxSizeReached,
		},
		"bytes": {
			crowd(4, func(int) managed.Profile {
				return managed.Profile{Topics: slices.Repeat([]string{long}, managed.MaxTopics)}
			}),
			joining("x", "a"), kerr.GroupMaxSizeReached,
		},
	} {
		w := newWorld(t, managed.Consumer)
		g := managed.Restore(w.now, managed.Change{Kind: managed.Consumer, Members: c.members})
		err := c.request.Check(managed.Consumer)
		if err == nil {
			_, err = g.Heartbeat(w.now, c.request, w, 600)
		}
		if _, changed := g.Drain(); !errors.Is(err, c.want) || changed {
			t.Errorf("%s: got %v and a change (%v), want %v", name, err, changed, c.want)
		}
	}
}
