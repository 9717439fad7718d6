package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/bench/internal/local"
)

const timeout = 30 * time.Second

// streams is a topic: one stream for each partition, with its name as its subject.
type streams struct {
	spec    load.Spec
	admin   jetstream.JetStream
	names   []string
	leaders []string // the address of each stream's leader
}

func connect(urls string) (jetstream.JetStream, error) {
	conn, err := nats.Connect(urls)
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn, jetstream.WithDefaultTimeout(timeout),
		jetstream.WithPublishAsyncTimeout(timeout), jetstream.WithPublishAsyncMaxPending(1<<20))
}

func (c *cluster) Open(ctx context.Context, s *load.Spec) (load.Topic, error) {
	s.Client, s.Replicas = cmp.Or(s.Client, "fast"), cmp.Or(s.Replicas, local.Nodes)
	switch {
	case publishers[s.Client] == nil:
		return nil, fmt.Errorf("the client for NATS must be fast or async, not %q", s.Client)
	case !slices.Contains([]string{load.Produce, load.Consume, load.EndToEnd, load.FanOut}, s.Pattern):
		return nil, fmt.Errorf("the NATS agent does not run the %s pattern", s.Pattern)
	case s.Acks != "all" || s.Compression != "none" || len(s.Settings) > 0:
		return nil, errors.New("the NATS agent takes only acks=all, no compression and no topic settings")
	}
	admin, err := connect(c.urls)
	if err != nil {
		return nil, err
	}
	t, prefix := &streams{spec: *s, admin: admin}, nuid.Next()
	for partition := range s.Partitions {
		if err := t.create(ctx, fmt.Sprint(prefix, "-", partition), strings.Split(c.urls, ",")); err != nil {
			return nil, errors.Join(fmt.Errorf("create a stream: %w", err), load.Discard(ctx, t))
		}
	}
	return t, nil
}

func (t *streams) create(ctx context.Context, name string, addrs []string) error {
	const noPeers = 10005 // a new cluster's leader has yet to hear from the others
	config := jetstream.StreamConfig{Name: name, Replicas: t.spec.Replicas, AllowBatchPublish: t.spec.Client == "fast"}
	for end := time.Now().Add(timeout); ; time.Sleep(50 * time.Millisecond) {
		stream, err := t.admin.CreateStream(ctx, config)
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == noPeers && time.Now().Before(end) {
			continue
		}
		if err != nil {
			return err
		}
		node := 1
		if group := stream.CachedInfo().Cluster; group != nil {
			_, _ = fmt.Sscanf(group.Leader, "node-%d", &node) // any server would do, at the cost of a hop
		}
		t.names, t.leaders = append(t.names, name), append(t.leaders, addrs[node-1])
		return nil
	}
}

// links holds a client's connections, by address.
type links map[string]jetstream.JetStream

func (t *streams) dial() (links, error) {
	l := links{}
	for _, addr := range t.leaders {
		if l[addr] == nil {
			js, err := connect(addr)
			if err != nil {
				l.Close()
				return nil, err
			}
			l[addr] = js
		}
	}
	return l, nil
}

func (l links) Close() {
	for _, js := range l {
		js.Conn().Close()
	}
}

func (t *streams) Ends(ctx context.Context) (ends []int64, err error) {
	for _, name := range t.names {
		stream, err := t.admin.Stream(ctx, name)
		if err != nil {
			return nil, err
		}
		ends = append(ends, int64(stream.CachedInfo().State.LastSeq))
	}
	return ends, nil
}

func (t *streams) Delete(ctx context.Context) (err error) {
	defer t.admin.Conn().Close()
	for _, name := range t.names {
		err = errors.Join(err, t.admin.DeleteStream(ctx, name))
	}
	return err
}

// A receiver reads with ordered consumers, which need no acknowledgements.
type receiver struct {
	links
	consumers map[int]jetstream.Consumer // by partition
}

func (t *streams) Receiver(ctx context.Context, _, member int) (load.Receiver, error) {
	l, err := t.dial()
	if err != nil {
		return nil, err
	}
	r := &receiver{l, map[int]jetstream.Consumer{}}
	for p := member; p < len(t.names); p += t.spec.Consumers {
		if r.consumers[p], err = l[t.leaders[p]].OrderedConsumer(ctx, t.names[p], jetstream.OrderedConsumerConfig{}); err != nil {
			l.Close()
			return nil, err
		}
	}
	return r, nil
}

func (r *receiver) Receive(ctx context.Context, newTap func() *load.Tap) error {
	const pullBytes = 16 << 20
	group, ctx := errgroup.WithContext(ctx)
	for partition, consumer := range r.consumers {
		group.Go(func() error {
			messages, err := consumer.Messages(jetstream.PullMaxBytes(pullBytes))
			if err != nil {
				return err
			}
			defer context.AfterFunc(ctx, messages.Stop)()
			// Counting messages spares parsing each one's metadata for its sequence number.
			for tap, read := newTap(), int64(1); ; read++ {
				message, err := messages.Next()
				if ctx.Err() != nil {
					return nil
				}
				if err != nil {
					return err
				}
				tap.Begin(partition)
				tap.Record(message.Data())
				tap.Done(read)
			}
		})
	}
	return group.Wait()
}
