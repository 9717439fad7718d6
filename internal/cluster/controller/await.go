package controller

import (
	"context"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/cluster/rpc"
)

// awaitCall returns once the broker that is called knows of a change.
var awaitCall = rpc.Method[awaitRequest, rpc.None]{Name: "controller.await", Encode: encode, Decode: decodeMessage}

// peerTimeout is how long a slow broker may hold up the answer to a change.
const peerTimeout = time.Second

// electionRecheck is how often a wait for a partition's leader checks that one can still be elected.
const electionRecheck = 250 * time.Millisecond

// awaitRequest names what every broker should know before a client is told that its change is made:
// an image at least as new as Index, and the leaders of the partitions of Topics.
type awaitRequest struct {
	Version int      `json:"version"`
	Index   uint64   `json:"index"`
	Topics  []string `json:"topics,omitempty"`
}

// awaitEverywhere waits until the live brokers know of a change, so that a client can make it
// through one broker and see it at once through another. Changes are rare, so waiting here costs
// less than syncing on every metadata request. The change stays committed even if the wait times
// out.
func (c *Controller) awaitEverywhere(ctx context.Context, wanted awaitRequest) {
	c.AwaitLeaders(ctx, wanted.Topics)

	ctx, cancel := context.WithTimeout(ctx, c.host.Timeout(peerTimeout, 3))
	defer cancel()
	var calls sync.WaitGroup
	for _, b := range c.LiveBrokers() {
		if b.ID != c.host.ID() {
			calls.Go(func() { _, _ = awaitCall.Call(ctx, c.host, b.ID, wanted) })
		}
	}
	calls.Wait()
}

func (c *Controller) serveAwait(ctx context.Context, wanted awaitRequest) (rpc.None, error) {
	ctx, cancel := context.WithTimeout(ctx, c.host.Timeout(peerTimeout, 2))
	defer cancel()
	if err := c.machine.reach(ctx, wanted.Index); err != nil {
		return rpc.None{}, err
	}
	c.AwaitLeaders(ctx, wanted.Topics)
	return rpc.None{}, nil
}

// AwaitLeaders waits, while ctx lasts, until this broker knows a leader for
// each partition of the topics that has a majority of its replicas up.
func (c *Controller) AwaitLeaders(ctx context.Context, topics []string) {
	for _, name := range topics {
		for i := 0; ctx.Err() == nil; {
			t, ok := c.Image().Topic(name)
			if !ok || i >= len(t.Partitions) {
				break
			}
			if !c.electing(t.Partitions[i]) {
				i++
				continue
			}
			// The timeout ends the wait if the topic is deleted or loses its majority.
			election, cancel := context.WithTimeout(ctx, electionRecheck)
			_, err := c.host.AwaitLeader(election, t.Partitions[i].Group, nil)
			hostClosed := err != nil && election.Err() == nil
			if cancel(); hostClosed {
				return
			}
		}
	}
}

// electing reports whether p has no leader, but has a majority of its replicas up to elect one.
func (c *Controller) electing(p Partition) bool {
	_, led := c.host.Leader(p.Group)
	return !led && majority(p.Replicas, c.host.Alive)
}
