package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/delaymsg"
)

// ErrNotPending means that a cancel came too late: the message has been
// delivered, or is about to be. So does a Result that names no delayed message,
// or one that was cancelled more than an hour or 100,000 cancels ago.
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
		return sent.cancelFailure(err)
	}
	return nil
}

// Cancel adds the cancel of a delayed message to the transaction, as Send adds a
// message. The message stays pending until the commit, and if it comes due first
// it is delivered and the transaction commits all the same. After the commit,
// [Producer.Cancel] tells which happened.
func (tx *Transaction) Cancel(sent Result) error {
	m, err := sent.cancellation()
	if err != nil {
		err = sent.cancelFailure(err)
		tx.fail(err)
		return err
	}
	return tx.Send(m)
}

// cancellation returns the message that cancels r's.
func (r Result) cancellation() (Message, error) {
	switch _, staging := delaymsg.Target(r.Topic); {
	case !staging:
		return Message{}, errors.New("the message was not delayed")
	case r.Offset < 0:
		return Message{}, errors.New("the send was not acknowledged")
	}
	return Message{
		Topic: r.Topic, Partition: &r.Partition,
		Headers: []Header{{Key: delaymsg.Cancel, Value: strconv.AppendInt(nil, r.Offset, 10)}},
	}, nil
}

func (r Result) cancelFailure(cause error) error {
	return fmt.Errorf("cancel offset %d in partition %d of %.255q: %w", r.Offset, r.Partition, r.Topic, cause)
}

func (p *Producer) cancel(ctx context.Context, sent Result) error {
	m, err := sent.cancellation()
	if err != nil {
		return err
	}
	if p.cfg.Acks == Ack0 {
		return errors.New("a cancel needs an acknowledgement")
	}
	cancel, err := p.Send(ctx, m)
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, p.cfg.Timeout)
	defer stop()
	ask := delaymsg.Request{Topic: sent.Topic, Partition: sent.Partition, Outcome: &delaymsg.OutcomeQuery{Record: sent.Offset, Cancel: cancel.Offset}}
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
