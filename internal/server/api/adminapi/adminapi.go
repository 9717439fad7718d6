// Package adminapi answers Kafka's requests for metadata and for creating,
// changing and deleting topics. Any broker takes any of them.
package adminapi

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/recovery"
	"github.com/raftwood/raftwood/replication"
	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// defaultTimeout serves for a request that gives none, and maxTimeout caps
	// one that does.
	defaultTimeout = 15 * time.Second
	maxTimeout     = 5 * time.Minute
	// syncTimeout is how long a read waits to learn of a topic it cannot find.
	syncTimeout = 500 * time.Millisecond
)

// Backend is the broker whose requests are answered.
type Backend struct {
	Controller *controller.Controller
	Host       *replication.Host
	Recoverer  *recovery.Recoverer
	// Protocols has Kafka's name for what each listener speaks, such as SASL_SSL.
	Protocols map[string]string
}

// Register adds the handlers to m.
func Register(m *wire.Mux, b Backend) {
	m.Identify(b.Host.ClusterID(), b.Host.ID())
	wire.Handle(m, 0, 13, b.metadata)
	wire.Handle(m, 0, 2, b.describeCluster)
	wire.Handle(m, 0, 7, b.createTopics)
	wire.Handle(m, 0, 6, b.deleteTopics)
	wire.Handle(m, 0, 3, b.createPartitions)
	wire.Handle(m, 0, 4, b.describeConfigs)
	wire.Handle(m, 0, 2, b.alterConfigs)
	wire.Handle(m, 0, 1, b.incrementalAlterConfigs)
	b.registerInspection(m)
	b.registerMoves(m)
	b.registerQuorum(m)
}

// catchUp returns the image to use before saying that a topic is unknown. It
// is up to date if the controller answers promptly, and the local one if not.
func (b Backend) catchUp(ctx context.Context) *controller.Image {
	b.caughtUp(ctx)
	return b.Controller.Image()
}

// caughtUp brings the image up to date, and is false if the controller does not answer promptly.
func (b Backend) caughtUp(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	return b.Controller.HasLeader() && b.Controller.Sync(ctx) == nil
}

// item is one topic of a request: an operation, or why it is not one.
type item struct {
	topic string // must be unique within the request
	op    controller.Operation
	err   error
	// needless says that there is nothing to do.
	needless bool
}

// subject tells a group, and the cluster, from a topic of the same name.
type subject struct {
	name           string
	group, cluster bool
}

func (it item) subject() subject {
	return subject{it.topic, it.op.ConfigureGroup != nil, it.op.ConfigureCluster != nil}
}

// submit carries out the valid items, and leaves each item's outcome in err.
func (b Backend) submit(ctx context.Context, items []item, timeoutMillis int32, validateOnly bool) {
	mentions := map[subject]int{}
	for _, it := range items {
		if it.err == nil {
			mentions[it.subject()]++
		}
	}
	var ops []controller.Operation
	var sent []*item
	for i := range items {
		switch it := &items[i]; {
		case it.err != nil || it.needless:
		case mentions[it.subject()] > 1:
			it.err = errRepeated
		default:
			ops, sent = append(ops, it.op), append(sent, it)
		}
	}

	ctx, cancel := context.WithTimeout(ctx, timeoutOf(timeoutMillis))
	defer cancel()
	for i, err := range b.Controller.Submit(ctx, ops, controller.Options{ValidateOnly: validateOnly, AwaitLeaders: timeoutMillis > 0}) {
		sent[i].err = err
	}
}

func timeoutOf(millis int32) time.Duration {
	if millis <= 0 {
		return defaultTimeout
	}
	return min(time.Duration(millis)*time.Millisecond, maxTimeout)
}

var errRepeated = kafkaerr.New(kerr.InvalidRequest, "the request names this topic more than once")
