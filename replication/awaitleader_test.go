package replication_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
)

func TestAwaitLeaderEndsWhenALeaderAppearsOrChanges(t *testing.T) {
	t.Parallel()
	hosttest.OnVirtualTime(t, func(t *testing.T) {
		c := newCluster(t, 4, replication.RecordLog)
		c.config.Voters = []int32{1, 2, 3} // host 4 holds no replica
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		// awaitOn runs cause while each of the hosts waits, and returns a leader that one of them saw.
		awaitOn := func(ids []int32, accept func(replication.Leadership) bool, cause func()) replication.Leadership {
			var waits sync.WaitGroup
			seen := make([]replication.Leadership, len(ids))
			for i, id := range ids {
				host := c.Host(id)
				if leader, err := host.AwaitLeader(shortly(t), groupID, accept); !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("before the change, host %d got %+v, %v", id, leader, err)
				}
				waits.Go(func() {
					var err error
					if seen[i], err = host.AwaitLeader(ctx, groupID, accept); err != nil || seen[i].Term == 0 {
						t.Errorf("host %d got %+v, %v", id, seen[i], err)
					}
				})
			}
			cause()
			waits.Wait()
			return seen[0]
		}

		first := awaitOn(c.IDs(), nil, func() {
			for _, id := range c.config.Voters {
				c.open(id)
			}
		})
		other := func(l replication.Leadership) bool { return l.Node != first.Node }
		if second := awaitOn(c.others(first.Node), other, func() { c.Stop(first.Node) }); second.Term <= first.Term {
			t.Errorf("%+v followed %+v", second, first)
		}
	})
}

func TestAwaitLeaderEndsWhenTheHostCloses(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, replication.RecordLog)
	host, ended := c.Host(1), make(chan error)
	go func() {
		_, err := host.AwaitLeader(t.Context(), groupID, nil)
		ended <- err
	}()
	c.Stop(1)
	if err := <-ended; err == nil {
		t.Error("a closed host found a leader")
	}
}
