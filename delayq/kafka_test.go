package delayq_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestPlainKafkaClients(t *testing.T) {
	t.Parallel()
	addrs := brokertest.Start(t).Addrs()
	for name, scenario := range map[string]struct {
		run      func(*user)
		settings map[string]string
	}{
		"order":     {releasesInOrder, nil},
		"content":   {keepsContent, map[string]string{"message.timestamp.type": "LogAppendTime"}},
		"cancel":    {cancels, nil},
		"ids":       {replacesAndCancelsByID, nil},
		"schedule":  {ticksOnSchedule, nil},
		"refusals":  {refuses, map[string]string{"cleanup.policy": "compact", "max.message.bytes": "2000"}},
		"lifecycle": {followsItsTarget, nil},
		"pattern":   {producesBesideAPattern, nil},
		"confirmed": {forgetsOnceConfirmed, map[string]string{"min.insync.replicas": "3"}},
		"holdback":  {holdsBack, map[string]string{"delay.ms": "300"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario.run(newUser(t, addrs, name, 1, scenario.settings))
		})
	}
}

func releasesInOrder(u *user) {
	u.send(u.staged("past", "x-deliver-at=1"))
	u.expect("past")
	sent := time.Now().UnixMilli()
	u.send(u.staged("far", "x-delay="+hour), u.staged("a", "X-Delay= 50 "))
	if due := number(u.expect("a")[0], "x-due-at"); due < sent+50 {
		u.Fatalf("due at %d, with a delay of 50 from %d", due, sent)
	}

	// One flush makes one batch, whose records share an append time.
	u.client = brokertest.Client(u, u.addrs, kgo.ManualFlushing(), kgo.ConsumeTopics(u.topic), kgo.ConsumeStartOffset(kgo.NewOffset().At(2)))
	u.client.Produce(u.Context(), u.staged("far", "x-delay="+hour), nil)
	u.must(u.client.Flush(u.Context()))
	for _, r := range []*kgo.Record{u.staged("d", "x-delay=300"), u.staged("b", "x-delay=20"), u.staged("c", "x-delay=20")} {
		u.client.Produce(u.Context(), r, nil)
	}
	u.must(u.client.Flush(u.Context()))
	u.expect("b c d")
}

func forgetsOnceConfirmed(u *user) {
	u.send(u.staged("a", "x-delay=0"))
	u.expect("a")
	cl := brokertest.Client(u, u.addrs, client.OwnRequests())
	wait.For(u, "the record to be forgotten", func() bool {
		reports, err := admin.Wrap(cl).DelayStats(u.Context(), u.topic)
		return err == nil && admin.SumDelays(reports).Released == 1
	})
}

func keepsContent(u *user) {
	first := u.staged("", "x-delay=0")
	first.Value = nil
	second := u.staged(strings.Repeat("compressible", 100), "trace=7", "x-due-at=5", "x-delay=0")
	second.Key, second.Timestamp = []byte("k"), time.UnixMilli(1000)
	u.send(first, second)
	got := u.receive(2)
	if got[0].Key != nil || got[0].Value != nil {
		u.Errorf("null became %q and %q", got[0].Key, got[0].Value)
	}
	want := u.staged("", "trace=7", "x-delay=0", fmt.Sprint("x-due-at=", number(got[1], "x-due-at")), "x-staged-offset=1").Headers
	if r := got[1]; string(r.Key) != "k" || string(r.Value) != string(second.Value) || !reflect.DeepEqual(r.Headers, want) || r.Attrs.TimestampType() != 1 {
		u.Errorf("got %+v", r)
	}
}

func cancels(u *user) {
	u.send(u.staged("gone", "x-delay=0"))
	u.expect("gone")
	u.send(u.staged("cancelled", "x-delay=1200"), u.staged("kept", "x-delay=1200"),
		u.staged("", "x-cancel=1"), u.staged("", "x-cancel=0"), u.staged("", "x-cancel=6"), u.staged("later", "x-delay=1200"))
	u.expect("kept later")
}

func replacesAndCancelsByID(u *user) {
	u.send(u.staged("old", "x-delay="+hour, "x-delay-id=a"), u.staged("cancelled", "x-delay="+hour, "x-delay-id=b"))
	grown, err := kadm.NewClient(u.client).UpdatePartitions(u.Context(), 2, u.topic)
	u.must(errors.Join(err, grown.Error()))
	u.send(u.staged("", "x-cancel-id=b"), u.staged("new", "x-delay=0", "X-Delay-Id= a"))
	u.expect("new")
	cl := brokertest.Client(u, u.addrs, client.OwnRequests(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10*time.Millisecond))
	wait.For(u, "nothing to be pending", func() bool {
		reports, err := admin.Wrap(cl).DelayStats(u.Context(), u.topic)
		sum := admin.SumDelays(reports)
		return err == nil && len(reports) == 2 && sum.Pending == 0 && sum.Cancelled == 2
	})

	elsewhere, unstaged := u.staged("", "x-delay=0", "x-delay-id=a"), u.staged("", "x-cancel-id=a")
	elsewhere.Partition, unstaged.Topic = 1, u.topic
	for _, r := range []*kgo.Record{elsewhere, unstaged} {
		wait.For(u, "a refusal", func() bool {
			err := cl.ProduceSync(u.Context(), new(*r)).FirstErr()
			if err == nil {
				u.Fatalf("%s-%d took %v", r.Topic, r.Partition, r.Headers)
			}
			return errors.Is(err, kerr.InvalidRecord)
		})
	}
}

func ticksOnSchedule(u *user) {
	for range 2 {
		u.send(u.staged("tick", "x-schedule=a", "x-schedule-every=1000"))
	}
	ticks := u.receive(2)
	if apart := number(ticks[1], "x-due-at") - number(ticks[0], "x-due-at"); apart <= 0 || apart%1000 != 0 {
		u.Fatalf("two ticks are %d ms apart", apart)
	}
	u.send(u.staged("", "x-cancel-schedule=a"))
	listed, err := admin.Wrap(brokertest.Client(u, u.addrs, client.OwnRequests())).Schedules(u.Context(), u.topic)
	if err != nil || len(listed) > 0 {
		u.Fatalf("%+v is left: %v", listed, err)
	}
}

// With a pattern, franz-go only ever asks for all topics, and must find the staging
// topic among them.
func producesBesideAPattern(u *user) {
	u.send(u.staged("far", "x-delay="+hour))
	u.client = brokertest.Client(u, u.addrs, kgo.ConsumeRegex(), kgo.ConsumeTopics(".*"+u.topic))
	u.send(u.staged("near", "x-delay=0"))
	u.expect("near")
}

func refuses(u *user) {
	keyed := func(r *kgo.Record) *kgo.Record { r.Key = []byte("k"); return r }
	for r, want := range map[*kgo.Record]error{
		keyed(u.staged("v")):                                    kerr.InvalidRecord,
		keyed(u.staged("v", "x-delay=soon")):                    kerr.InvalidRecord,
		keyed(u.staged("seconds", "x-deliver-at=4000000000")):   kerr.InvalidRecord,
		u.staged("no key", "x-delay=0"):                         kerr.InvalidRecord,
		keyed(u.staged(strings.Repeat("v", 1900), "x-delay=0")): kerr.MessageTooLarge,
	} {
		if err := u.try(r); !errors.Is(err, want) {
			u.Errorf("%.10s with %v: got %v, want %v", r.Value, r.Headers, err, want)
		}
	}
	u.send(keyed(u.staged("sound", "x-delay=0")))
	u.expect("sound")

	var all kadm.Offsets
	all.AddOffset("__delay."+u.topic, 0, -1, -1)
	deleted, err := kadm.NewClient(u.client).DeleteRecords(u.Context(), all)
	if err = errors.Join(err, deleted.Error()); !errors.Is(err, kerr.PolicyViolation) {
		u.Errorf("deleting staged records: %v", err)
	}
}

func followsItsTarget(u *user) {
	ctx, admin, staging := u.Context(), kadm.NewClient(brokertest.Client(u, u.addrs)), "__delay."+u.topic
	u.send(u.staged("first", "x-delay=0"))
	u.expect("first")
	if _, err := admin.DeleteTopic(ctx, staging); !errors.Is(err, kerr.InvalidTopicException) {
		u.Fatalf("deleting the staging topic alone: %v", err)
	}

	grown, err := admin.UpdatePartitions(ctx, 3, u.topic)
	u.must(errors.Join(err, grown.Error()))
	altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("500")}}, u.topic)
	u.must(errors.Join(err, altered[0].Err))
	u.client = brokertest.Client(u, u.addrs, kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{u.topic: {2: kgo.NewOffset().AtStart()}}))
	if err := u.try(u.staged(strings.Repeat("v", 450), "x-delay=0")); !errors.Is(err, kerr.MessageTooLarge) {
		u.Fatalf("a record over the new limit: %v", err)
	}
	third := u.staged("third", "x-delay=0")
	third.Partition = 2
	u.send(third)
	u.expect("third")

	_, err = admin.DeleteTopic(ctx, u.topic)
	u.must(err)
	left, err := kadm.NewClient(brokertest.Client(u, u.addrs)).Metadata(ctx, staging)
	if u.must(err); !errors.Is(left.Topics[staging].Err, kerr.UnknownTopicOrPartition) {
		u.Fatalf("the staging topic outlived its target: %+v", left.Topics[staging])
	}
}

// The consumer's long poll outlasts the test, so only a wake-up can end it.
func holdsBack(u *user) {
	for _, stamp := range []time.Time{time.UnixMilli(1), time.Now().Add(time.Hour)} {
		sent := time.Now()
		u.send(&kgo.Record{Topic: u.topic, Value: []byte("v"), Timestamp: stamp})
		if r := u.expect("v")[0]; time.Since(sent) < 300*time.Millisecond || len(r.Headers) > 0 || r.Timestamp.UnixMilli() != stamp.UnixMilli() {
			u.Fatalf("got %+v after %v", r, time.Since(sent))
		}
	}
}
