package console

import (
	"context"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/producer"
)

// draft is a record as the form gives it. Nil is null, which differs from empty.
type draft struct {
	Topic      string
	Partition  *int32
	Key, Value *string
	Headers    []struct{ Key, Value string }
	Delay      string
}

func (d draft) message() (m producer.Message, err error) {
	m = producer.Message{Topic: d.Topic, Partition: d.Partition}
	if d.Key != nil {
		m.Key = []byte(*d.Key)
	}
	if d.Value != nil {
		m.Value = []byte(*d.Value)
	}
	for _, h := range d.Headers {
		m.Headers = append(m.Headers, producer.Header{Key: h.Key, Value: []byte(h.Value)})
	}
	if d.Delay != "" {
		if m.Delay, err = inspect.ParseDelay(d.Delay); err != nil {
			return m, invalid("delay: %v", err)
		}
	}
	return m, nil
}

func sendRecord(ctx context.Context, c call) (any, error) {
	var d draft
	if err := decode(c.request, &d); err != nil {
		return nil, err
	}
	m, err := d.message()
	if err != nil {
		return nil, err
	}
	// This refuses at once what the producer would take for a slow cluster.
	if _, err := c.recordTopic(ctx, d.Topic, d.Partition); err != nil {
		return nil, err
	}
	p, err := c.producer(ctx)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	sent, err := p.Send(ctx, m)
	return map[string]any{"partition": sent.Partition, "offset": sent.Offset, "delayed": m.Delay > 0}, err
}
