package gateway

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// maxTakeRecords lets one request, with its limit on frames, settle them all.
	maxTakeRecords = 1000

	// minTakeWait is time to ask each of a few brokers.
	minTakeWait = 100 * time.Millisecond
)

func take(_ context.Context, s *session, args [][]byte) (answer, error) {
	a := arguments{usage: "take, QUEUE, TOPIC, and any of max=N, wait=DURATION, headers=true", rest: args}
	from := source{queue: a.group(), topic: a.topic()}
	want := a.wants(wants{limit: 1, wait: time.Second}, maxTakeRecords)
	from.limit = want.limit
	return func(ctx context.Context) (frames [][]byte, err error) {
		records, err := s.take(ctx, from, max(want.wait, minTakeWait))
		if err != nil {
			return nil, fmt.Errorf("take from queue %q: %w", from.queue, err)
		}
		for _, r := range records {
			frames = append(frames, []byte(s.taker.receipt(r)), strconv.AppendInt(nil, int64(r.DeliveryCount()), 10))
			frames = want.appendRecord(frames, r)
		}
		return frames, nil
	}, a.end()
}

func (s *session) take(ctx context.Context, from source, wait time.Duration) (_ []*kgo.Record, err error) {
	if s.taker != nil && s.taker.busy() {
		return nil, errors.New("first acknowledge, release or reject the records of the last take")
	}
	if s.taker == nil || s.taker.source != from {
		s.leaveQueue()
		if s.taker, err = newTaker(ctx, s.g, from); err != nil {
			return nil, err
		}
	}
	records, err := s.taker.take(ctx, wait)
	if err != nil {
		s.leaveQueue() // the next take starts afresh
	}
	return records, err
}

func (s *session) leaveQueue() {
	if s.taker != nil {
		s.taker.close()
		s.taker = nil
	}
}

// settling makes the verb that gives records one verdict.
func settling(name string, verdict kgo.AckStatus) verb {
	return func(_ context.Context, s *session, args [][]byte) (answer, error) {
		a := arguments{usage: name + ", and one or more RECEIPTs", rest: args}
		receipts := []string{a.text("receipt")}
		for len(a.rest) > 0 {
			receipts = append(receipts, a.text("receipt"))
		}
		for _, receipt := range receipts {
			if len(receipt) > maxReceiptBytes {
				a.fail("%.40q is not a receipt", receipt)
			}
		}
		return func(ctx context.Context) ([][]byte, error) {
			if s.taker == nil {
				return nil, notHeld(receipts[0])
			}
			return nil, s.taker.settle(ctx, verdict, receipts)
		}, a.end()
	}
}
