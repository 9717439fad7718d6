package controller

import (
	"context"
	"fmt"

	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/twmb/franz-go/pkg/kerr"
)

// leaderCall is how a broker reaches the controller's leader.
var leaderCall = rpc.Method[request, reply]{
	Name: "controller.request", Encode: encode, Decode: decodeMessage, Timeout: attemptTimeout, RoundTrips: attemptRoundTrips,
}

// producerIDBlock is how many producer ids a broker takes at a time.
const producerIDBlock = 1000

// A request asks the leader for at most one of Register, ProducerIDs and
// Operations. With none of them it only learns the leader's index. Sending a
// request again is always safe.
type request struct {
	Version      int         `json:"version"`
	Register     *Broker     `json:"register,omitempty"`
	Joining      bool        `json:"joining,omitempty"` // the broker in Register is not yet a member
	ProducerIDs  bool        `json:"producerIds,omitempty"`
	Operations   []Operation `json:"operations,omitempty"`
	ID           string      `json:"id,omitempty"` // the same for every attempt at Operations
	ValidateOnly bool        `json:"validateOnly,omitempty"`
	HasStore     bool        `json:"hasStore,omitempty"` // the sender has an object store; from feature level 2
}

type reply struct {
	Version int `json:"version"`
	// Index is that of an image that holds the request's changes, and all that
	// was committed before the request was sent.
	Index           uint64    `json:"index"`
	Refusals        []refusal `json:"refusals,omitempty"`
	FirstProducerID int64     `json:"firstProducerId,omitempty"`
	ProducerIDs     int64     `json:"producerIds,omitempty"`
}

type refusal struct {
	Operation int    `json:"operation"`
	Code      int16  `json:"code"`
	Message   string `json:"message"`
}

func (r refusal) err() error { return kafkaerr.New(kerr.TypedErrorForCode(r.Code), "%s", r.Message) }

// answer decides a request on img. A command without changes is not proposed.
func (req request) answer(img *Image, alive func(int32) bool) (command, reply) {
	cmd := command{Version: formatVersion, Base: img.index}
	rep := reply{Version: formatVersion}
	switch {
	case req.Register != nil:
		if err := img.checkRegistration(*req.Register, req.Joining); err != nil {
			rep.Refusals = []refusal{{0, kafkaerr.Code(err), *kafkaerr.Message(err)}}
		} else if registered := img.brokers[req.Register.ID].Host != ""; !req.Joining || !registered {
			// A join request has no host or rack, so a delayed one must not overwrite a
			// registration.
			cmd.Changes = []change{{Kind: registerBroker, Broker: *req.Register}}
		}
	case req.ProducerIDs:
		cmd.Changes = []change{{Kind: reserveProducerIDs, Count: producerIDBlock}}
		rep.FirstProducerID, rep.ProducerIDs = img.nextProducerID, producerIDBlock
	default:
		changes, errs := plan(img, alive, req.HasStore, req.Operations, img.receipt(req.ID))
		cmd.Receipt = &receipt{Request: req.ID}
		for i, err := range errs {
			if err != nil {
				cmd.Receipt.Refused = append(cmd.Receipt.Refused, i)
				rep.Refusals = append(rep.Refusals, refusal{i, kafkaerr.Code(err), *kafkaerr.Message(err)})
			}
		}
		if !req.ValidateOnly {
			cmd.Changes = changes
		}
	}
	return cmd, rep
}

// serveLeader answers leaderCall. An error makes the caller try again.
func (c *Controller) serveLeader(ctx context.Context, req request) (reply, error) {
	session := c.machine.session.Load()
	if session == nil || !session.Serving() {
		return reply{}, fmt.Errorf("broker %d does not lead the controller", c.host.ID())
	}
	rep := reply{Version: formatVersion}
	var err error
	if req.Register == nil && !req.ProducerIDs && len(req.Operations) == 0 {
		err = session.Confirm(ctx)
	} else {
		rep, err = c.decide(ctx, session, req)
	}
	rep.Index = c.Image().index
	return rep, err
}

// decide takes one request at a time from plan to commit, so that each is
// planned on the outcome of the last.
func (c *Controller) decide(ctx context.Context, session *replication.LeaderSession, req request) (reply, error) {
	if err := c.deciding.Acquire(ctx, 1); err != nil {
		return reply{}, err
	}
	defer c.deciding.Release(1)

	cmd, rep := req.answer(c.Image(), c.host.Alive)
	if len(cmd.Changes) == 0 {
		// Confirm leadership, so that a deposed leader does not answer from a stale image.
		return rep, session.Confirm(ctx)
	}
	return rep, commit(ctx, session, cmd)
}

func commit(ctx context.Context, session *replication.LeaderSession, cmd command) error {
	proposal, err := session.Propose(log.Entry{Time: -1, Data: encode(cmd)})
	if err != nil {
		return err
	}
	result, err := proposal.Committed(ctx, 0)
	if err == nil {
		err, _ = result.(error)
	}
	return err
}
