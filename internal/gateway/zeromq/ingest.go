package zeromq

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
	"github.com/raftwood/raftwood/producer"
)

// ingestTimeout outlasts an outage. A PUSH peer cannot hear of a failure, so it is
// held up instead.
const ingestTimeout = 24 * time.Hour

// ingest writes what PUSH peers send.
type ingest struct {
	g       *Gateway
	writer  *writer
	reader  zmtp.ReadAhead
	peers   atomic.Uint32 // how many have connected
	pending atomic.Int64  // messages without a result

	// A message that was read outlasts its connection, and waits until lifetime ends.
	lifetime context.Context
	end      context.CancelFunc
}

func startIngest(ctx context.Context, g *Gateway) (service, error) {
	w, err := newWriter(ctx, g, ingestTimeout)
	if err != nil {
		return nil, err
	}
	in := &ingest{g: g, writer: w}
	in.lifetime, in.end = context.WithCancel(context.Background())
	return in, nil
}

func (in *ingest) serve(ctx context.Context, c *zmtp.Conn) error {
	var parser parser
	lanes := &lanes{peer: in.peers.Add(1) - 1, chosen: map[string]int32{}}
	done := func(_ producer.Result, err error) {
		if err == nil {
			in.g.tally.written.Add(1)
		} else {
			in.g.tally.failed.add(1, "endpoint", "ingest", "peer", c.RemoteAddr(), "cause", err)
		}
		in.pending.Add(-1)
	}
	malformed := func(err error) {
		in.g.tally.malformed.add(1, "endpoint", "ingest", "peer", c.RemoteAddr(), "cause", err)
	}
	return in.reader.Serve(ctx, c, func(frames [][]byte) {
		m, err := parser.parse(frames)
		if err != nil {
			malformed(err)
			return
		}
		in.pending.Add(1)
		if in.lifetime.Err() != nil {
			return // close reports it
		}
		in.writer.send(in.lifetime, m, lanes, done)
	}, malformed)
}

// drain reads on until a lull, so that what peers have sent already is not lost.
func (in *ingest) drain(ctx context.Context) {
	const lull = 100 * time.Millisecond
	defer time.AfterFunc(flushTimeout, in.end) // starts when drain returns
	for before := int64(-1); ; {
		written := in.g.tally.written.Load()
		if written == before && in.pending.Load() == 0 || !notify.Sleep(ctx, lull, nil) {
			return
		}
		before = written
	}
}

func (in *ingest) close() error {
	defer in.end()
	if in.writer.close(in.lifetime); in.pending.Load() > 0 {
		return fmt.Errorf("the cluster has not acknowledged %d messages after %v", in.pending.Load(), flushTimeout)
	}
	return nil
}
