package producer_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/raftwood/raftwood/producer"
)

func ExampleProducer_Cancel() {
	ctx := context.Background()
	p, err := producer.New(ctx, producer.Config{Brokers: brokers, Topic: "reminders"})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	reminder, err := p.Send(ctx, producer.Message{Key: []byte("order-7"), Value: []byte("unpaid"), Delay: 30 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	switch err := p.Cancel(ctx, reminder); {
	case err == nil:
		fmt.Println("cancelled")
	case errors.Is(err, producer.ErrNotPending):
		fmt.Println("too late")
	default:
		log.Fatal(err)
	}
	// Output: cancelled
}

func TestDelayedMessagesKeepTheirKeysPartition(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	p := newProducer(t, producer.Config{Topic: topic, NoAutoCreate: true})
	const keys = 8
	partitions, notBefore := map[string]int32{}, map[string]time.Time{}
	for i := range keys {
		key := rand.Text()
		partitions[key] = mustSend(t, p, producer.Message{Key: []byte(key)}).Partition
		notBefore[key] = time.Now().Add(80 * time.Millisecond)
		m := producer.Message{Key: []byte(key), Value: []byte("late"), Delay: 80 * time.Millisecond, Headers: []producer.Header{{Key: "X-Delay", Value: []byte("0")}}}
		if i%2 == 0 {
			m.Delay, m.DeliverAt = 0, notBefore[key]
		}
		mustSend(t, p, m)
	}
	late := 0
	for _, r := range read(t, brokers, topic, 2*keys) {
		if partition, due := partitions[string(r.Key)], notBefore[string(r.Key)]; r.Value != nil {
			if late++; r.Partition != partition || r.Time.Before(due) {
				t.Errorf("got partition %d at %v, want %d from %v", r.Partition, r.Time, partition, due)
			}
		}
	}
	if late != keys {
		t.Errorf("%d of %d delayed messages came", late, keys)
	}
}

func TestCancelSaysWhoWonTheRace(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	p := newProducer(t, producer.Config{Topic: topic})
	send := func(value string, delay time.Duration) producer.Result {
		return mustSend(t, p, producer.Message{Value: []byte(value), Delay: delay, Partition: new(int32(0))})
	}
	gone := send("gone", time.Millisecond)
	read(t, brokers, topic, 1)
	if err := p.Cancel(t.Context(), gone); !errors.Is(err, producer.ErrNotPending) {
		t.Fatalf("cancelling a delivered message: %v", err)
	}
	far := send("far", time.Hour)
	if err := errors.Join(p.Cancel(t.Context(), far), p.Cancel(t.Context(), far)); err != nil {
		t.Fatalf("cancelling twice: %v", err)
	}

	const longest = 300 * time.Millisecond
	want := []string{"gone"}
	for delay := 10 * time.Millisecond; delay <= longest; delay += 10 * time.Millisecond {
		if err := p.Cancel(t.Context(), send(delay.String(), delay)); errors.Is(err, producer.ErrNotPending) {
			want = append(want, delay.String())
		} else if err != nil {
			t.Fatal(err)
		}
	}
	send("last", longest)
	want = append(want, "last")
	var got []string
	for _, r := range read(t, brokers, topic, len(want)) {
		got = append(got, string(r.Value))
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestBadDelaysAreRefused(t *testing.T) {
	t.Parallel()
	p := newProducer(t, producer.Config{Topic: newTopic(t, nil)})
	for cause, m := range map[string]producer.Message{
		"negative":           {Delay: -time.Second},
		"both":               {Delay: time.Second, DeliverAt: time.Now()},
		"10 years":           {Delay: 11 * 365 * 24 * time.Hour},
		"more than 10 years": {DeliverAt: time.Now().AddDate(500, 0, 0)},
	} {
		_, err := p.Send(t.Context(), m)
		if wantVerdict(t, err, producer.ErrNotWritten); !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want it to say %q", err, cause)
		}
	}
	if err := p.Cancel(t.Context(), mustSend(t, p, producer.Message{})); err == nil || !strings.Contains(err.Error(), "not delayed") {
		t.Errorf("cancelling a plain message: %v", err)
	}
}
