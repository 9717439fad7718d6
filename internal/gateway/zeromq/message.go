package zeromq

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/producer"
)

// A parser reads one connection's messages. It reuses its memory, so a result is
// valid until the next.
type parser struct {
	topic   string // the last valid one
	headers []producer.Header
}

// parse takes [topic, value] or [topic, key, value, name=value...].
func (p *parser) parse(frames [][]byte) (m producer.Message, err error) {
	if len(frames) < 2 {
		return m, errors.New("a message is [topic, value] or [topic, key, value, name=value...], and this has too few frames")
	}
	if p.topic == "" || p.topic != string(frames[0]) {
		name := string(frames[0])
		if err := topic.CheckNewName(name); err != nil {
			return m, err
		}
		p.topic = name
	}
	m.Topic = p.topic
	if len(frames) == 2 {
		m.Value = frames[1]
		return m, nil
	}
	// A frame cannot be absent, so an empty key is no key.
	if m.Value = frames[2]; len(frames[1]) > 0 {
		m.Key = frames[1]
	}
	p.headers = p.headers[:0]
	for _, frame := range frames[3:] {
		name, value, ok := bytes.Cut(frame, []byte("="))
		if !ok || len(name) == 0 {
			return m, fmt.Errorf("the header %.40q is not name=value", frame)
		}
		if err := applyDelay(&m, name, value); err != nil {
			return m, err
		}
		p.headers = append(p.headers, producer.Header{Key: string(name), Value: value})
	}
	m.Headers = p.headers
	return m, nil
}

// applyDelay delays m if the header asks for that.
func applyDelay(m *producer.Message, name, value []byte) error {
	relative := delaymsg.Is(name, delaymsg.Delay)
	if !relative && !delaymsg.Is(name, delaymsg.DeliverAt) {
		return nil
	}
	latest := delaymsg.MaxDelay.Milliseconds()
	if !relative {
		latest += time.Now().UnixMilli()
	}
	millis, err := strconv.ParseInt(string(bytes.TrimSpace(value)), 10, 64)
	switch {
	case err != nil || millis < 0 || millis > latest:
		return fmt.Errorf("%s is %.40q, not a number of milliseconds that ends within 10 years", name, value)
	case m.Delay != 0 || !m.DeliverAt.IsZero():
		return fmt.Errorf("a message takes one %s or %s header", delaymsg.Delay, delaymsg.DeliverAt)
	case relative:
		m.Delay = time.Duration(millis) * time.Millisecond
	default:
		m.DeliverAt = time.UnixMilli(millis)
	}
	return nil
}

// A delivery is a record as subscribers and workers get it: topic, key and value.
type delivery [3][]byte

// newDelivery copies the record, which would otherwise keep its whole fetch in
// memory for as long as one slow peer holds it.
func newDelivery(topic string, key, value []byte) *delivery {
	all := make([]byte, 0, len(topic)+len(key)+len(value))
	all = append(append(append(all, topic...), key...), value...)
	return &delivery{all[:len(topic)], all[len(topic):][:len(key)], all[len(topic)+len(key):]}
}

func (d *delivery) size() int { return len(d[0]) + len(d[1]) + len(d[2]) }
