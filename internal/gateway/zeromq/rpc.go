package zeromq

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
	"github.com/raftwood/raftwood/producer"
)

const (
	// produceTimeout is how long a message may wait its turn, and then be retried.
	produceTimeout = 30 * time.Second

	// An envelope holds what routers on the way have added to a request.
	maxEnvelopeFrames = 32
	maxEnvelopeBytes  = 4 << 10
)

// A verb checks a request's arguments, which are valid only during the call, and
// may begin work that need not wait for earlier requests. Its error means that
// the request is malformed.
type verb func(ctx context.Context, s session, args [][]byte) (answer, error)

// An answer finishes a request, and returns the frames that follow "ok". The
// answers of a session run one at a time, in the order of its requests.
type answer func(ctx context.Context) ([][]byte, error)

var verbs = map[string]verb{
	"produce":    produce,
	"fetch":      fetch,
	"commit":     commit,
	"committed":  committed,
	"partitions": partitions,

	"take":        take,
	"acknowledge": ackVerb("acknowledge", kgo.AckAccept),
	"release":     ackVerb("release", kgo.AckRelease),
	"reject":      ackVerb("reject", kgo.AckReject),
	"renew":       ackVerb("renew", kgo.AckRenew),
}

// unordered lists the verbs that wait for records or serve a worker. They have no
// order among sessions, so that no session waits for another's.
var unordered = []string{"fetch", "take", "acknowledge", "release", "reject", "renew"}

// rpc answers REQ and DEALER peers.
type rpc struct {
	g      *Gateway
	writer *writer

	// A session behind a proxy can cost what a peer does, so these have as many
	// places as the endpoint has for peers.
	asides, takers chan struct{}

	draining   atomic.Bool
	unanswered *semaphore.Weighted // each request holds a unit until its reply, and drain takes all
}

// A caller is one connection, and holds what lasts from one request to the next.
type caller struct {
	*rpc
	parser parser // the reader's
	takers takers
}

// A session is the requests of a connection that have one envelope.
type session struct {
	*caller
	id string
}

// sessionID is empty if no router has added to the envelope.
func sessionID(envelope [][]byte) string {
	var id []byte
	for _, frame := range envelope[:max(len(envelope)-1, 0)] {
		id = append(binary.AppendUvarint(id, uint64(len(frame))), frame...)
	}
	return string(id)
}

// routed reports whether a session can end while its connection lasts.
func routed(id string) bool { return id != "" }

func startRPC(ctx context.Context, g *Gateway) (service, error) {
	w, err := newWriter(ctx, g, produceTimeout)
	return &rpc{
		g: g, writer: w, unanswered: semaphore.NewWeighted(math.MaxInt64),
		asides: make(chan struct{}, g.cfg.MaxPeers), takers: make(chan struct{}, g.cfg.MaxPeers),
	}, err
}

func (r *rpc) serve(ctx context.Context, c *zmtp.Conn) error {
	peer := &caller{rpc: r, takers: takers{g: r.g, extra: r.takers}}
	calls := newSchedule(r.asides)
	ctx, fail := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { c.Close() })
	fail(peer.read(ctx, c, calls, fail))
	calls.wait()
	peer.takers.close()
	return context.Cause(ctx)
}

// read starts each request. A reply that cannot be sent calls fail.
func (p *caller) read(ctx context.Context, c *zmtp.Conn, calls *schedule, fail func(error)) error {
	for {
		frames, err := c.Recv()
		if err != nil {
			return err
		}
		envelope, request, err := splitEnvelope(frames)
		if err != nil {
			return err
		}
		if p.draining.Load() || !p.unanswered.TryAcquire(1) {
			<-ctx.Done()
			return nil
		}
		p.g.tally.requests.Add(1)
		s := session{p, sessionID(envelope)}
		finish, err := s.begin(ctx, request)
		if err != nil {
			p.g.tally.malformed.add(1, "endpoint", "rpc", "peer", c.RemoteAddr(), "cause", err)
			finish = func(context.Context) ([][]byte, error) { return nil, codedError{"bad-request", err} }
		}
		calls.start(s.id, err == nil && slices.Contains(unordered, string(request[0])), func() {
			defer p.unanswered.Release(1)
			if ctx.Err() != nil {
				return
			}
			if err := c.Send(append(envelope, reply(finish(ctx))...)...); err != nil {
				fail(err)
			}
		})
	}
}

func reply(results [][]byte, err error) [][]byte {
	if err != nil {
		return texts("error", codeOf(err), err)
	}
	return append([][]byte{[]byte("ok")}, results...)
}

// splitEnvelope copies the frames up to the first empty one. A DEALER may send
// none, and then an empty frame is an argument.
func splitEnvelope(frames [][]byte) (envelope, request [][]byte, err error) {
	end := 1 + slices.IndexFunc(frames, func(frame []byte) bool { return len(frame) == 0 })
	if end > 2 && verbs[string(frames[0])] != nil {
		end = 0
	}
	size := 0
	for _, frame := range frames[:end] {
		if size += len(frame); size > maxEnvelopeBytes || end > maxEnvelopeFrames {
			return nil, nil, fmt.Errorf("an envelope has at most %d frames and %d bytes", maxEnvelopeFrames, maxEnvelopeBytes)
		}
		envelope = append(envelope, bytes.Clone(frame))
	}
	return envelope, frames[end:], nil
}

func (s session) begin(ctx context.Context, request [][]byte) (answer, error) {
	if len(request) == 0 {
		return nil, errors.New("the request is empty")
	}
	if v := verbs[string(request[0])]; v != nil {
		return v(ctx, s, request[1:])
	}
	return nil, fmt.Errorf("unknown verb %.40q; the verbs are %s", request[0], strings.Join(slices.Sorted(maps.Keys(verbs)), ", "))
}

// drain lets the requests under way get their replies.
func (r *rpc) drain(ctx context.Context) {
	r.draining.Store(true)
	_ = r.unanswered.Acquire(ctx, math.MaxInt64) // the shutdown goes on either way
}

func (r *rpc) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	r.writer.close(ctx) // a peer with no reply knows that its message is in doubt
	return nil
}

// A codedError is one that the gateway itself finds, with the code for its reply.
type codedError struct {
	code string
	error
}

// codeOf sorts errors by what the peer should do.
func codeOf(err error) string {
	own, coded := errors.AsType[codedError](err)
	switch {
	case coded:
		return own.code
	case errors.Is(err, producer.ErrNotWritten):
		return "not-written"
	case errors.Is(err, producer.ErrUnknown):
		return "maybe-written"
	case client.Denied(err):
		return "denied"
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return "not-found"
	case errors.Is(err, kerr.OffsetOutOfRange):
		return "out-of-range"
	case outage(err):
		return "unavailable"
	}
	return "refused"
}

// texts returns each value as a frame.
func texts(values ...any) [][]byte {
	frames := make([][]byte, len(values))
	for i, v := range values {
		frames[i] = fmt.Append(nil, v)
	}
	return frames
}
