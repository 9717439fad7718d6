package replication_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func awaitLinks(t *testing.T, hosts ...*replication.Host) {
	t.Helper()
	for _, a := range hosts {
		for _, b := range hosts {
			wait.For(t, fmt.Sprintf("host %d to reach host %d", a.ID(), b.ID()), func() bool { return a.Alive(b.ID()) })
		}
	}
}

func TestLoneBrokerGrowsAndLeaves(t *testing.T) {
	t.Parallel()
	m := startMover(t, 1, replication.BoltLog, on(1))
	m.write(5)
	cluster := m.Host(1).ClusterID()
	for id := int32(2); id <= 4; id++ {
		m.machines[id] = new(list)
		m.Join(id, id-1)
	}
	m.move(on(2, 3, 4), 1)
	m.move(on(2, 3, 4))
	m.Remove(1)
	if err := <-m.Host(1).Failed(); !errors.Is(err, replication.ErrRemoved) || m.Host(2).Alive(1) {
		t.Errorf("the removed host got %v", err)
	}
	if err := m.TryRestart(1); !errors.Is(err, replication.ErrRemoved) {
		t.Errorf("its next start gave %v", err)
	}

	// Host 2 has only ever been told to join through host 1.
	m.crash(2, 3, 4)
	m.revive(2, 3, 4)
	m.write(5)
	m.converge(2, 3, 4)
	m.crash(2)
	m.Wipe(2)
	m.revive(2)
	m.converge(2)
	if got := m.Host(2).ClusterID(); got != cluster {
		t.Errorf("cluster %s became %s", cluster, got)
	}
}

func TestLoneFounderThatLostItsFolderStops(t *testing.T) {
	t.Parallel()
	c := hosttest.Start(t, 1)
	c.Join(2, 1)
	c.Wipe(1)
	if err := <-c.Restart(1).Failed(); !strings.Contains(err.Error(), "a member of another cluster") || len(c.Host(2).Failed()) > 0 {
		t.Errorf("got %v", err)
	}
}

func TestFoundersThatAllLostTheirFoldersStop(t *testing.T) {
	t.Parallel()
	c := hosttest.Start(t, 2)
	c.Join(3, 1)
	c.Wipe(1)
	c.Wipe(2)
	var starts errgroup.Group
	for _, id := range on(1, 2) {
		starts.Go(func() error { return c.TryRestart(id) })
	}
	if err := starts.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, id := range on(1, 2) {
		wait.For(t, "the second cluster to stop", func() bool { return len(c.Host(id).Failed()) > 0 })
		if err := <-c.Host(id).Failed(); !strings.Contains(err.Error(), "a member of another cluster") {
			t.Errorf("host %d got %v", id, err)
		}
	}
}

func TestFounderFindsAClusterOfStrangers(t *testing.T) {
	t.Parallel()
	c := hosttest.Start(t, 3)
	c.Stop(2)
	c.Stop(3)
	c.Join(4, 1)
	c.Remove(1)
	c.Remove(2)
	c.Stop(1)
	awaitLinks(t, c.Restart(3), c.Host(4))
	c.Wipe(3)
	awaitLinks(t, c.Restart(3), c.Host(4))

	// Host 2 was down when it was removed.
	if err := <-c.Restart(2).Failed(); !errors.Is(err, replication.ErrRemoved) || c.Host(3).Alive(2) || c.Host(2).Alive(3) {
		t.Errorf("the removed host got %v", err)
	}
	c.Wipe(2)
	if err := c.TryRestart(2); !errors.Is(err, replication.ErrRemoved) {
		t.Errorf("with an empty folder it got %v", err)
	}
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// startAt starts a host that uses real addresses, and admits whoever asks but 13.
func startAt(ctx context.Context, t *testing.T, cfg replication.Config) (*replication.Host, error) {
	if cfg.Listener == nil {
		cfg.Listener = listen(t)
	}
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	host, err := replication.Start(ctx, cfg)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = host.Close() })
	host.HandleJoins(func(_ context.Context, a replication.JoinRequest) error {
		if a.ID == 13 {
			return fmt.Errorf("%w: an unlucky id", replication.ErrRefused)
		}
		m := host.Members()
		m.Version, m.Addrs[a.ID] = m.Version+1, a.Addr
		return host.SetMembers(m)
	})
	return host, nil
}

func mustStart(t *testing.T, cfg replication.Config) *replication.Host {
	t.Helper()
	host, err := startAt(t.Context(), t, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return host
}

func TestMembersComeBackOnOtherPorts(t *testing.T) {
	t.Parallel()
	first := mustStart(t, replication.Config{ID: 1})
	second := mustStart(t, replication.Config{ID: 2, Join: first.Addr()})
	awaitLinks(t, first, second)

	_ = second.Close()
	second = mustStart(t, replication.Config{ID: 2, Dir: second.Dir()})
	awaitLinks(t, first, second)

	_, _ = first.Close(), second.Close()
	if _, err := replication.Start(t.Context(), replication.Config{ID: 1, Dir: first.Dir()}); err == nil || !strings.Contains(err.Error(), "needs a Raft address") {
		t.Errorf("without a Raft port: %v", err)
	}
	a, b := listen(t), listen(t)
	peers := map[int32]string{1: a.Addr().String(), 2: b.Addr().String()}
	awaitLinks(t,
		mustStart(t, replication.Config{ID: 1, Dir: first.Dir(), Listener: a, Peers: peers}),
		mustStart(t, replication.Config{ID: 2, Dir: second.Dir(), Listener: b, Peers: peers}))
}

// answering returns the address of a server that reads a little, replies and hangs up.
func answering(t *testing.T, reply string) string {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Read(make([]byte, 64))
			_, _ = io.WriteString(conn, reply)
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

// hangingUp turns connections away, as a proxy does whose broker is down.
type hangingUp struct {
	net.Listener
	left atomic.Int32
}

func (l *hangingUp) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || l.left.Add(-1) < 0 {
			return conn, err
		}
		_, _ = conn.Read(make([]byte, 64))
		_ = conn.Close()
	}
}

func TestJoinOutlastsARestartBehindAProxy(t *testing.T) {
	t.Parallel()
	proxy := &hangingUp{Listener: listen(t)}
	proxy.left.Store(5)
	member := mustStart(t, replication.Config{ID: 1, Listener: proxy})
	awaitLinks(t, member, mustStart(t, replication.Config{ID: 2, Join: member.Addr()}))
}

func TestJoinThatCannotWorkSaysWhy(t *testing.T) {
	t.Parallel()
	member := mustStart(t, replication.Config{ID: 1})
	if err := member.SetMembers(replication.Members{Version: 1, Addrs: map[int32]string{1: ""}, Removed: on(9)}); err != nil {
		t.Fatal(err)
	}
	awaitLinks(t, member, mustStart(t, replication.Config{ID: 2, Join: member.Addr()}))

	// Both wait for good, on a port where nothing answers.
	silent, joiner, founder, own := listen(t).Addr().String(), listen(t), listen(t), listen(t)
	for _, cfg := range []replication.Config{
		{ID: 7, Listener: joiner, Join: silent},
		{ID: 7, Listener: founder, Peers: map[int32]string{7: founder.Addr().String(), 8: silent}},
	} {
		stopped := make(chan struct{})
		cfg.Dir = t.TempDir()
		t.Cleanup(func() { <-stopped })
		go func() {
			defer close(stopped)
			if _, err := startAt(t.Context(), t, cfg); !errors.Is(err, context.Canceled) {
				t.Errorf("a broker with nobody to ask got %v", err)
			}
		}()
	}

	for want, cfg := range map[string]replication.Config{
		"as a client port does":                {ID: 3, Join: answering(t, "")},
		"not a Raftwood broker's Raft port":    {ID: 3, Join: answering(t, "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")},
		"trying to join one itself":            {ID: 3, Join: joiner.Addr().String()},
		"this broker's own address":            {ID: 3, Join: own.Addr().String(), Listener: own},
		"id 1 belongs to the running broker":   {ID: 1, Join: member.Addr()},
		"id 2 belongs to the running broker":   {ID: 2, Join: member.Addr()},
		"broker 9 was removed":                 {ID: 9, Join: member.Addr()},
		"an unlucky id":                        {ID: 13, Join: member.Addr()},
		"names no host that the other brokers": {ID: 3, Join: member.Addr(), Advertise: "0.0.0.0:1"},
		"a new broker must join it":            {ID: 3, Peers: map[int32]string{1: member.Addr(), 3: silent}},
	} {
		if _, err := startAt(t.Context(), t, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	// These may mend, so the broker waits, and gives the cause when it must give up.
	for want, cfg := range map[string]replication.Config{
		"waits for its peers to found one": {ID: 3, Join: founder.Addr().String()},
		"cannot reach this broker at":      {ID: 3, Join: member.Addr(), Advertise: answering(t, "")},
	} {
		wait.For(t, want, func() bool {
			_, err := startAt(shortly(t), t, cfg)
			return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), want)
		})
	}
	if got := member.Members().Addrs; len(got) != 2 {
		t.Errorf("the members are %v", got)
	}
}
