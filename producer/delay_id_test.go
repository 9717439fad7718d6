package producer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func ExampleProducer_CancelID() {
	ctx := context.Background()
	p, err := producer.New(ctx, producer.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	_, err = p.Send(ctx, producer.Message{Topic: "reminders", DelayID: "order-8", Value: []byte("unpaid"), Delay: 30 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.CancelID(ctx, "reminders", "order-8"))
	fmt.Println(errors.Is(p.CancelID(ctx, "reminders", "order-8"), producer.ErrNotPending))
	// Output:
	// <nil>
	// true
}

func ExampleProducer_Schedule() {
	ctx := context.Background()
	p, err := producer.New(ctx, producer.Config{Brokers: brokers})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	fmt.Println(p.Schedule(ctx, producer.Schedule{
		Name: "nightly-report", Cron: "30 2 * * *", Zone: "Europe/Berlin",
		Message: producer.Message{Topic: "reports", Value: []byte("sales")},
	}))
	// Output: <nil>
}

func wantIs(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func headerOf(r consumer.Record, name string) string {
	for _, h := range r.Headers {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

func TestIDsOutlastOtherKeysAndTheTopicsGrowth(t *testing.T) {
	t.Parallel()
	const ids = 12
	topic, ctx := newTopic(t, nil), t.Context()
	before := newProducer(t, producer.Config{Topic: topic})
	var first []producer.Result
	for i := range ids {
		first = append(first, mustSend(t, before, producer.Message{DelayID: fmt.Sprint("order-", i), Key: []byte("a"), Value: []byte("old"), Delay: time.Hour}))
	}
	admin := kadm.NewClient(brokertest.Client(t, brokers))
	grown, err := admin.UpdatePartitions(ctx, 7, topic)
	wantIs(t, errors.Join(err, grown.Error()), nil)
	after := newProducer(t, producer.Config{Topic: topic})
	wait.For(t, "the new partitions", func() bool {
		_, err := after.Send(ctx, producer.Message{Delay: time.Hour, Partition: new(int32(6))})
		return err == nil
	})

	var want []string
	for i := range ids {
		id := fmt.Sprint("order-", i)
		pending, err := after.Lookup(ctx, "", " "+id+"\r\n")
		if err != nil || pending.Result != first[i] || string(pending.Key) != "a" || pending.ValueBytes != 3 || time.Until(pending.Due) < time.Minute {
			t.Fatalf("%s is %+v, and was sent to %+v: %v", id, pending, first[i], err)
		}
		if i%2 == 0 {
			wantIs(t, after.CancelID(ctx, "", id), nil)
		} else {
			want = append(want, id)
			mustSend(t, after, producer.Message{DelayID: id, Key: []byte(id + "'s other key"), Value: []byte(id)})
		}
		wantIs(t, before.Cancel(ctx, first[i]), nil) // which says that it will never be delivered
		wantIs(t, before.CancelID(ctx, "", id), producer.ErrNotPending)
		_, err = before.Lookup(ctx, "", id)
		wantIs(t, err, producer.ErrNotPending)
	}
	var got []string
	for _, r := range read(t, brokers, topic, len(want)) {
		if got = append(got, string(r.Value)); headerOf(r, "x-delay-id") != string(r.Value) {
			t.Errorf("%s has the headers %q", r.Value, r.Headers)
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestACancelByIDFollowsEarlierSends(t *testing.T) {
	t.Parallel()
	p := newProducer(t, producer.Config{Topic: newTopic(t, nil), Linger: 50 * time.Millisecond})
	p.SendAsync(t.Context(), producer.Message{DelayID: "a", Delay: time.Hour}, nil)
	wantIs(t, p.CancelID(t.Context(), "", "a"), nil)
}

func TestAConsumedIDReplacesNothing(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	p := newProducer(t, producer.Config{Topic: topic})
	mustSend(t, p, producer.Message{DelayID: "a"})
	consumed := read(t, brokers, topic, 1)[0]
	newer := mustSend(t, p, producer.Message{Headers: []producer.Header{{Key: "X-Delay-ID", Value: []byte("a")}}, Delay: time.Hour})
	mustSend(t, p, producer.Message{Headers: consumed.Headers, Delay: time.Hour})
	if pending, err := p.Lookup(t.Context(), "", "a"); err != nil || pending.Result != newer {
		t.Errorf("found %+v, want %+v: %v", pending, newer, err)
	}
}

func TestIDsFollowATopicThatIsMadeAgain(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	p := newProducer(t, producer.Config{Topic: topic, NoAutoCreate: true})
	var old producer.Result
	var m producer.Message
	for i := 0; old.Partition == 0; i++ {
		m = producer.Message{DelayID: fmt.Sprint(i), Delay: time.Hour}
		old = mustSend(t, p, m)
	}
	deleted, err := kadm.NewClient(brokertest.Client(t, brokers)).DeleteTopic(t.Context(), topic)
	wantIs(t, errors.Join(err, deleted.Err), nil)
	brokertest.CreateTopic(t, brokers, topic, 1, nil)
	// A broker that lags may still take a send for the old topic.
	wait.For(t, "a send to the new topic", func() bool { return mustSend(t, p, m).Partition == 0 })
}

func TestIDsInTransactions(t *testing.T) {
	t.Parallel()
	topic, ctx := newTopic(t, nil), t.Context()
	p := newProducer(t, producer.Config{Topic: topic})
	txn, err := producer.NewTransactional(ctx, producer.TransactionConfig{Config: producer.Config{Brokers: brokers, Topic: topic}, TransactionalID: topic})
	wantIs(t, err, nil)
	defer txn.Close()
	for _, id := range []string{"replaced", "cancelled"} {
		mustSend(t, p, producer.Message{DelayID: id, Value: []byte("old"), Delay: time.Hour})
	}
	change := func(tx *producer.Transaction) error {
		return errors.Join(tx.Send(producer.Message{DelayID: "replaced", Value: []byte("newer"), Delay: time.Hour}), tx.CancelID("", "cancelled"))
	}
	sizes := func() string {
		replaced, _ := p.Lookup(ctx, "", "replaced")
		cancelled, _ := p.Lookup(ctx, "", "cancelled")
		return fmt.Sprint(replaced.ValueBytes, cancelled.ValueBytes)
	}
	wantIs(t, txn.Transact(ctx, func(tx *producer.Transaction) error {
		return errors.Join(change(tx), tx.Send(producer.Message{DelayID: " ", Delay: time.Hour}))
	}), producer.ErrAborted)
	if got := sizes(); got != "3 3" {
		t.Fatalf("after an abort the values have %s bytes", got)
	}
	wantIs(t, txn.Transact(ctx, change), nil)
	wait.For(t, "the commit to take effect", func() bool { return sizes() == "5 0" })

	// This cancel may overtake the commit's marker.
	wantIs(t, txn.Transact(ctx, func(tx *producer.Transaction) error {
		return tx.Send(producer.Message{DelayID: "paid", Delay: time.Hour})
	}), nil)
	wantIs(t, p.CancelID(ctx, "", "paid"), nil)
}

func TestAScheduleKeepsItsPhaseWhenDeclaredAgain(t *testing.T) {
	t.Parallel()
	topic, ctx := newTopic(t, nil), t.Context()
	p := newProducer(t, producer.Config{Topic: topic})
	s := producer.Schedule{Name: "poll", Every: time.Second, Message: producer.Message{Key: []byte("k"), Value: []byte("first"), RoutingKey: "a.b"}}
	wantIs(t, p.Schedule(ctx, s), nil)
	wantIs(t, p.Schedule(ctx, producer.Schedule{Name: "new year", Cron: " 0  0 1 JAN * ", Zone: "Asia/Tokyo"}), nil)
	wantIs(t, p.CancelID(ctx, "", "poll"), producer.ErrNotPending) // an id is not a name
	s.Message.Value = []byte("second")
	wait.For(t, "a tick", func() bool {
		wantIs(t, p.Schedule(ctx, s), nil)
		status, err := p.LookupSchedule(ctx, "", "poll")
		wantIs(t, err, nil)
		return !status.Last.IsZero()
	})
	ticks := read(t, brokers, topic, 2)
	first, _ := strconv.Atoi(headerOf(ticks[0], "x-due-at"))
	second, _ := strconv.Atoi(headerOf(ticks[1], "x-due-at"))
	if second <= first || (second-first)%1000 != 0 || string(ticks[1].Value) != "second" || headerOf(ticks[1], "x-schedule") != "poll" || headerOf(ticks[1], "x-routing-key") != "a.b" {
		t.Errorf("the ticks are %+v", ticks)
	}

	listed, err := p.Schedules(ctx, "")
	if err != nil || len(listed) != 2 || listed[0].Cron != "0 0 1 jan *" || listed[0].Next.UTC().Format("01-02 15:04") != "12-31 15:00" || listed[1].Every != time.Second {
		t.Errorf("listed %+v: %v", listed, err)
	}
	wantIs(t, p.Unschedule(ctx, "", "poll"), nil)
	wantIs(t, p.Unschedule(ctx, "", "poll"), producer.ErrNoSchedule)
	_, err = p.LookupSchedule(ctx, "", "poll")
	wantIs(t, err, producer.ErrNoSchedule)
}

func TestBadIDsAndSchedulesNameTheirCause(t *testing.T) {
	t.Parallel()
	p, ctx := newProducer(t, producer.Config{Topic: newTopic(t, nil)}), t.Context()
	send := func(m producer.Message) error { _, err := p.Send(ctx, m); return err }
	_, missing := p.Lookup(ctx, "no-such-topic", "a")
	wantIs(t, missing, kerr.UnknownTopicOrPartition)
	for cause, err := range map[string]error{
		"over the limit of 255":     send(producer.Message{DelayID: strings.Repeat("x", 256)}),
		"not UTF-8":                 send(producer.Message{DelayID: "\xff"}),
		"its id belongs in":         send(producer.Message{DelayID: "a", Partition: new(int32(5))}),
		"is empty":                  p.CancelID(ctx, "", ""),
		"exactly one of":            p.Schedule(ctx, producer.Schedule{Name: "a"}),
		"cannot have Delay":         p.Schedule(ctx, producer.Schedule{Name: "a", Every: time.Hour, Message: producer.Message{Delay: 1}}),
		"cannot have JobID":         p.Schedule(ctx, producer.Schedule{Name: "a", Every: time.Hour, Message: producer.Message{JobID: "j"}}),
		"shortest interval":         p.Schedule(ctx, producer.Schedule{Name: "a", Every: time.Millisecond}),
		"above maximum (23)":        p.Schedule(ctx, producer.Schedule{Name: "a", Cron: "0 24 * * *"}),
		"not the name of a time zo": p.Schedule(ctx, producer.Schedule{Name: "a", Cron: "@daily", Zone: "Mars/Olympus"}),
	} {
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestIDsAndSchedulesObeyACLs(t *testing.T) {
	t.Parallel()
	addrs, ctx := brokertest.StartWithAuth(t).Addrs(), t.Context()
	as := func(user string, ops ...access.Operation) *producer.Producer {
		brokertest.AddUser(t, addrs, user, brokertest.Allow(access.Topic, "t", ops...))
		return newProducer(t, producer.Config{Brokers: addrs, Topic: "t", Credentials: &credentials.Credentials{User: user, Password: func() string { return brokertest.Password }}})
	}
	writer, reader := as("writer", access.Write, access.Create), as("reader", access.Read)
	mustSend(t, writer, producer.Message{DelayID: "a", Delay: time.Hour})
	wantIs(t, writer.Schedule(ctx, producer.Schedule{Name: "s", Every: time.Hour}), nil)

	_, lookup := writer.Lookup(ctx, "", "a")
	_, list := writer.Schedules(ctx, "")
	for _, err := range []error{lookup, list, reader.CancelID(ctx, "", "a"), reader.Unschedule(ctx, "", "s"), reader.Schedule(ctx, producer.Schedule{Name: "s", Every: time.Minute})} {
		if !errors.Is(err, kerr.TopicAuthorizationFailed) && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
			t.Errorf("got %v", err)
		}
	}
	_, err := reader.Lookup(ctx, "", "a")
	wantIs(t, err, nil)
	if s, err := reader.LookupSchedule(ctx, "", "s"); err != nil || s.Every != time.Hour {
		t.Errorf("the schedule is %+v: %v", s, err)
	}
	wantIs(t, errors.Join(writer.CancelID(ctx, "", "a"), writer.Unschedule(ctx, "", "s")), nil)
}
