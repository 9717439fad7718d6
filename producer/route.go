package producer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// A route takes the sends for one topic name to kgo, which writes to a topic by
// its id. When the topic is deleted and made again, kgo fails every send to the
// name. The route then holds those and all later ones, has kgo learn the new
// topic, and passes them on in their order. It holds them likewise while it looks
// the topic up or creates it. Producer.mu guards it.
type route struct {
	topic    string
	staging  bool
	lookedUp bool           // or else it is, before kgo gets another send
	id       client.TopicID // looked up before kgo got the sends, so never that of a later topic
	resultID string         // id as results carry it
	holding  bool           // reopen is running
	held     []*send
	sending  sync.WaitGroup // the sends that kgo has

	lane         *lane // nil until its first replacement
	replacements int

	// lacking is set from the time that kgo lacks a send's partition until it has
	// caught up, so that no later send to that partition overtakes.
	lacking atomic.Bool

	idPartitions atomic.Int32 // of a staging topic; 0 until a message with an id needs it
}

// routeTo returns the route for a topic. The caller holds mu.
func (p *Producer) routeTo(topic string) *route {
	r := p.routes[topic]
	if r == nil {
		r = &route{topic: topic}
		_, r.staging = delaymsg.Target(topic)
		p.routes[topic] = r
	}
	return r
}

// needsLookup reports whether r's sends must wait for its topic to be created, or for
// the id by which they can be cancelled and a replacement confirmed. The caller holds mu.
func (p *Producer) needsLookup(r *route) bool {
	return !r.lookedUp && !p.cfg.transactional && p.cfg.Acks != Ack0
}

// dispatch gives an admitted send to kgo, now or once its route is open.
func (p *Producer) dispatch(s *send) {
	p.mu.Lock()
	r := p.routeTo(s.record.Topic)
	p.dispatched++
	s.route, s.number = r, p.dispatched
	if r.holding || p.needsLookup(r) {
		p.hold(s)
		p.mu.Unlock()
		return
	}
	r.enter(s)
	cl := p.clientOf(r)
	p.mu.Unlock()
	cl.Produce(s.window.deadline, &s.record, p.finished)
}

func (r *route) enter(s *send) {
	s.refusal, s.batched, s.misplaced, s.topicID = nil, false, nil, r.resultID
	r.sending.Add(1)
}

// returned is kgo's callback.
func (p *Producer) returned(record *kgo.Record, err error) {
	s := sendOf(record)
	defer s.route.sending.Done()
	if err != nil { // the count may be that of an earlier topic
		s.route.idPartitions.Store(0)
	}
	// A transaction aborts instead: what it wrote to an old topic is gone, and a send
	// that was held could outlast it.
	if err == nil || p.cfg.transactional ||
		s.misplaced == nil && !errors.Is(err, kerr.UnknownTopicID) && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		p.finish(s, err)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.refusal = err
	p.hold(s)
}

func refused(s *send) bool { return s.refusal != nil }

// hold keeps s back for reopen. The caller holds mu.
func (p *Producer) hold(s *send) {
	r := s.route
	if r.held = append(r.held, s); !r.holding {
		r.holding = true
		go p.reopen(r)
	}
}

// reopen passes on or fails all that r holds. Every held send is in a window, so
// Close waits for it.
func (p *Producer) reopen(r *route) {
	for open := false; !open; {
		p.mu.Lock()
		drain := p.needsLookup(r) || slices.ContainsFunc(r.held, refused)
		p.mu.Unlock()
		if drain { // sends that came before the refused ones may be refused too
			r.sending.Wait()
		}

		p.mu.Lock()
		if !drain && slices.ContainsFunc(r.held, refused) {
			p.mu.Unlock()
			continue
		}
		held := r.held
		r.held = nil
		p.mu.Unlock()
		slices.SortFunc(held, func(a, b *send) int { return cmp.Compare(a.number, b.number) })
		if drain {
			held = p.prepare(r, p.checkPlaces(r, held))
		}
		open = p.release(r, held)
	}
}

// prepare removes the cause for which sends were held. It fails those for which it
// cannot, and returns the rest. kgo has none of r's sends.
func (p *Producer) prepare(r *route, sends []*send) []*send {
	if len(sends) == 0 {
		return nil
	}
	// If kgo has buffered none of them, it may not know the topic, and a probe would wait.
	known := slices.ContainsFunc(sends, func(s *send) bool { return refused(s) && (s.batched || errors.Is(s.refusal, kerr.UnknownTopicID)) })
	givenUp := known && errors.Is(p.probe(r, 0), kerr.UnknownTopicID)
	p.mu.Lock()
	r.lookedUp = r.lookedUp && !slices.ContainsFunc(sends, refused)
	lookUp, former := p.needsLookup(r), r.id
	p.mu.Unlock()

	// A broker that lags can make kgo give up a topic that is still there.
	var deleted, remains bool
	var err error
	if lookUp && former != (client.TopicID{}) {
		deleted, err = client.Deleted(sends[0].window.deadline, p.client, former)
		remains = !deleted
	}
	if err == nil && (givenUp || deleted) {
		err = p.startAfresh(r)
	}
	if err != nil {
		return p.failEach(sends, func(*send) error { return err })
	}
	if lookUp {
		id := former
		if !remains {
			if id, sends = p.identify(r.topic, former, sends); deleted && r.staging {
				sends = p.placeAgain(r, sends)
			}
		}
		p.mu.Lock()
		if r.id, r.lookedUp = id, len(sends) > 0; r.staging {
			r.resultID = client.FormatTopicID(id)
		}
		p.mu.Unlock()
	}
	// Sending again stores nothing twice if the topic is another, or if none was written.
	mayBeWritten := func(s *send) bool { return refused(s) && errors.Is(p.attemptTracker.verdict(s, s.refusal), ErrUnknown) }
	if deleted || givenUp && (!remains || !slices.ContainsFunc(sends, mayBeWritten)) {
		return sends
	}
	return p.failEach(sends, func(s *send) error { return s.refusal })
}

// release gives kgo the sends, and opens r unless it has held more meanwhile.
func (p *Producer) release(r *route, sends []*send) (open bool) {
	p.mu.Lock()
	for _, s := range sends {
		r.enter(s)
	}
	p.mu.Unlock()
	p.attemptTracker.buffering.RLock()
	for _, s := range sends {
		p.clientOf(r).Produce(s.window.deadline, &s.record, p.finished)
	}
	p.attemptTracker.buffering.RUnlock()

	p.mu.Lock()
	defer p.mu.Unlock()
	r.holding = len(r.held) > 0
	return !r.holding
}

// checkPlaces fails the sends that name a partition which the topic lacks, and
// returns the rest. kgo's count of partitions may be that of an earlier time.
func (p *Producer) checkPlaces(r *route, sends []*send) []*send {
	first := slices.IndexFunc(sends, func(s *send) bool { return s.misplaced != nil })
	if first < 0 {
		return sends
	}
	defer r.lacking.Store(false)
	ctx := sends[first].window.deadline
	topics, err := client.DescribeTopics(ctx, p.client, false, r.topic)
	count := topics[r.topic].Partitions
	if count > 0 {
		err = client.Retry(ctx, func(error) bool { return true }, func() error {
			if err := p.probe(r, count-1); errors.Is(err, errNoPartition) {
				p.clientOf(r).ForceMetadataRefresh()
				return err
			}
			return nil
		})
	}
	return p.failEach(sends, func(s *send) error {
		if s.misplaced == nil {
			return nil
		}
		s.refusal, s.misplaced = nil, nil
		return cmp.Or(err, checkPartition(s.record.Partition, int(count)))
	})
}

// probe returns why kgo refuses a record that is too large to be sent. Before it
// looks at the size, it gives errNoPartition if it lacks the partition, and
// UNKNOWN_TOPIC_ID if it has found the topic replaced. A send's own error cannot
// tell a replaced topic from one that is merely missing.
func (p *Producer) probe(r *route, partition int32) error {
	ctx, cancel := context.WithTimeout(context.Background(), p.cfg.Timeout)
	defer cancel()
	probe := &send{Context: ctx, placed: true, route: new(route)}
	probe.record = kgo.Record{Topic: r.topic, Partition: partition, Value: make([]byte, p.cfg.MaxBatchBytes+1), Context: probe}
	err := p.clientOf(r).ProduceSync(probe, &probe.record).FirstErr()
	return cmp.Or(probe.misplaced, err)
}

// lookUp returns a topic's id, creating the topic if the producer may. kgo is not
// left to do that, since it would bring a deleted topic back with nothing to send.
// It does not take the id of a topic that is known to be deleted.
func (p *Producer) lookUp(ctx context.Context, topic string, deleted client.TopicID) (id client.TopicID, err error) {
	err = client.Retry(ctx, client.UntilKnown(client.Transient), func() error {
		topics, err := client.DescribeTopics(ctx, p.client, !p.cfg.NoAutoCreate, topic)
		id = topics[topic].ID
		if err == nil && (len(topics) == 0 || id == deleted && id != client.TopicID{}) {
			return kerr.UnknownTopicOrPartition
		}
		return err
	})
	return id, err
}

// identify looks the topic up for the sends, and fails those that cannot wait for
// it. It returns the rest.
func (p *Producer) identify(topic string, deleted client.TopicID, sends []*send) (client.TopicID, []*send) {
	for len(sends) > 0 {
		ctx := sends[0].window.deadline
		id, err := p.lookUp(ctx, topic, deleted)
		if err == nil {
			return id, sends
		}
		sends = p.failEach(sends, func(s *send) error {
			if ctx.Err() != nil {
				return s.window.deadline.Err()
			}
			return err
		})
	}
	return client.TopicID{}, nil
}

// create makes sure of a topic before a transaction's first message to it.
func (p *Producer) create(ctx context.Context, topic string) error {
	p.mu.Lock()
	r := p.routeTo(topic)
	done := r.lookedUp || p.cfg.NoAutoCreate
	p.mu.Unlock()
	if done {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.cfg.Timeout)
	defer cancel()
	_, err := p.lookUp(ctx, topic, client.TopicID{})
	p.mu.Lock()
	defer p.mu.Unlock()
	r.lookedUp = err == nil
	return err
}

// failEach fails the sends for which cause gives an error, and returns the rest.
func (p *Producer) failEach(sends []*send, cause func(*send) error) []*send {
	return slices.DeleteFunc(sends, func(s *send) bool {
		err := cause(s)
		if err != nil {
			p.finish(s, err)
		}
		return err != nil
	})
}

// doubtID has the id of a result's topic looked up again, if later results would
// carry the same. A broker that lagged may have given it.
func (p *Producer) doubtID(sent Result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r := p.routes[sent.Topic]; r != nil && r.resultID == sent.TopicID {
		r.lookedUp = false
	}
}

// forgetTopics has the topics looked up again, and with purge also by kgo. That is
// safe between transactions, each of which starts its sequence numbers again.
func (p *Producer) forgetTopics(purge bool) {
	p.mu.Lock()
	topics := slices.Collect(maps.Keys(p.routes))
	for _, r := range p.routes {
		r.lookedUp = false
		r.idPartitions.Store(0)
	}
	p.mu.Unlock()
	if purge {
		p.client.PurgeTopicsFromProducing(topics...)
	}
}
