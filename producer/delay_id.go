package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// CancelID withdraws the pending message that has a DelayID, whoever sent it. It
// takes effect after this producer's earlier sends. After nil the message is never
// delivered. ErrNotPending means that none had the id, or that it was about to be
// delivered. After any other error CancelID can be called again, but may then find
// that the first call worked. An empty topic means Config.Topic.
func (p *Producer) CancelID(ctx context.Context, topic, id string) error {
	topic = cmp.Or(topic, p.cfg.Topic)
	err := p.call(ctx, func(ctx context.Context) error {
		sent, err := p.Send(ctx, cancelOf(topic, id))
		if err != nil {
			return err
		}
		return p.awaitCancel(ctx, delaymsg.Request{
			Topic: sent.Topic, TopicID: sent.TopicID, Partition: sent.Partition,
			Outcome: &delaymsg.OutcomeQuery{Record: sent.Offset, Cancel: sent.Offset},
		})
	})
	if err != nil {
		return fmt.Errorf("cancel id %.255q in %.255q: %w", id, topic, err)
	}
	return nil
}

// CancelID adds a cancel by DelayID to the transaction, as Send adds a message. At
// the commit it withdraws the message that was sent with that id before it, if that
// is still pending. The transaction commits either way.
func (tx *Transaction) CancelID(topic, id string) error {
	return tx.Send(cancelOf(cmp.Or(topic, tx.producer.cfg.Topic), id))
}

func cancelOf(topic, id string) Message {
	return Message{Topic: stagingOf(topic), Headers: []Header{{Key: delaymsg.CancelID, Value: []byte(id)}}}
}

// Pending describes a delayed message that has not been delivered.
type Pending struct {
	Result     // of its send
	Due        time.Time
	Key        []byte // its first 256 bytes
	ValueBytes int
}

// Lookup returns the pending message that has a DelayID, or ErrNotPending. It does
// not see into open transactions, and needs the right to read the topic. An empty
// topic means Config.Topic.
func (p *Producer) Lookup(ctx context.Context, topic, id string) (pending Pending, err error) {
	err = p.withNames(ctx, fmt.Sprintf("look up id %.255q", id), topic, false, func(ctx context.Context, names client.Names) error {
		found, err := names.Find(ctx, id, false)
		if found == nil {
			return cmp.Or(err, ErrNotPending)
		}
		pending = Pending{Result{names.Staging, found.Partition, found.Offset, found.TopicID}, time.UnixMilli(found.Due), found.Key, found.ValueBytes}
		return nil
	})
	return pending, err
}

// withNames calls fn once the topic's staging topic exists, and names what failed in its error.
func (p *Producer) withNames(ctx context.Context, what, topic string, create bool, fn func(context.Context, client.Names) error) error {
	topic = cmp.Or(topic, p.cfg.Topic)
	err := p.call(ctx, func(ctx context.Context) error {
		if err := p.findStaging(ctx, stagingOf(topic), create); err != nil {
			return err
		}
		return fn(ctx, client.Names{Client: p.client, Staging: stagingOf(topic)})
	})
	if err != nil {
		return fmt.Errorf("%s in %.255q: %w", what, topic, err)
	}
	return nil
}

// findStaging makes sure that a staging topic exists. With create it also makes the topic that it
// feeds, if the producer may.
func (p *Producer) findStaging(ctx context.Context, staging string, create bool) error {
	if staging == "" {
		return errors.New("neither the call nor the producer names a topic")
	}
	return client.Retry(ctx, client.UntilKnown(client.Transient), func() error {
		topics, err := client.DescribeTopics(ctx, p.client, create && !p.cfg.NoAutoCreate, staging)
		if err == nil && len(topics) == 0 {
			return kerr.UnknownTopicOrPartition
		}
		return err
	})
}

func isNameHeader(key string) bool {
	return slices.ContainsFunc(delaymsg.NameHeaders[:], func(name string) bool { return delaymsg.Is(key, name) })
}

// place sends a staged message that has an id or a schedule's name to the partition of that name.
func (p *Producer) place(ctx context.Context, m *Message) error {
	i := slices.IndexFunc(m.Headers, func(h Header) bool { return isNameHeader(h.Key) })
	if i < 0 {
		return nil
	}
	home, err := p.partitionOf(ctx, m.Topic, m.Headers[i].Value)
	if err == nil && m.Partition != nil && *m.Partition != home {
		return fmt.Errorf("the message names partition %d, and its id belongs in partition %d", *m.Partition, home)
	}
	m.Partition = &home
	return err
}

func (p *Producer) partitionOf(ctx context.Context, staging string, id []byte) (int32, error) {
	name, err := client.ParseDelayName(string(id))
	if err != nil {
		return 0, err
	}
	p.mu.Lock()
	r := p.routeTo(staging)
	p.mu.Unlock()
	count := r.idPartitions.Load()
	if count == 0 {
		ctx, cancel := context.WithTimeout(ctx, p.cfg.Timeout)
		defer cancel()
		if err = p.findStaging(ctx, staging, true); err == nil {
			count, err = client.IDPartitions(ctx, p.client, staging)
		}
		if err != nil {
			return 0, err
		}
		r.idPartitions.Store(count)
	}
	return delaymsg.PartitionOf(name, count), nil
}

// placeAgain is place for the held sends of a topic that may have been made again, with another
// number of partitions. It returns those that have not failed.
func (p *Producer) placeAgain(r *route, sends []*send) []*send {
	r.idPartitions.Store(0)
	return p.failEach(sends, func(s *send) (err error) {
		for _, h := range s.record.Headers {
			if isNameHeader(h.Key) {
				s.record.Partition, err = p.partitionOf(s.window.deadline, r.topic, h.Value)
				break
			}
		}
		return err
	})
}
