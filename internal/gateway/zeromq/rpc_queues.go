package zeromq

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// maxTakeRecords lets one request, with its limit on frames, acknowledge them all.
	maxTakeRecords = 1000

	// minTakeWait is time to ask each of a few brokers.
	minTakeWait = 100 * time.Millisecond

	// minFirstTakeWait is also time for a new member to be assigned partitions.
	minFirstTakeWait = time.Second
)

func take(_ context.Context, s session, args [][]byte) (answer, error) {
	a := arguments{usage: "take, QUEUE, TOPIC, and any of max=N, wait=DURATION, headers=true", rest: args}
	from := source{queue: a.group(), topic: a.topic()}
	want := a.wants(wants{limit: 1, wait: time.Second}, maxTakeRecords)
	from.limit = want.limit
	return func(ctx context.Context) (frames [][]byte, err error) {
		t, records, err := s.takers.take(ctx, s.id, from, max(want.wait, minTakeWait))
		if err != nil {
			return nil, fmt.Errorf("take from queue %q: %w", from.queue, err)
		}
		for _, r := range records {
			frames = append(frames, []byte(t.receipt(r)), strconv.AppendInt(nil, int64(r.DeliveryCount()), 10))
			frames = want.appendRecord(frames, r)
		}
		return frames, nil
	}, a.end()
}

// ackVerb makes the verb that acknowledges records with one type: accept, release, reject or renew.
func ackVerb(name string, ackType kgo.AckStatus) verb {
	return func(_ context.Context, s session, args [][]byte) (answer, error) {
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
			return nil, s.takers.acknowledge(ctx, ackType, receipts)
		}, a.end()
	}
}
