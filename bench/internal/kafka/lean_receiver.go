package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/bench/internal/load"
)

// A leanReceiver keeps one fetch open at each leader, and reads records where they arrive.
type leanReceiver struct {
	topic      *topic
	partitions []int32
	links      []*link
	next       []int64 // by partition
}

func (t *topic) leanReceiver(ctx context.Context, partitions []int32) (load.Receiver, error) {
	links, err := t.dial(ctx, partitions)
	return &leanReceiver{t, partitions, links, make([]int64, t.spec.Partitions)}, err
}

func (r *leanReceiver) Receive(ctx context.Context, newTap func() *load.Tap) error {
	err := r.topic.stayLinked(ctx, r.partitions, r.links, func(_ context.Context, l *link) error { return r.fetch(l, newTap()) })
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (r *leanReceiver) Close() { hangUp(r.links) }

func (r *leanReceiver) fetch(l *link, tap *load.Tap) error {
	const maxWaitMillis = 500
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxWaitMillis, req.MinBytes, req.MaxBytes = fetchVersion, maxWaitMillis, 1, fetchBytes
	wanted := make([]kmsg.FetchRequestTopicPartition, len(l.partitions))
	for i := range wanted {
		wanted[i].Default()
		wanted[i].PartitionMaxBytes = fetchPartitionBytes
	}
	req.Topics = []kmsg.FetchRequestTopic{{Topic: r.topic.name, Partitions: wanted}}

	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	formatter, resp := kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)), kmsg.FetchResponse{Version: fetchVersion}
	var out []byte
	for serial := 0; ; serial++ {
		// The order turns, or the first partitions could fill every response.
		for i := range wanted {
			p := l.partitions[(i+serial)%len(wanted)]
			wanted[i].Partition, wanted[i].FetchOffset = p, r.next[p]
		}
		out = formatter.AppendRequest(out[:0], req, int32(serial))
		if _, err := l.Write(out); err != nil {
			return err
		}
		if err := l.read(buffer, &resp); err != nil {
			return err
		}
		if err := r.pass(tap, &resp); err != nil {
			return err
		}
	}
}

func (r *leanReceiver) pass(tap *load.Tap, resp *kmsg.FetchResponse) error {
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			err := kerr.ErrorForCode(p.ErrorCode)
			if p.Partition < 0 || int(p.Partition) >= len(r.next) {
				err = errMalformed
			}
			if err == nil && len(p.RecordBatches) > 0 {
				next := &r.next[p.Partition]
				tap.Begin(int(p.Partition))
				*next, err = eachRecord(p.RecordBatches, *next, tap.Keyed)
				tap.Done(*next)
			}
			if err != nil {
				return fmt.Errorf("read partition %d: %w", p.Partition, err)
			}
		}
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}
