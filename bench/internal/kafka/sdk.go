package kafka

import (
	"context"
	"sync/atomic"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/producer"
)

var sdkAcks = map[string]producer.Acks{"all": producer.AckAll, "1": producer.Ack1, "0": producer.Ack0}

type sdkSender struct {
	ctx      context.Context
	producer *producer.Producer
	value    []byte
}

func (t *topic) sdkSender(ctx context.Context) (load.Sender, error) {
	p, err := producer.New(ctx, producer.Config{
		Brokers: t.config.Brokers, Credentials: t.config.Credentials,
		ClientID: clientID, Topic: t.name, Acks: sdkAcks[t.spec.Acks],
		MaxBatchBytes: BatchBytes(t.spec), Timeout: deliveryTimeout, NoAutoCreate: true,
	})
	return &sdkSender{ctx, p, make([]byte, t.spec.Size)}, err
}

// Send answers a burst as a whole, so that the harness adds little to a record's cost.
func (s *sdkSender) Send(b *load.Burst) {
	count := b.Count
	var answered atomic.Int64
	var failure atomic.Pointer[error]
	done := func(_ producer.Result, err error) {
		if err != nil {
			failure.CompareAndSwap(nil, new(err))
		}
		if answered.Add(1) == int64(count) {
			if first := failure.Load(); first != nil {
				err = *first
			}
			b.Answer(count, err)
		}
	}
	m := producer.Message{Value: s.value, Partition: new(int32(b.Partition))}
	for i := range count {
		b.Fill(i, s.value)
		m.Key = b.AppendKey(nil, i)
		s.producer.SendAsync(s.ctx, m, done)
	}
}

func (s *sdkSender) Close() { _ = s.producer.Close() } // failures go to the callbacks
