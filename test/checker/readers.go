package checker

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/batch"
)

// decodeRecords finds none in a gap, which is a control batch of no producer.
func decodeRecords(b batch.Batch) (records []record, err error) {
	if b.IsControl() && b.Producer().ID == -1 {
		return nil, nil
	}
	err = b.Each(func(r batch.Record) bool {
		found := record{offset: r.Offset, time: r.Time, key: bytes.Clone(r.Key), value: bytes.Clone(r.Value)}
		for name, value := range r.Headers() {
			if found.headers == nil {
				found.headers = map[string]string{}
			}
			found.headers[string(name)] = string(value)
		}
		records = append(records, found)
		return true
	})
	return records, err
}

func recordOf(r *kgo.Record) record {
	return record{offset: r.Offset, time: r.Timestamp.UnixMilli(), key: r.Key, value: r.Value}
}

// cursor reads a partition that has no transactions.
type cursor struct {
	*ledger
	link *Link
	next int64 // noOffset for the start
}

// read returns the next records, and whether there are no more. If retention
// has passed the cursor, it gives OFFSET_OUT_OF_RANGE and starts over.
func (c *cursor) read() (records []record, atEnd bool, err error) {
	if c.next == noOffset {
		start, err := c.link.startOffset(c.topic, c.partition)
		if err != nil {
			return nil, false, err
		}
		c.next = start
	}
	answer, err := c.link.Fetch(c.topic, c.partition, c.next)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		c.next = noOffset
	}
	if err != nil {
		return nil, false, err
	}
	const lengthAt, prefixBytes = 8, 12
	for data := answer.RecordBatches; len(data) > 0; {
		size := len(data)
		if size >= prefixBytes {
			size = min(size, prefixBytes+int(binary.BigEndian.Uint32(data[lengthAt:])))
		}
		b, err := batch.Parse(data[:size])
		var found []record
		if err == nil {
			found, err = decodeRecords(b)
		}
		if err != nil {
			c.flag(Garbled, "a fetch from offset %d was served a bad batch: %v", c.next, err)
			return nil, false, c.link.fail(err)
		}
		records, data, c.next = append(records, found...), data[size:], b.LastOffset()+1
	}
	if atEnd = c.next >= answer.HighWatermark; !atEnd && len(records) == 0 && len(answer.RecordBatches) > 0 {
		return c.read() // past a gap
	}
	return records, atEnd, nil
}

// follow reads the tail, and now and then the cold data from the start.
func follow(ctx context.Context, l *ledger, addrs []string, observe func(record)) {
	const readsPerRewind = 100
	c := cursor{l, NewLink(addrs...), noOffset}
	defer c.link.Close()
	for notify.Sleep(ctx, pace, nil) {
		records, _, _ := c.read() // faults cause errors, and the next read tries another broker
		for _, r := range records {
			observe(r)
		}
		if rand.IntN(readsPerRewind) == 0 {
			c.next = noOffset
		}
	}
}

// readAll reads a partition from its start until it has last and all after it.
func readAll(ctx context.Context, l *ledger, addrs []string, last ID) (contents, error) {
	c := cursor{l, NewLink(addrs...), noOffset}
	defer c.link.Close()
	all := contents{holder: "the final read"}
	err := Persist(ctx, func() (err error) {
		for atEnd := false; !atEnd && ctx.Err() == nil; {
			if c.next == noOffset {
				if all.start, err = c.link.startOffset(l.topic, l.partition); err != nil {
					return err
				}
				all.records, c.next = nil, all.start
			}
			var records []record
			if records, atEnd, err = c.read(); err != nil {
				return err
			}
			all.records = append(all.records, records...)
		}
		if !all.holds(l, last) {
			return fmt.Errorf("%v is not among the records before offset %d", last, c.next)
		}
		return nil
	})
	return all, err
}
