package replication

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/raftwood/raftwood/internal/mesh"
)

// peerCalls makes and answers calls between brokers, and limits their rate.
type peerCalls struct {
	self     int32
	mesh     *mesh.Mesh
	copyRate *rate.Limiter
	syncTime func() time.Duration // of this broker's disk

	services       sync.Map // name to serviceFunc
	appendLimiters sync.Map // node to *appendLimiter
}

const maxRequestBytes = 16 << 20

type serviceFunc = func(ctx context.Context, from int32, request []byte) ([]byte, error)

// call is Host.Call on the given lane.
func (p *peerCalls) call(ctx context.Context, lane mesh.Lane, node int32, service string, request []byte) ([]byte, error) {
	if len(request) > maxRequestBytes {
		return nil, fmt.Errorf("a request of %d bytes is over the limit of %d", len(request), maxRequestBytes)
	}
	head := append(append([]byte(service), 0), request...)
	if node == p.self {
		return p.serveService(ctx, node, head)
	}
	return p.mesh.Call(ctx, node, lane, callService, head)
}

func (p *peerCalls) serveService(ctx context.Context, from int32, head []byte) ([]byte, error) {
	service, request, _ := bytes.Cut(head, []byte{0})
	fn, ok := p.services.Load(string(service))
	if !ok {
		return nil, fmt.Errorf("broker %d does not serve %q yet", p.self, service)
	}
	return fn.(serviceFunc)(ctx, from, bytes.Clone(request))
}

// ask makes a call about a group.
func (p *peerCalls) ask(ctx context.Context, node int32, lane mesh.Lane, kind uint8, head []byte, body ...[]byte) (peerStatus, error) {
	if lane == mesh.Control {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.controlTimeout())
		defer cancel()
	}
	return readStatus(p.mesh.Call(ctx, node, lane, kind, head, body...))
}

// throttle waits until the copy rate allows the pieces to be sent.
func (p *peerCalls) throttle(ctx context.Context, pieces ...[]byte) error {
	size := 0
	for _, piece := range pieces {
		size += len(piece) + entryHeaderBytes
	}
	return pace(ctx, p.copyRate, size)
}

// pace waits until limiter allows bytes, which may exceed its burst. It asks for at most a
// second's worth at a time, so that a new limit soon applies.
func pace(ctx context.Context, limiter *rate.Limiter, bytes int) error {
	for bytes > 0 {
		step := max(1, int(min(limiter.Limit(), rate.Limit(min(bytes, limiter.Burst())))))
		if err := limiter.WaitN(ctx, step); err != nil {
			return err
		}
		bytes -= step
	}
	return nil
}

// askAll runs ask for all the nodes at once, and yields the answers as they come. If the caller stops
// early, the calls that remain are cancelled.
func askAll[T any](ctx context.Context, nodes []int32, ask func(context.Context, int32) T) iter.Seq2[int32, T] {
	type answer struct {
		node  int32
		value T
	}
	return func(yield func(int32, T) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		answers := make(chan answer, len(nodes))
		for _, node := range nodes {
			go func() { answers <- answer{node, ask(ctx, node)} }()
		}
		for range nodes {
			if a := <-answers; !yield(a.node, a.value) {
				return
			}
		}
	}
}

// askStatus asks a broker for the status of its replica of a group.
func (p *peerCalls) askStatus(ctx context.Context, node int32, group GroupID) (peerStatus, error) {
	return p.ask(ctx, node, mesh.Control, callStatus, pack(nil, &envelope{Group: group}))
}

// controlTimeout bounds a call on the control lane. The callee may sync a vote, and make a
// call of its own.
func (p *peerCalls) controlTimeout() time.Duration { return timeoutOn(p.mesh, controlTimeout, 3) }

// rankDelay is how long a replica delays its campaign for each replica that ranks before it.
func (p *peerCalls) rankDelay() time.Duration { return timeoutOn(p.mesh, 500*time.Millisecond, 3) }

// transferTimeout bounds how long a leadership transfer can keep a group from taking writes. After it, the
// leader serves again.
func (p *peerCalls) transferTimeout() time.Duration { return timeoutOn(p.mesh, 2*time.Second, 10) }

func timeoutOn(m *mesh.Mesh, base time.Duration, roundTrips int) time.Duration {
	return base + time.Duration(roundTrips)*m.LongestRoundTrip()
}

// Handle makes fn answer the calls that any broker makes to service. fn owns
// the request.
func (h *Host) Handle(service string, fn func(ctx context.Context, from int32, request []byte) ([]byte, error)) {
	h.peers.services.Store(service, fn)
}

// Call sends a request of up to 16 MiB to a broker's service, this broker's
// included. Another broker's error arrives as text only.
func (h *Host) Call(ctx context.Context, node int32, service string, request []byte) ([]byte, error) {
	return h.peers.call(ctx, mesh.Data, node, service, request)
}

// Timeout returns how long to wait for work that takes up to base on a fast network, and needs a number of
// round trips between brokers. It uses the round trip to the slowest live peer.
func (h *Host) Timeout(base time.Duration, roundTrips int) time.Duration {
	return timeoutOn(h.mesh, base, roundTrips)
}
