package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/twmb/franz-go/pkg/kerr"
)

// Options says how Submit treats its operations.
type Options struct {
	// ValidateOnly checks the operations and changes nothing.
	ValidateOnly bool
	// AwaitLeaders waits, while ctx lasts, until new partitions can be written.
	AwaitLeaders bool
}

// Submit has the leader carry out ops, trying through elections until ctx
// ends. For each it returns nil or an error for the client; after
// REQUEST_TIMED_OUT the operation may yet take effect. What succeeded is in
// this broker's image, and in that of every other broker that is keeping up.
func (c *Controller) Submit(ctx context.Context, ops []Operation, opts Options) []error {
	if len(ops) > MaxTopicsPerRequest {
		err := kafkaerr.New(kerr.PolicyViolation, "the request names %d topics, over the limit of %d", len(ops), MaxTopicsPerRequest)
		return slices.Repeat([]error{err}, len(ops))
	}
	errs := make([]error, len(ops))
	req := request{ID: rand.Text(), ValidateOnly: opts.ValidateOnly}
	req.HasStore = c.hasStore.Load() && c.Image().FeatureLevel() >= formats.Level2
	var sent []int // positions in ops
	for i, op := range ops {
		if errs[i] = cmp.Or(c.Image().checkLevel(op), op.check()); errs[i] == nil {
			req.Operations, sent = append(req.Operations, op), append(sent, i)
		}
	}
	if len(sent) == 0 {
		return errs
	}
	rep, err := c.callAndCatchUp(ctx, req)
	if err != nil {
		for _, i := range sent {
			errs[i] = err
		}
		return errs
	}
	for _, r := range rep.Refusals {
		errs[sent[r.Operation]] = r.err()
	}
	if !opts.ValidateOnly {
		wanted := awaitRequest{Version: formatVersion, Index: rep.Index}
		if opts.AwaitLeaders {
			wanted.Topics = resizedTopics(ops, errs)
		}
		c.awaitEverywhere(ctx, wanted)
	}
	return errs
}

func resizedTopics(ops []Operation, errs []error) (names []string) {
	for i, op := range ops {
		switch {
		case errs[i] != nil:
		case op.Create != nil:
			names = append(names, op.Create.Topic)
		case op.Grow != nil:
			names = append(names, op.Grow.Topic)
		}
	}
	return names
}

// callAndCatchUp is call, followed by a wait until this broker's image holds the outcome.
func (c *Controller) callAndCatchUp(ctx context.Context, req request) (reply, error) {
	rep, err := c.call(ctx, req)
	if err == nil && c.machine.reach(ctx, rep.Index) != nil {
		err = kafkaerr.New(kerr.RequestTimedOut, "broker %d has not caught up with the controller", c.host.ID())
	}
	return rep, err
}

// call sends req to whichever broker leads, until one answers or ctx ends.
func (c *Controller) call(ctx context.Context, req request) (rep reply, err error) {
	req.Version = formatVersion
	if len(encode(req)) > maxRequestBytes {
		return rep, kafkaerr.New(kerr.PolicyViolation, "the request's names, settings and assignments are over the limit of %d bytes", maxRequestBytes)
	}
	if rep, err = leaderCall.RetryLeader(ctx, c.host, controllerGroup, req); err != nil {
		return rep, kafkaerr.New(kerr.RequestTimedOut, "the controller did not answer in time: %v", err)
	}
	return rep, nil
}
