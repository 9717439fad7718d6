package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// ErrNotPending means that a cancel came too late: the message has been
// delivered, or is about to be. So does an id or a Result that names no delayed message,
// or one that was cancelled more than an hour or 100,000 cancels ago, or whose
// topic has been deleted and made again, which also matches ErrTopicRecreated.
var ErrNotPending = errors.New("the message is no longer pending")

// stage readdresses a delayed message to its staging topic, and to its id's partition.
func (p *Producer) stage(ctx context.Context, m *Message) error {
	if err := m.stage(); err != nil {
		return err
	}
	if _, staging := delaymsg.Target(m.Topic); staging {
		return p.place(ctx, m)
	}
	return nil
}

func (m *Message) stage() error {
	var name string
	var millis int64
	// Both round up, so that a message is never early.
	const almost = time.Millisecond - 1
	switch {
	case m.Delay == 0 && m.DeliverAt.IsZero() && m.DelayID == "":
		return nil
	case m.Delay != 0 && !m.DeliverAt.IsZero():
		return errors.New("the message has both Delay and DeliverAt")
	case m.Delay < 0:
		return fmt.Errorf("the delay %v is negative", m.Delay)
	case m.Delay > delaymsg.MaxDelay || time.Until(m.DeliverAt) > delaymsg.MaxDelay:
		return errors.New("the message is due in more than 10 years")
	case m.DeliverAt.IsZero():
		name, millis = delaymsg.Delay, (m.Delay + almost).Milliseconds()
	default:
		name, millis = delaymsg.DeliverAt, max(0, m.DeliverAt.Add(almost).UnixMilli())
	}
	m.Headers = append(withoutDelays(m.Headers, m.DelayID != ""), Header{Key: name, Value: strconv.AppendInt(nil, millis, 10)})
	if m.DelayID != "" {
		m.Headers = append(m.Headers, Header{Key: delaymsg.ID, Value: []byte(m.DelayID)})
	}
	m.Topic = stagingOf(m.Topic)
	return nil
}

// withoutDelays returns a copy of headers without those that delayed or scheduled a consumed
// record, which still has them when it is sent again. An id stays only if the sender has set it,
// and is not about to give another: a consumed one could replace a newer message.
func withoutDelays(headers []Header, renamed bool) []Header {
	consumed := slices.ContainsFunc(headers, func(h Header) bool { return delaymsg.Is(h.Key, delaymsg.DueAt) })
	return slices.DeleteFunc(slices.Clone(headers), func(h Header) bool {
		is := func(name string) bool { return delaymsg.Is(h.Key, name) }
		return is(delaymsg.Delay) || is(delaymsg.DeliverAt) || (consumed || renamed) && is(delaymsg.ID) ||
			consumed && (is(delaymsg.Schedule) || is(delaymsg.Cron) || is(delaymsg.Zone) || is(delaymsg.Every))
	})
}

// stagingOf takes the name of either topic, or none.
func stagingOf(topic string) string {
	if _, staging := delaymsg.Target(topic); staging || topic == "" {
		return topic
	}
	return delaymsg.Staging(topic)
}

// Cancel withdraws a delayed message, given the Result of its send, which may
// have been another producer's. After nil the message is never delivered, and
// after ErrNotPending it is. After any other error either may happen, and Cancel
// can be called again.
func (p *Producer) Cancel(ctx context.Context, sent Result) error {
	if err := p.cancel(ctx, sent); err != nil {
		if errors.Is(err, ErrTopicRecreated) {
			p.doubtID(sent)
			err = fmt.Errorf("%w: %w", ErrNotPending, err)
		}
		return sent.cancelFailure(err)
	}
	return nil
}

// Cancel adds the cancel of a delayed message to the transaction, as Send adds a
// message. The message stays pending until the commit, and if it comes due first
// it is delivered and the transaction commits all the same. After the commit,
// [Producer.Cancel] tells which happened. If the message's topic has been deleted
// and made again, the transaction aborts with ErrTopicRecreated.
func (tx *Transaction) Cancel(sent Result) error {
	if err := sent.checkCancellable(); err != nil {
		err = sent.cancelFailure(err)
		tx.fail(err)
		return err
	}
	if sent.TopicID != "" {
		tx.cancelledIn.Store(topicRef{sent.Topic, sent.TopicID}, nil)
	}
	return tx.Send(Message{
		Topic: sent.Topic, Partition: &sent.Partition,
		Headers: []Header{{Key: delaymsg.Cancel, Value: strconv.AppendInt(nil, sent.Offset, 10)}},
	})
}

type topicRef struct{ name, id string }

// checkCancels runs once the transaction's messages are written. Ids never come
// back, so if a topic still has the id in a Result, it is the one that was written to.
func (tx *Transaction) checkCancels() error {
	for key := range tx.cancelledIn.Range {
		ref := key.(topicRef)
		topics, err := client.DescribeTopics(tx.ctx, tx.producer.client, false, ref.name)
		if err == nil && client.FormatTopicID(topics[ref.name].ID) != ref.id {
			err = ErrTopicRecreated
		}
		if err != nil {
			return fmt.Errorf("cancel in %q: %w", ref.name, err)
		}
	}
	return nil
}

func (r Result) checkCancellable() error {
	switch _, staging := delaymsg.Target(r.Topic); {
	case !staging:
		return errors.New("the message was not delayed")
	case r.Offset < 0:
		return errors.New("the send was not acknowledged")
	}
	return nil
}

func (r Result) cancelFailure(cause error) error {
	return fmt.Errorf("cancel offset %d in partition %d of %.255q: %w", r.Offset, r.Partition, r.Topic, cause)
}

func (p *Producer) cancel(ctx context.Context, sent Result) error {
	if err := sent.checkCancellable(); err != nil {
		return err
	}
	return p.call(ctx, func(ctx context.Context) error {
		ask, err := client.StageCancel(ctx, p.client, delaymsg.Request{Topic: sent.Topic, TopicID: sent.TopicID, Partition: sent.Partition}, sent.Offset)
		if err != nil {
			return err
		}
		return p.awaitCancel(ctx, ask)
	})
}

func (p *Producer) awaitCancel(ctx context.Context, ask delaymsg.Request) error {
	if won, err := client.AwaitCancel(ctx, p.client, ask); !won {
		return cmp.Or(err, ErrNotPending)
	}
	return nil
}

// call runs fn, which waits for the brokers' answers, within Config.Timeout.
func (p *Producer) call(ctx context.Context, fn func(context.Context) error) error {
	p.mu.Lock()
	closed := p.closed
	p.mu.Unlock()
	if closed {
		return ErrClosed
	} else if p.cfg.Acks == Ack0 {
		return errors.New("this call needs an acknowledgement, and the producer has Ack0")
	}
	ctx, stop := context.WithTimeout(ctx, p.cfg.Timeout)
	defer stop()
	return fn(ctx)
}
