package producer

import (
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
// delivered, or is about to be. So does a Result that names no delayed message,
// or one that was cancelled more than an hour or 100,000 cancels ago, or whose
// topic has been deleted and made again, which also matches ErrTopicRecreated.
var ErrNotPending = errors.New("the message is no longer pending")

var errUndecided = errors.New("the cancel has not committed")

// stage readdresses a delayed message to its staging topic.
func (m *Message) stage() error {
	var name string
	var millis int64
	// Both round up, so that a message is never early.
	const almost = time.Millisecond - 1
	switch {
	case m.Delay == 0 && m.DeliverAt.IsZero():
		return nil
	case m.Delay != 0 && !m.DeliverAt.IsZero():
		return errors.New("the message has both Delay and DeliverAt")
	case m.Delay < 0:
		return fmt.Errorf("the delay %v is negative", m.Delay)
	case m.Delay > delaymsg.MaxDelay || time.Until(m.DeliverAt) > delaymsg.MaxDelay:
		return errors.New("the message is due in more than 10 years")
	case m.Delay > 0:
		name, millis = delaymsg.Delay, (m.Delay + almost).Milliseconds()
	default:
		name, millis = delaymsg.DeliverAt, max(0, m.DeliverAt.Add(almost).UnixMilli())
	}
	// A consumed record that is sent again still has the header that delayed it.
	m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h Header) bool {
		return delaymsg.Is(h.Key, delaymsg.Delay) || delaymsg.Is(h.Key, delaymsg.DeliverAt)
	})
	m.Headers = append(m.Headers, Header{Key: name, Value: strconv.AppendInt(nil, millis, 10)})
	if _, staging := delaymsg.Target(m.Topic); !staging {
		m.Topic = delaymsg.Staging(m.Topic)
	}
	return nil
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
	p.mu.Lock()
	closed := p.closed
	p.mu.Unlock()
	switch err := sent.checkCancellable(); {
	case err != nil:
		return err
	case closed:
		return ErrClosed
	case p.cfg.Acks == Ack0:
		return errors.New("a cancel needs an acknowledgement")
	}
	ctx, stop := context.WithTimeout(ctx, p.cfg.Timeout)
	defer stop()
	ask, err := client.StageCancel(ctx, p.client, delaymsg.Request{Topic: sent.Topic, TopicID: sent.TopicID, Partition: sent.Partition}, sent.Offset)
	if err != nil {
		return err
	}
	return client.Retry(ctx, func(err error) bool { return errors.Is(err, errUndecided) }, func() error {
		resp, err := client.AskDelays(ctx, p.client, ask)
		if err != nil {
			return err
		}
		switch resp.Outcome {
		case delaymsg.Cancelled:
			return nil
		case delaymsg.NotPending:
			return ErrNotPending
		case delaymsg.Undecided:
			return errUndecided
		}
		return fmt.Errorf("the outcome is %.40s", resp.Outcome)
	})
}
