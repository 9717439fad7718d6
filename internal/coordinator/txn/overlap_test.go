package txn

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/replication"
)

// deafness hides from one host that its connections have broken. It then goes
// on leading for a moment beside its successor.
type deafness struct{ host atomic.Int32 }

func (d *deafness) adjust(cfg *replication.Config) {
	host, dial := cfg.ID, cfg.Dial
	wrap := func(conn net.Conn, err error) (net.Conn, error) {
		if err != nil {
			return nil, err
		}
		closed, onClose := context.WithCancel(context.Background())
		return &deafConn{conn, func() bool { return d.host.Load() == host }, closed.Done(), onClose}, nil
	}
	cfg.Dial = func(ctx context.Context, to int32, addr string) (net.Conn, error) { return wrap(dial(ctx, to, addr)) }
	cfg.Listener = wrappingListener{cfg.Listener, wrap}
}

type wrappingListener struct {
	net.Listener
	wrap func(net.Conn, error) (net.Conn, error)
}

func (l wrappingListener) Accept() (net.Conn, error) { return l.wrap(l.Listener.Accept()) }

type deafConn struct {
	net.Conn
	deaf    func() bool
	closed  <-chan struct{}
	onClose func()
}

func (c *deafConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && c.deaf() {
		<-c.closed
	}
	return n, err
}

func (c *deafConn) Write(p []byte) (int, error) {
	if c.deaf() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *deafConn) Close() error {
	c.onClose()
	return c.Conn.Close()
}

func TestReplacedLeaderAnswersNothing(t *testing.T) {
	var d deafness
	c := startCluster(t, d.adjust)
	p := c.begin(minute)
	host := c.leader()
	old := c.members[host-1]
	d.host.Store(host)
	c.Isolate(host)
	c.members = slices.Delete(c.members, int(host-1), int(host))
	next, err := ask(c, func(m *Coordinator) (state.Producer, error) { return m.End(t.Context(), id, p, false, true) })
	c.want(err, nil)

	confirm := func(from state.Producer, add bool) error {
		_, err := old.Confirm(t.Context(), Claim{ID: id, Producer: from, Partitions: []state.Partition{near}, Add: add})
		return err
	}
	var requests sync.WaitGroup
	for name, request := range map[string]func() error{
		// Offsets staged on this word would be committed by the next transaction.
		"a check of the aborted transaction": func() error { return confirm(p, false) },
		"a write to the aborted transaction": func() error { return confirm(p, true) },
		// A producer that is told it is fenced never recovers.
		"a write to the next transaction": func() error { return confirm(next, true) },
		"the end of the next transaction": func() error { _, err := old.End(t.Context(), id, next, true, true); return err },
		"a description":                   func() error { _, err := old.Describe(t.Context(), id); return err },
	} {
		requests.Go(func() {
			if err := request(); !errors.Is(err, kerr.NotCoordinator) {
				t.Errorf("%s got %v", name, err)
			}
		})
	}
	requests.Wait()
}
