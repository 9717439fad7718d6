package kafka

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/client"
)

const (
	// The lean client speaks one version of each request, which every broker since Kafka 2.3 has.
	produceVersion = 7
	fetchVersion   = 11

	maxResponseBytes = 2 * client.MaxBatchBytes
)

// A link is a connection to the leader of some partitions.
type link struct {
	net.Conn
	in         *bufio.Reader
	partitions []int32
	expires    time.Time // of its login, if that has a lifetime
}

// buffers outlive connections, so that a short reading does not measure page faults.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// read decodes the next response, which then points into buffer.
func (l *link) read(buffer *[]byte, into kmsg.Response) error {
	const correlationBytes = 4
	head, err := l.in.Peek(4 + correlationBytes)
	if err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(head)) - correlationBytes
	if size < 0 || size > maxResponseBytes {
		return fmt.Errorf("%s sent a response of %d bytes", l.RemoteAddr(), size)
	}
	_, _ = l.in.Discard(len(head)) // they are buffered
	*buffer = slices.Grow((*buffer)[:0], size)[:size]
	if _, err := io.ReadFull(l.in, *buffer); err != nil {
		return err
	}
	return into.ReadFrom(*buffer)
}

// dial connects to the leaders of some partitions.
func (t *topic) dial(ctx context.Context, partitions []int32) (links []*link, err error) {
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	err = client.Retry(ctx, transient, func() error {
		if links, err = t.dialOnce(ctx, partitions); err != nil {
			hangUp(links)
		}
		return err
	})
	return links, err
}

func (t *topic) dialOnce(ctx context.Context, partitions []int32) (links []*link, err error) {
	// Not through kadm, which may answer from a cache.
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &t.name}}
	meta, err := req.RequestWith(ctx, t.client)
	if err != nil {
		return nil, err
	}
	leaders := map[int32]int32{}
	for _, topic := range meta.Topics {
		for _, p := range topic.Partitions {
			leaders[p.Partition] = p.Leader
		}
	}
	led := map[int32][]int32{}
	for _, p := range partitions {
		if leader, ok := leaders[p]; ok {
			led[leader] = append(led[leader], p)
		}
	}
	linked := 0
	for _, broker := range meta.Brokers {
		if mine := led[broker.NodeID]; len(mine) > 0 {
			l, err := t.connect(ctx, net.JoinHostPort(broker.Host, fmt.Sprint(broker.Port)), mine)
			if err != nil {
				return links, err
			}
			links = append(links, l)
			linked += len(mine)
		}
	}
	if linked < len(partitions) {
		return links, kerr.LeaderNotAvailable
	}
	return links, nil
}

func hangUp(links []*link) {
	for _, l := range links {
		_ = l.Close()
	}
}

func transient(err error) bool {
	return client.Transient(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// stayLinked runs serve on every link until ctx ends or an error lasts. After a
// passing error on any link, it starts over with new links to the leaders of the
// time. That is crude, but leaders rarely move in the lean client's patterns.
func (t *topic) stayLinked(ctx context.Context, partitions []int32, links []*link, serve func(context.Context, *link) error) error {
	for failures := 1; ; failures++ {
		group, session := errgroup.WithContext(ctx)
		for _, l := range links {
			context.AfterFunc(session, func() { _ = l.Close() })
			group.Go(func() error { return l.explain(serve(session, l)) })
		}
		err := group.Wait()
		if ctx.Err() != nil || !transient(err) {
			return err
		}
		time.Sleep(client.Backoff(failures))
		if links, err = t.dial(ctx, partitions); err != nil {
			return err
		}
	}
}
