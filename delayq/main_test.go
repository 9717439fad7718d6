package delayq_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// testTimeout only decides how soon a broken test fails.
const testTimeout = 45 * time.Second

const hour = "3600000"

// user is a plain Kafka client of one topic and its staging topic.
type user struct {
	*testing.T
	addrs  []string
	topic  string
	client *kgo.Client
}

func newUser(t *testing.T, addrs []string, topic string, partitions int32, settings map[string]string) *user {
	brokertest.CreateTopic(t, addrs, topic, partitions, settings)
	return &user{t, addrs, topic, brokertest.Client(t, addrs,
		kgo.ConsumeTopics(topic), kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.FetchMaxWait(testTimeout), kgo.FetchIsolationLevel(kgo.ReadCommitted()))}
}

// staged returns a record for the staging topic, with headers as "name=value".
func (u *user) staged(value string, headers ...string) *kgo.Record {
	r := &kgo.Record{Topic: "__delay." + u.topic, Value: []byte(value)}
	for _, h := range headers {
		name, value, _ := strings.Cut(h, "=")
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	return r
}

func (u *user) try(records ...*kgo.Record) error {
	ctx, cancel := context.WithTimeout(u.Context(), testTimeout)
	defer cancel()
	return u.client.ProduceSync(ctx, records...).FirstErr()
}

func (u *user) send(records ...*kgo.Record) {
	u.Helper()
	u.must(u.try(records...))
}

// receive returns at least n records, and fails if one comes before its time.
func (u *user) receive(n int) (got []*kgo.Record) {
	u.Helper()
	ctx, cancel := context.WithTimeout(u.Context(), testTimeout/2)
	defer cancel()
	for len(got) < n {
		fetches := u.client.PollFetches(ctx)
		if ctx.Err() != nil {
			u.Fatalf("got %d of %d records", len(got), n)
		}
		now := time.Now().UnixMilli()
		for r := range fetches.RecordsAll() {
			if due := number(r, "x-due-at"); now < due || r.Timestamp.UnixMilli() < due {
				u.Fatalf("%s is due at %d, has the time %d and came at %d", r.Value, due, r.Timestamp.UnixMilli(), now)
			}
			got = append(got, r)
		}
	}
	return got
}

// expect receives exactly these values next.
func (u *user) expect(values string) []*kgo.Record {
	u.Helper()
	records := u.receive(len(strings.Fields(values)))
	var got []string
	for _, r := range records {
		got = append(got, string(r.Value))
	}
	if strings.Join(got, " ") != values {
		u.Fatalf("got %q, want %q", got, values)
	}
	return records
}

func (u *user) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

// number returns a header's value, or -1.
func number(r *kgo.Record, header string) int64 {
	for _, h := range r.Headers {
		if n, err := strconv.ParseInt(string(h.Value), 10, 64); h.Key == header && err == nil {
			return n
		}
	}
	return -1
}
