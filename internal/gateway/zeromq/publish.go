package zeromq

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

const (
	// subscriberBytes is above one fetch, so a burst costs a quick peer nothing.
	subscriberBytes = 32 << 20

	maxSubscriptions = 10_000 // of one peer
)

// prefixes counts the subscriptions to each prefix.
type prefixes map[string]int

func (p prefixes) match(topic string) bool {
	for end := range len(topic) + 1 {
		if _, ok := p[topic[:end]]; ok {
			return true
		}
	}
	return false
}

type subscriber struct {
	addr     net.Addr
	outbox   *outbox
	prefixes prefixes // guarded by publisher.mu
}

// publisher sends live records to SUB peers.
type publisher struct {
	g    *Gateway
	tail *tail

	mu          sync.Mutex
	subscribers map[*subscriber]struct{}
}

func startPublisher(ctx context.Context, g *Gateway) (service, error) {
	p := &publisher{g: g, subscribers: map[*subscriber]struct{}{}}
	var err error
	p.tail, err = startTail(ctx, g, p.wanted, p.publish)
	return p, err
}

func (p *publisher) serve(ctx context.Context, c *zmtp.Conn) error {
	s := &subscriber{addr: c.RemoteAddr(), outbox: newOutbox(p.g.cfg.HighWaterMark, subscriberBytes), prefixes: prefixes{}}
	p.mu.Lock()
	p.subscribers[s] = struct{}{}
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.subscribers, s)
	}()
	return duplex(ctx, c,
		func(context.Context) error { return p.listen(c, s) },
		func(ctx context.Context) error { return s.outbox.writeLoop(ctx, c) })
}

// listen keeps a peer's subscriptions. Each needs a cancel of its own (RFC 37).
//
// libzmq sends every repeat, but only the last cancel. Such a prefix then stays
// here, and the SUB socket filters its records out.
func (p *publisher) listen(c *zmtp.Conn, s *subscriber) error {
	for {
		frames, err := c.Recv()
		if err != nil {
			return err
		}
		if len(frames) != 1 || len(frames[0]) == 0 || frames[0][0] > 1 {
			p.g.tally.malformed.add(1, "endpoint", "publish", "peer", s.addr, "cause", "it is not a subscription")
			continue
		}
		subscribe, prefix := frames[0][0] == 1, frames[0][1:]
		if len(prefix) > topic.MaxNameBytes {
			continue // it matches no topic
		}
		p.mu.Lock()
		if subscribe {
			s.prefixes[string(prefix)]++
		} else if s.prefixes[string(prefix)]--; s.prefixes[string(prefix)] <= 0 {
			delete(s.prefixes, string(prefix))
		}
		count := len(s.prefixes)
		p.mu.Unlock()
		if count > maxSubscriptions {
			return fmt.Errorf("the peer has subscribed to more than %d prefixes", maxSubscriptions)
		}
		notify.Poke(p.tail.changed)
	}
}

// wanted returns the subscriptions of all peers.
func (p *publisher) wanted() prefixes {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := prefixes{}
	for s := range p.subscribers {
		for prefix := range s.prefixes {
			all[prefix]++
		}
	}
	return all
}

func (p *publisher) publish(topic string, records []*kgo.Record) {
	deliveries := make([]*delivery, len(records))
	for i, r := range records {
		deliveries[i] = newDelivery(topic, r.Key, r.Value)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.subscribers {
		if !s.prefixes.match(topic) {
			continue
		}
		taken := s.outbox.offer(deliveries...)
		p.g.tally.published.Add(int64(taken))
		if dropped := len(deliveries) - taken; dropped > 0 {
			p.g.tally.dropped.add(dropped, "peer", s.addr, "topic", topic, "records", dropped)
		}
	}
}

func (*publisher) drain(context.Context) {}

func (p *publisher) close() error {
	p.tail.close()
	return nil
}
