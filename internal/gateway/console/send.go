package console

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/admin"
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
	if errors.Is(err, producer.ErrNotWritten) {
		err = c.explainRefusal(ctx, m, err)
	}
	return map[string]any{"partition": sent.Partition, "offset": sent.Offset, "delayed": m.Delay > 0}, err
}

// explainRefusal names the cause for which a broker refused m. The broker does so
// itself, but kgo passes on only the error's code.
func (c call) explainRefusal(ctx context.Context, m producer.Message, refusal error) error {
	if errors.Is(refusal, kerr.MessageTooLarge) {
		return invalid("the record was not written: it is larger than the topic's max.message.bytes")
	}
	if !errors.Is(refusal, kerr.InvalidRecord) {
		return refusal
	}
	var causes []string
	if m.Key == nil {
		settings, err := c.admin.TopicSettings(ctx, m.Topic)
		if slices.ContainsFunc(settings, func(s admin.SettingReport) bool {
			return s.Name == "cleanup.policy" && strings.Contains(s.Value, "compact")
		}) {
			return invalid("the record was not written: it needs a key, since the topic is compacted")
		} else if err != nil {
			causes = append(causes, "it needs a key, if the topic is compacted")
		}
	}
	if len(m.Headers) > 0 {
		causes = append(causes, "a header that the cluster reads, such as x-delay, is malformed or out of place")
	}
	if causes == nil {
		return refusal
	}
	return invalid("the record was not written: %s", strings.Join(causes, "; or "))
}
