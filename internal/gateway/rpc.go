package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/zmtp"
	"github.com/raftwood/raftwood/producer"
)

const (
	// maxPipelined is how many requests of one peer are read ahead of their replies.
	maxPipelined = 256

	// An envelope holds what routers on the way have added to a request.
	maxEnvelopeFrames = 32
	maxEnvelopeBytes  = 4 << 10
)

// A verb checks a request's arguments, which are valid only during the call, and
// may begin work that need not wait for earlier requests. Its error means that
// the request is malformed.
type verb func(ctx context.Context, s *session, args [][]byte) (answer, error)

// An answer finishes a request, and returns the frames that follow "ok". A
// peer's answers run one at a time, in the order of its requests.
type answer func(ctx context.Context) ([][]byte, error)

var verbs = map[string]verb{
	"produce":    produce,
	"fetch":      fetch,
	"commit":     commit,
	"committed":  committed,
	"partitions": partitions,

	"take":        take,
	"acknowledge": settling("acknowledge", kgo.AckAccept),
	"release":     settling("release", kgo.AckRelease),
	"reject":      settling("reject", kgo.AckReject),
	"renew":       settling("renew", kgo.AckRenew),
}

// rpc answers REQ and DEALER peers.
type rpc struct {
	g        *Gateway
	producer *producer.Producer

	mu         sync.Mutex
	draining   bool
	unanswered sync.WaitGroup // the requests read before draining
}

// A session is one peer, and holds what lasts from one request to the next.
type session struct {
	*rpc
	parser parser // the reader's
	taker  *taker // the answers'; nil before a take
}

type call struct {
	envelope [][]byte
	answer   answer
}

func startRPC(ctx context.Context, g *Gateway) (service, error) {
	p, err := producer.New(ctx, producer.Config{
		Brokers: g.cfg.Brokers, Credentials: g.cfg.Credentials, ClientID: clientID, MaxBatchBytes: g.cfg.MaxMessageBytes,
	})
	return &rpc{g: g, producer: p}, err
}

func (r *rpc) serve(ctx context.Context, c *zmtp.Conn) error {
	s := &session{rpc: r}
	calls := make(chan call, maxPipelined)
	err := duplex(ctx, c,
		func(ctx context.Context) error { return s.read(ctx, c, calls) },
		func(ctx context.Context) error { return s.reply(ctx, c, calls) })
	r.unanswered.Add(-len(calls))
	s.leaveQueue()
	return err
}

func (s *session) read(ctx context.Context, c *zmtp.Conn, calls chan<- call) error {
	for {
		frames, err := c.Recv()
		if err != nil {
			return err
		}
		envelope, request, err := splitEnvelope(frames)
		if err != nil {
			return err
		}
		if !s.admit() {
			<-ctx.Done()
			return nil
		}
		s.g.tally.requests.Add(1)
		finish, err := s.begin(ctx, request)
		if err != nil {
			s.g.tally.malformed.add(1, "endpoint", "rpc", "peer", c.RemoteAddr(), "cause", err)
			finish = func(context.Context) ([][]byte, error) { return nil, badRequest{err} }
		}
		select {
		case calls <- call{envelope, finish}:
		case <-ctx.Done():
			s.unanswered.Done()
			return nil
		}
	}
}

// admit counts a request as unanswered, unless the gateway is stopping.
func (r *rpc) admit() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.draining {
		r.unanswered.Add(1)
	}
	return !r.draining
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

func (s *session) begin(ctx context.Context, request [][]byte) (answer, error) {
	if len(request) == 0 {
		return nil, errors.New("the request is empty")
	}
	if v := verbs[string(request[0])]; v != nil {
		return v(ctx, s, request[1:])
	}
	return nil, fmt.Errorf("unknown verb %.40q; the verbs are %s", request[0], strings.Join(slices.Sorted(maps.Keys(verbs)), ", "))
}

func (s *session) reply(ctx context.Context, c *zmtp.Conn, calls <-chan call) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case call := <-calls:
			status := []byte("ok")
			frames, err := call.answer(ctx)
			if err != nil {
				status, frames = []byte("error"), texts(codeOf(err), err)
			}
			err = c.Send(append(append(call.envelope, status), frames...)...)
			if s.unanswered.Done(); err != nil {
				return err
			}
		}
	}
}

// drain lets the requests under way get their replies.
func (r *rpc) drain(ctx context.Context) {
	r.mu.Lock()
	r.draining = true
	r.mu.Unlock()
	answered, done := context.WithCancel(ctx)
	go func() {
		r.unanswered.Wait()
		done()
	}()
	<-answered.Done()
}

func (r *rpc) close() error {
	closeProducer(r.producer) // a peer with no reply knows that its message is in doubt
	return nil
}

type badRequest struct{ error }

// codeOf sorts errors by what the peer should do.
func codeOf(err error) string {
	_, bad := errors.AsType[badRequest](err)
	switch {
	case bad:
		return "bad-request"
	case errors.Is(err, producer.ErrNotWritten):
		return "not-written"
	case errors.Is(err, producer.ErrUnknown):
		return "maybe-written"
	case errors.Is(err, errNotHeld):
		return "not-held"
	case client.Denied(err):
		return "denied"
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return "not-found"
	case errors.Is(err, kerr.OffsetOutOfRange):
		return "out-of-range"
	case errors.Is(err, context.DeadlineExceeded), client.Transient(err):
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
