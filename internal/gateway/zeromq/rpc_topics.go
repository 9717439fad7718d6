package zeromq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/producer"
)

const (
	maxFetchRecords = 10_000
	maxFetchWait    = time.Minute

	// maxFetchPause is how soon a waiting fetch sees a new record.
	maxFetchPause = 50 * time.Millisecond
)

// produce sends at once, so that a peer's pipelined messages share batches.
func produce(ctx context.Context, s session, args [][]byte) (answer, error) {
	m, err := s.parser.parse(args)
	if err != nil {
		return nil, err
	}
	var result producer.Result
	done := make(chan error, 1)
	s.writer.send(ctx, m, nil, func(r producer.Result, err error) {
		if result = r; err == nil {
			s.g.tally.written.Add(1)
		} else {
			s.g.tally.failed.add(1, "endpoint", "rpc", "cause", err)
		}
		done <- err
	})
	return func(ctx context.Context) ([][]byte, error) {
		select {
		case err := <-done:
			return texts(result.Partition, result.Offset), err
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", producer.ErrUnknown, ctx.Err())
		}
	}, nil
}

func partitions(_ context.Context, s session, args [][]byte) (answer, error) {
	a := arguments{usage: "partitions, TOPIC", rest: args}
	topic := a.topic()
	return func(ctx context.Context) ([][]byte, error) {
		count, err := s.g.cluster.partitionCount(ctx, topic, false, clusterTimeout)
		return texts(count), err
	}, a.end()
}

type fetchRequest struct {
	at     place
	offset int64 // or client.ListEnd or client.ListOldest
	wants
}

func fetch(_ context.Context, s session, args [][]byte) (answer, error) {
	a := arguments{usage: "fetch, TOPIC, PARTITION, OFFSET or oldest or end, and any of max=N, wait=DURATION, headers=true", rest: args}
	req := fetchRequest{at: a.place()}
	switch from := a.text("offset"); from {
	case "oldest":
		req.offset = client.ListOldest
	case "end":
		req.offset = client.ListEnd
	default:
		req.offset = a.number("offset", from, 0, math.MaxInt64)
	}
	req.wants = a.wants(wants{limit: 100}, maxFetchRecords)
	return func(ctx context.Context) ([][]byte, error) {
		records, next, err := req.run(ctx, s.g.cluster)
		if err != nil {
			return nil, fmt.Errorf("fetch from %v: %w", req.at, err)
		}
		return req.frames(records, next), nil
	}, a.end()
}

func (f fetchRequest) run(ctx context.Context, c *cluster) (records []*kgo.Record, offset int64, err error) {
	if offset = f.offset; offset < 0 {
		if offset, err = c.edge(ctx, f.at, offset); err != nil {
			return nil, 0, err
		}
	}
	deadline := time.Now().Add(f.wait)
	for tries := 1; ; tries++ {
		records, next, err := c.read(ctx, f.at, offset)
		switch {
		case errors.Is(err, kerr.OffsetOutOfRange):
			return nil, 0, f.outOfRange(ctx, c, offset)
		case err != nil || len(records) > 0:
			return records, next, err
		case next > offset:
			offset = next
		case !time.Now().Before(deadline):
			return nil, offset, nil
		case !notify.Sleep(ctx, min(client.Backoff(tries), maxFetchPause, time.Until(deadline)), nil):
			return nil, 0, ctx.Err()
		}
	}
}

func (f fetchRequest) outOfRange(ctx context.Context, c *cluster, offset int64) error {
	oldest, oldestErr := c.edge(ctx, f.at, client.ListOldest)
	end, endErr := c.edge(ctx, f.at, client.ListEnd)
	if oldestErr != nil || endErr != nil {
		return kerr.OffsetOutOfRange
	}
	return kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is not between the oldest, %d, and the end, %d", offset, oldest, end)
}

// frames returns the offset to fetch next, and then the records. They stop at
// fetchBytes, which compressed batches can exceed many times.
func (f fetchRequest) frames(records []*kgo.Record, next int64) [][]byte {
	frames, size := [][]byte{nil}, 0
	for i, r := range records {
		if i == f.limit || size >= fetchBytes {
			next = r.Offset
			break
		}
		start := len(frames)
		frames = f.appendRecord(append(frames, strconv.AppendInt(nil, r.Offset, 10)), r)
		for _, frame := range frames[start:] {
			size += len(frame)
		}
	}
	frames[0] = strconv.AppendInt(nil, next, 10)
	return frames
}
