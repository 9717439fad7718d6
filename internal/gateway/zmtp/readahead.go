package zmtp

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
)

const (
	// A peer is read freely while less than ownBytes of its messages wait, or less
	// than sharedBytes of all peers'.
	ownBytes    = 2 * bufferBytes
	sharedBytes = 16 << 20

	// roundBytes is more than two kernels hold of one connection, so a round
	// reaches the end of a peer that has closed.
	roundBytes = 16 << 20

	// maxAheadBytes limits what waits of all peers, and maxSilentBytes what waits
	// of one that has sent no PING.
	maxAheadBytes  = 256 << 20
	maxSilentBytes = 48 << 20

	// The reader has caught up with a peer if nothing comes for a lull between
	// messages, or if calmReads in a row empty the socket and end with a message.
	lull      = 5 * time.Millisecond
	calmReads = 3

	// These bound how long a peer's PINGs may go unread.
	minRoundGap = reassureInterval / 2
	maxRoundGap = time.Second
)

var errReset = errors.New("the connection was reset, so the last messages that the peer sent may be lost")

// ReadAhead serves peers that only send, and may close as soon as they have sent.
// Its zero value is ready, and its peers share its limits.
//
// libzmq closes its socket once the kernel has its last message. If anything
// reaches that socket, the kernel resets the connection and discards what it has
// not yet sent. So a PONG is safe only when nothing is on its way. Yet a peer that
// gets no PONG hangs up, and drops the messages that it was in the middle of.
//
// Under back-pressure we therefore read in rounds, each until we have caught up
// with the peer or found its end, and answer after that. A PONG goes out unsafely
// only if it is overdue, because the limits or the network allow no round in time.
type ReadAhead struct {
	bytes    atomic.Int64 // of all inboxes
	skipping sync.Mutex   // see Conn.skipping
}

// Serve passes each of the peer's messages to handle, which may block. Frames are
// valid during the call. A message beyond the limits is passed over, and skipped is
// told, from another goroutine.
//
// Serve returns once the connection or ctx has ended and all that was read is
// handled. The caller must close the connection when ctx ends.
func (r *ReadAhead) Serve(ctx context.Context, c *Conn, handle func(frames [][]byte), skipped func(error)) error {
	in := &inbox{shared: r, c: c, filled: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
	c.skipping, c.onPing = &r.skipping, func(echo []byte) { in.owed, in.echo = true, echo }
	c.source.paced = func(p []byte) (int, error) { return in.read(ctx, p) }
	ended := make(chan error, 1)
	go func() { ended <- in.fill(skipped) }()
	for {
		select {
		case <-in.filled:
			in.empty(handle)
		case err := <-ended:
			in.empty(handle)
			return err
		}
	}
}

// An inbox holds the messages that were read ahead of one peer.
type inbox struct {
	shared        *ReadAhead
	c             *Conn
	bytes         atomic.Int64 // of the chunks that are not handled yet
	filled, freed chan struct{}

	mu     sync.Mutex
	chunks [][]byte // each message as its number of frames, and each of those after its length

	// The rest belongs to the goroutine that reads.
	next   []byte    // the chunk being made
	short  bool      // the last read emptied the socket
	calm   int       // how many reads in a row did so, and ended with a message
	behind time.Time // since when a PING may have waited; zero if we have caught up
	round  int       // the bytes left to read in this round
	owed   bool      // a PING is unanswered
	echo   []byte    // its context
	reset  bool      // a write found the connection reset
}

func (in *inbox) fill(skipped func(error)) error {
	defer in.publish()
	for {
		frames, err := in.c.Recv()
		switch {
		case errors.Is(err, errSkipped):
			skipped(err)
			continue
		case errors.Is(err, syscall.ECONNRESET), err != nil && in.reset:
			return errReset
		case err != nil:
			return err
		}
		in.next = binary.AppendUvarint(in.next, uint64(len(frames)))
		for _, frame := range frames {
			in.next = append(binary.AppendUvarint(in.next, uint64(len(frame))), frame...)
		}
	}
}

// publish hands over the messages that have come since the last read.
func (in *inbox) publish() {
	if len(in.next) == 0 {
		return
	}
	chunk := bytes.Clone(in.next)
	if in.next = in.next[:0]; cap(in.next) > 2*bufferBytes {
		in.next = nil
	}
	in.count(weight(chunk))
	in.mu.Lock()
	in.chunks = append(in.chunks, chunk)
	in.mu.Unlock()
	notify.Poke(in.filled)
}

// weight is the memory that a chunk takes, with its place in the queue.
func weight(chunk []byte) int64 { return int64(cap(chunk)) + 48 }

func (in *inbox) count(bytes int64) {
	in.bytes.Add(bytes)
	in.shared.bytes.Add(bytes)
}

// empty handles the chunks that wait.
func (in *inbox) empty(handle func([][]byte)) {
	in.mu.Lock()
	chunks := in.chunks
	in.chunks = nil
	in.mu.Unlock()
	var frames [][]byte
	for i, rest := range chunks {
		number := func() int {
			n, size := binary.Uvarint(rest)
			rest = rest[size:]
			return int(n)
		}
		for len(rest) > 0 {
			frames = frames[:0]
			for range number() {
				size := number()
				frames, rest = append(frames, rest[:size:size]), rest[size:]
			}
			handle(frames)
		}
		in.count(-weight(chunks[i]))
		chunks[i] = nil
		notify.Poke(in.freed)
	}
}

// read is each read of the socket. All that came before it has been parsed.
func (in *inbox) read(ctx context.Context, p []byte) (int, error) {
	source := &in.c.source
	in.publish()
	if in.calm++; !in.short || !source.between {
		in.calm = 0
	}
	switch {
	case in.calm >= calmReads:
		in.answer()
	case in.behind.IsZero():
		in.behind = time.Now()
	case in.short:
		in.answerIfOverdue()
	}
	if err := in.awaitRoom(ctx); err != nil {
		return 0, err
	}
	for since := time.Now(); ; {
		var wake time.Time
		switch {
		case source.between && !in.behind.IsZero():
			wake = time.Now().Add(lull)
		case !source.between && in.c.pulse.count > 0:
			wake = time.Now().Add(minRoundGap)
		}
		n, err := source.readUntil(p, since, wake)
		switch {
		case !errors.Is(err, errWoken):
			in.short = n < len(p)
			if in.round > 0 {
				if in.round -= n; in.round <= 0 {
					in.calm, in.round = 0, 0
					in.answer() // the peer was still there when the round began
				}
			}
			return n, err
		case source.between:
			in.answer()
		default:
			in.answerIfOverdue()
		}
	}
}

// awaitRoom waits until the socket may be read, and starts a round if one is due.
func (in *inbox) awaitRoom(ctx context.Context) error {
	for {
		own, all := in.bytes.Load(), in.shared.bytes.Load()
		if in.round == 0 && !in.behind.IsZero() && time.Since(in.behind) >= in.roundGap() &&
			all+roundBytes <= maxAheadBytes && (in.c.pulse.count > 0 || own+roundBytes <= maxSilentBytes) {
			in.round = roundBytes
		}
		if own < ownBytes || all < sharedBytes || in.round > 0 && all < maxAheadBytes {
			return nil
		}
		if in.calm = 0; in.behind.IsZero() {
			in.behind = time.Now()
		}
		in.answerIfOverdue()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-in.freed:
		case <-time.After(minRoundGap / 2):
		}
	}
}

// roundGap is how long we stay behind before a round. A peer is taken to wait at
// least its interval for a PONG, as libzmq does by default. If it has sent no
// PING, that is longer than the connection had lasted when we fell behind.
func (in *inbox) roundGap() time.Duration {
	pulse := &in.c.pulse
	if pulse.count == 0 {
		return max(in.behind.Sub(pulse.opened), minRoundGap)
	}
	return min(max(pulse.interval/3, minRoundGap), maxRoundGap)
}

// answer follows catching up with the peer.
func (in *inbox) answer() {
	if in.owed {
		in.pong()
	}
	in.behind, in.round = time.Time{}, 0
}

func (in *inbox) answerIfOverdue() {
	if in.c.pulse.count > 0 && !in.behind.IsZero() && time.Since(in.behind) >= 2*in.roundGap() {
		in.pong()
		in.behind = time.Now()
	}
}

// pong carries on if the write fails, since messages may still wait to be read.
func (in *inbox) pong() {
	in.reset = errors.Is(in.c.sendCommand("PONG", in.echo), syscall.ECONNRESET)
	in.owed, in.echo = false, nil
}
