package txn

import (
	"context"
	"errors"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/shard"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Init returns the state with a client's new producer id and epoch, once all earlier transactions
// of the id have ended, but for one that is kept. A new client is state.NoProducer.
func (c *Coordinator) Init(ctx context.Context, id string, from state.Producer, start state.Start) (state.State, error) {
	v, err := c.doAndAwaitMarkers(ctx, id, func(s state.State, in state.Input) (*state.Change, error) { return s.Init(in, from, start) })
	return v.State, err
}

// Claim states that a producer's open transaction includes some partitions.
type Claim struct {
	ID         string            `json:"id"`
	Producer   state.Producer    `json:"producer"`
	Partitions []state.Partition `json:"partitions"`
	// Add adds the partitions to the transaction. Without it they are only verified.
	Add bool `json:"add,omitempty"`
}

// Confirm returns the transaction's State.Began, once the claim is committed and the previous
// transaction's markers are all written. It waits for both at the same time.
func (c *Coordinator) Confirm(ctx context.Context, claim Claim) (began int64, err error) {
	v, err := c.doAndAwaitMarkers(ctx, claim.ID, func(s state.State, in state.Input) (*state.Change, error) {
		if claim.Add {
			return s.Add(in, claim.Producer, claim.Partitions)
		}
		return nil, s.Verify(claim.Producer, claim.Partitions)
	})
	if err != nil {
		return 0, err
	}
	return v.Began(), nil
}

// End returns once the decision is committed, with the producer id and epoch for the next
// transaction. The markers are written afterwards. bump raises the epoch, as in transaction
// version 2 (KIP-890).
func (c *Coordinator) End(ctx context.Context, id string, from state.Producer, commit, bump bool) (state.Producer, error) {
	_, v, err := c.do(ctx, id, func(s state.State, in state.Input) (*state.Change, error) { return s.End(in, from, commit, bump) })
	if err != nil {
		return state.NoProducer, err
	}
	return v.Producer, nil
}

// do is leader.do on the leader of an id's shard.
func (c *Coordinator) do(ctx context.Context, id string, r rule) (l *leader, v view, err error) {
	if l, err = c.leaderOf(id); err == nil {
		v, err = l.do(ctx, id, r)
	}
	if errors.Is(err, kerr.PolicyViolation) { // most responses have no room for the reason
		c.refusals.Do(func() { c.cfg.Logger.Warn("refused a transaction's request", "id", id, "error", err) })
	}
	return l, v, err
}

// doAndAwaitMarkers applies a rule, and then waits for any markers that are outstanding.
func (c *Coordinator) doAndAwaitMarkers(ctx context.Context, id string, r rule) (view, error) {
	l, v, err := c.do(ctx, id, r)
	if err != nil {
		return view{}, err
	}
	return v, l.awaitMarkers(ctx, v)
}

// Describe returns the state of an id.
func (c *Coordinator) Describe(ctx context.Context, id string) (state.State, error) {
	_, v, err := c.do(ctx, id, func(s state.State, _ state.Input) (*state.Change, error) {
		if s.Phase == state.Unknown {
			return nil, kafkaerr.New(kerr.TransactionalIDNotFound, "the transactional id is not known")
		}
		return nil, nil
	})
	return v.State, err
}

// List returns the state of every id in the shards that this broker leads. It also gives an error
// if a shard has no leader, since a list merged from all brokers is then incomplete.
func (c *Coordinator) List(ctx context.Context) (listed map[string]state.State, err error) {
	listed = map[string]state.State{}
	err = c.shards.Gather(func(index int32) error {
		_, states, err := c.list(ctx, index)
		maps.Copy(listed, states)
		return err
	})
	return listed, err
}

// list returns a shard's leader and the states of its ids, once those are committed.
func (c *Coordinator) list(ctx context.Context, index int32) (*leader, map[string]state.State, error) {
	l, err := c.shards.Lock(index)
	if err != nil {
		return nil, nil, err
	}
	states := make(map[string]state.State, len(l.entries))
	for id, e := range l.entries {
		states[id] = e.State
	}
	last := l.LastProposal()
	l.Unlock()
	if err := shard.Committed(ctx, last); err != nil {
		return nil, nil, err
	}
	return l, states, nil
}
