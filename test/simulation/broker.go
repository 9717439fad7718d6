package simulation

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/replication"
)

// broker is a machine that runs one process after another, as under a service manager.
type broker struct {
	history *history
	id      int32
	disk    *disk
	contact int32        // the member that it joins, or 0 for a founder
	skew    atomic.Int64 // of its wall clock
	pauses  atomic.Int32

	// wanted ends when the broker has left the cluster, or the history is over.
	wanted context.Context
	retire context.CancelFunc
	wake   chan struct{} // cuts its downtime short

	mu       sync.Mutex
	process  *process // the latest
	downtime time.Duration
	// These say what happens to the disk before the next process starts.
	lostPower  bool
	loseFolder func() error
}

// process is one run of a broker.
type process struct {
	*broker
	port   *port
	logger *slog.Logger

	// alive ends when the process is killed. Its goroutines cannot be, so they are cut off
	// from the disk and the network, and then stopped in good order.
	alive context.Context
	die   context.CancelFunc
	// running also ends when the process is asked to stop.
	running context.Context
	stop    context.CancelFunc

	sawDiskError atomic.Bool
	closers      []func() error
	// host and controller may be used once ready is set.
	ready      atomic.Bool
	host       *replication.Host
	controller *controller.Controller
	// replicas holds the latest of each group. The model's lock guards it.
	replicas map[replication.GroupID]*replica
}

func (p *process) isAlive() bool { return p.alive.Err() == nil }

func (p *process) onClose(closer func() error) { p.closers = append(p.closers, closer) }

// current returns the broker's process if that is alive and ready, or else nil.
func (b *broker) current() *process {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.process; p != nil && p.isAlive() && p.ready.Load() {
		return p
	}
	return nil
}

// keepRunning returns when the broker is no longer wanted.
func (b *broker) keepRunning() {
	h := b.history
	for b.wanted.Err() == nil {
		p, err := b.boot()
		if err == nil {
			err = p.run()
		}
		switch {
		case errors.Is(err, replication.ErrRemoved):
			h.trace.add("broker %d has learnt that it was removed", b.id)
			b.retire()
		case errors.Is(err, replication.ErrRefused): // as it is while its contact has lost its folder
			h.trace.add("broker %d must try again: %v", b.id, err)
		case err != nil && !vfs.NoSpace(err) && (p == nil || !p.sawDiskError.Load()):
			h.model.fail(brokerFailed, "broker %d: %v", b.id, err)
			b.retire()
		}
		b.mu.Lock()
		downtime := b.downtime
		b.mu.Unlock()
		notify.Sleep(b.wanted, downtime, b.wake)
	}
}

func (b *broker) boot() (*process, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.disk.Kill()
	if b.lostPower {
		if err := b.disk.Reboot(); err != nil {
			return nil, err
		}
	}
	if b.loseFolder != nil {
		if err := b.loseFolder(); err != nil {
			return nil, err
		}
	}
	b.lostPower, b.loseFolder, b.downtime = false, nil, time.Second

	h := b.history
	h.trace.add("broker %d starts", b.id)
	h.network.powerOn(b.id)
	p := &process{broker: b, port: h.network.listen(b.id), replicas: map[replication.GroupID]*replica{}}
	p.alive, p.die = context.WithCancel(context.Background())
	p.running, p.stop = context.WithCancel(b.wanted)
	p.logger = slog.New(logHandler{process: p})
	b.disk.serve(p)
	b.process = p
	return p, nil
}

// run returns an error only if the process has ended by itself.
func (p *process) run() error {
	err := p.start()
	if err == nil {
		p.ready.Store(true)
		select {
		case err = <-p.host.Failed():
		case <-p.running.Done():
			resigning, cancel := context.WithTimeout(p.alive, 5*time.Second)
			p.host.Resign(resigning)
			cancel()
		}
	}
	if p.running.Err() != nil {
		err = nil
	}
	for _, closer := range slices.Backward(p.closers) {
		_ = closer() // a dead process's disk refuses everything
	}
	p.die()
	p.stop()
	p.port.exit()
	return err
}

func (p *process) start() (err error) {
	h := p.history
	var disk vfs.FS = p.disk
	if h.wrapDisk != nil {
		disk = h.wrapDisk(disk)
	}
	cfg := replication.Config{
		ID: p.id, Dir: p.disk.dir, FS: disk, Listener: p.port, Dial: p.dial, Logger: p.logger,
		WallClock: func() time.Time { return time.Now().Add(time.Duration(p.skew.Load())) },
	}
	if p.contact != 0 {
		cfg.Join = addressOf(p.contact).String()
	} else {
		cfg.Peers = map[int32]string{}
		for _, id := range h.founderIDs() {
			cfg.Peers[id] = addressOf(id).String()
		}
	}
	if p.host, err = replication.Start(p.running, cfg); err != nil {
		return err
	}
	p.onClose(p.host.Close)
	return h.deployment.open(p)
}

func (p *process) dial(ctx context.Context, _ int32, addr string) (net.Conn, error) {
	conn, err := p.port.dial(ctx, addr)
	if wrap := p.history.wrapConn; err == nil && wrap != nil {
		conn = wrap(conn)
	}
	return conn, err
}

// shutDown has the process hand its leadership over and stop.
func (b *broker) shutDown(downtime time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.downtime = downtime; b.process != nil {
		b.process.stop()
	}
}

// kill ends the process at once. What it has written stays in the page cache.
func (b *broker) kill(downtime time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.killLocked(downtime)
}

func (b *broker) killLocked(downtime time.Duration) {
	b.downtime = downtime
	if p := b.process; p != nil {
		b.disk.Cut()
		p.stop()
		p.die()
		p.port.exit()
	}
}

// cutPower kills the process, and loses or tears what it has not synced. If loseFolder is
// not nil, it runs before the next start.
func (b *broker) cutPower(downtime time.Duration, loseFolder func() error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lostPower = true; loseFolder != nil {
		b.loseFolder = loseFolder
	}
	b.history.network.powerOff(b.id)
	b.killLocked(downtime)
}
