package release

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const (
	founders = 3
	// waitTimeout is generous, since it only decides how soon a broken test fails.
	waitTimeout = 2 * time.Minute
)

// cluster runs the brokers of a fixture, on other ports each time.
type cluster struct {
	t     *testing.T
	ctx   context.Context
	dir   string
	nodes []*node.Node
	raft  sync.Map // addresses by id
	raw   *kgo.Client
	own   *kgo.Client // for the requests that Kafka does not have
	admin *kadm.Client
}

func open(t *testing.T, dir string, brokers int32) *cluster {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	c := &cluster{t: t, ctx: ctx, dir: dir, nodes: make([]*node.Node, brokers)}
	t.Cleanup(c.halt)
	ports := map[int32]*node.Ports{}
	for id := int32(1); id <= brokers; id++ {
		ports[id] = c.bind(id)
	}
	starts, ctx := errgroup.WithContext(ctx)
	for id := range ports {
		starts.Go(func() (err error) {
			c.nodes[id-1], err = node.Start(ctx, c.config(id), ports[id])
			return err
		})
	}
	must(t, starts.Wait())
	// Until then, clients would be sent to the addresses of the last run.
	wait.For(t, "the brokers to list each other", func() bool {
		return !slices.ContainsFunc(c.nodes, func(a *node.Node) bool {
			return slices.ContainsFunc(c.nodes, func(b *node.Node) bool { return !a.Lists(b) })
		})
	})
	c.raw, c.own = c.client(), c.client(client.TopicsByName())
	c.admin = kadm.NewClient(c.raw)
	c.awaitInSync()
	return c
}

func brokerDir(dir string, id int32) string { return filepath.Join(dir, fmt.Sprint("broker-", id)) }

func (c *cluster) bind(id int32) *node.Ports {
	ports, err := node.Guard{Login: true}.Bind("127.0.0.1:0", "", "127.0.0.1:0")
	must(c.t, err)
	c.t.Cleanup(ports.Close)
	c.raft.Store(id, ports.RaftAddr())
	return ports
}

func (c *cluster) config(id int32) node.Config {
	peers, join := map[int32]string{}, ""
	for founder := int32(1); founder <= founders; founder++ {
		addr, _ := c.raft.Load(founder)
		peers[founder] = addr.(string)
	}
	if id > founders {
		peers, join = nil, peers[1]
	}
	return node.Config{
		Peers: peers, Join: join, Rack: fmt.Sprint("rack-", id%founders),
		ID: id, Dir: brokerDir(c.dir, id), CleanEvery: 20 * time.Millisecond, AdminPassword: brokertest.Password,
		// A replica that cannot be read is logged as an error, and then refilled.
		Logger: slog.New(slog.NewTextHandler(failing{c.t}, &slog.HandlerOptions{Level: slog.LevelError})),
		// The addresses stored in a fixture may be another program's by now.
		Dial: func(ctx context.Context, peer int32, addr string) (net.Conn, error) {
			if current, known := c.raft.Load(peer); known {
				addr = current.(string)
			} else if addr != join {
				return nil, fmt.Errorf("broker %d does not run", peer)
			}
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		},
	}
}

type failing struct{ t *testing.T }

func (f failing) Write(line []byte) (int, error) {
	f.t.Errorf("a broker logged: %s", line)
	return len(line), nil
}

func (c *cluster) client(opts ...kgo.Opt) *kgo.Client {
	return brokertest.Client(c.t, []string{c.nodes[0].Addr()}, append([]kgo.Opt{
		brokertest.As(access.Admin), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.FetchMaxWait(20 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }), kgo.RequestRetries(2000),
	}, opts...)...)
}

func (c *cluster) metadata() kadm.Metadata {
	c.t.Helper()
	m, err := c.admin.Metadata(c.ctx)
	must(c.t, err)
	return m
}

func (c *cluster) awaitInSync() {
	wait.For(c.t, "every replica to be in sync", func() bool {
		ready := true
		c.metadata().Topics.EachPartition(func(p kadm.PartitionDetail) {
			ready = ready && p.Err == nil && len(p.ISR) == len(p.Replicas)
		})
		return ready
	})
}

func (c *cluster) checkpoint() {
	for _, n := range c.nodes {
		must(c.t, n.Checkpoint())
	}
}

func (c *cluster) close() {
	c.awaitInSync()
	c.halt()
}

func (c *cluster) halt() {
	var stops errgroup.Group
	for _, n := range c.nodes {
		if n != nil {
			stops.Go(n.Halt)
		}
	}
	must(c.t, stops.Wait())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
