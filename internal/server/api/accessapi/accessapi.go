// Package accessapi answers Kafka's requests about users, ACLs and quotas. Any broker
// takes any of them. Who may make them is in package rules.
package accessapi

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

const (
	timeout = 15 * time.Second
	// maxFilters bounds the work of one DeleteACLs, which tries each on every ACL.
	maxFilters = 1000
)

// Backend is the broker whose requests are answered.
type Backend struct {
	Controller *controller.Controller
	Gate       *access.Gate
}

// Register adds the handlers to m.
func Register(m *wire.Mux, b Backend) {
	wire.Handle(m, 0, 3, b.describeACLs)
	wire.Handle(m, 0, 3, b.createACLs)
	wire.Handle(m, 0, 3, b.deleteACLs)
	wire.Handle(m, 0, 0, b.describeUsers)
	wire.Handle(m, 0, 0, b.alterUsers)
	wire.Handle(m, 0, 1, b.describeQuotas)
	wire.Handle(m, 0, 1, b.alterQuotas)
}

// newest returns a policy that holds every change made before the call, so that
// a removal cannot miss what it is meant for.
func (b Backend) newest(ctx context.Context) (*access.Policy, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := b.Controller.Sync(ctx)
	return b.Controller.Image().Policy(), err
}

// submit makes all of an edit or none of it.
func (b Backend) submit(ctx context.Context, e access.Edit) error {
	if len(e.Passwords)+len(e.Add)+len(e.Remove)+len(e.Quotas) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return b.Controller.Submit(ctx, []controller.Operation{{Access: &e}}, controller.Options{})[0]
}

func invalid(format string, args ...any) error {
	return kafkaerr.New(kerr.InvalidRequest, format, args...)
}
