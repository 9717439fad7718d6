package backup

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/objectstest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// fillShop gives a cluster some of what the fixture in test/release lacks, and the usual things beside it.
func fillShop(t *testing.T, s *site) {
	ctx := t.Context()
	brokertest.CreateTopic(t, s.addrs, "orders", 3, map[string]string{"retention.bytes": "123456789"})
	for p := range int32(2) {
		s.write(t, "orders", p, 20, 100)
	}
	check(t, s.DeleteRecords(ctx, "orders", admin.AtOffset(7), 0))
	check(t, s.Seek(ctx, "billing", must(s.PlanSeek(ctx, "billing", admin.SeekSpec{To: admin.AtEnd(), Topics: []string{"orders"}}))(t)))
	check(t, s.SetQuotas(ctx, admin.QuotaEntity{ClientID: "batch"}, admin.Rates{admin.ProduceRate: 1 << 20}))

	p := must(producer.New(ctx, producer.Config{Brokers: s.addrs}))(t)
	defer p.Close()
	check(t, p.Schedule(ctx, producer.Schedule{Name: "yearly", Every: 365 * 24 * time.Hour, Message: producer.Message{Topic: "orders", Value: []byte("report")}}))
	must(p.Send(ctx, producer.Message{Topic: "orders", Key: []byte("reminder"), Delay: time.Hour}))(t)

	brokertest.CreateTopic(t, s.addrs, "history", 1, map[string]string{"remote.storage.enable": "true", "local.retention.bytes": "0", "segment.bytes": "1024"})
	for range 10 {
		s.write(t, "history", 0, 2, 1000)
	}
	wait.For(t, "the first records to be only in the object store", func() bool {
		local, err := kadm.NewClient(s.kafka).ListLocalLogStartOffsets(ctx, "history")
		return err == nil && local["history"][0].Offset > 0
	})
}

// describeOrders returns all that belongs to the topic orders, under whatever name it has.
func describeOrders(t *testing.T, s *site, name string) map[string]any {
	ctx := t.Context()
	settings := map[string]string{}
	for _, setting := range must(s.TopicSettings(ctx, name))(t) {
		settings[setting.Name] = setting.Value
	}
	return map[string]any{
		"records":   s.read(t, name),
		"settings":  settings,
		"pending":   must(s.Pending(ctx, name, "", 10))(t).Records,
		"schedules": must(s.Schedules(ctx, name))(t),
	}
}

func describeShop(t *testing.T, s *site) map[string]any {
	all := describeOrders(t, s, "orders")
	all["history"], all["quotas"] = s.read(t, "history"), must(s.Quotas(t.Context()))(t)
	var offsets []string
	for _, o := range must(kadm.NewClient(s.kafka).FetchOffsets(t.Context(), "billing"))(t).Sorted() {
		offsets = append(offsets, fmt.Sprint(o.Topic, o.Partition, o.At))
	}
	all["offsets"] = offsets
	return all
}

func compare(t *testing.T, got, want map[string]any) {
	t.Helper()
	for what, value := range want {
		if reflect.ValueOf(value).Len() == 0 || !reflect.DeepEqual(got[what], value) {
			t.Errorf("the %s:\n got %+v\nwant %+v", what, got[what], value)
		}
	}
}

func TestAClusterAndItsTopicsComeBackFromABackup(t *testing.T) {
	t.Parallel()
	// Both clusters' tiered topics and the backups share one store.
	store := objectstest.New(t)
	cfg := broker.ClusterConfig{Size: 1, ObjectStore: broker.ObjectStore{Location: store.Location(t)}, Tiering: broker.Tiering{UploadAfter: 10 * time.Millisecond}}
	source := startSite(t, cfg)
	fillShop(t, source)
	want := describeShop(t, source)
	made := source.create(t, store)
	check(t, source.DeleteTopic(t.Context(), "history"))

	t.Run("whole, on more brokers, after an interruption", func(t *testing.T) {
		cfg.Size = 3
		target := startSite(t, cfg)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stopped, err := Restore(ctx, target.own, store, RestoreOptions{ID: made.ID, Replicas: 3, Work: Work{Parallel: 1, Progress: func(p Progress) {
			if p.Bytes > made.Bytes/2 {
				cancel()
			}
		}}})
		if !errors.Is(err, context.Canceled) || !stopped.Begun {
			t.Fatalf("got %+v, %v", stopped, err)
		}
		restored := must(Restore(t.Context(), target.own, store, RestoreOptions{ID: made.ID, Replicas: 3}))(t)
		compare(t, describeShop(t, target), want)
		if replicas := must(target.Topic(t.Context(), "orders"))(t).Partitions[0].Replicas; len(replicas) != 3 || len(restored.Topics) != 2 {
			t.Errorf("got %+v, and the replicas %v", restored, replicas)
		}

		// The copy has backups of its own, and tells of the replicas that one broker cannot hold.
		again := target.create(t, store)
		back := must(Restore(t.Context(), source.own, store, RestoreOptions{ID: again.ID, Topics: map[string]string{"history": "history"}}))(t)
		if again.Cluster == made.Cluster || !strings.Contains(strings.Join(back.Notes, "\n"), "replica") {
			t.Errorf("got %+v and %+v", again, back)
		}
		if got := source.read(t, "history"); !reflect.DeepEqual(got, want["history"]) {
			t.Errorf("got %q", got)
		}
	})

	t.Run("one topic, from a store that is read-only", func(t *testing.T) {
		readOnly := objectstest.Wrap(store)
		readOnly.Inject(objectstest.Rule{Fault: objectstest.Down, Ops: objectstest.Writes})
		must(Restore(t.Context(), source.own, readOnly, RestoreOptions{ID: made.ID, Topics: map[string]string{"orders": "monday"}}))(t)
		compare(t, describeOrders(t, source, "monday"), describeOrders(t, source, "orders"))
	})

	t.Run("nothing is overwritten", func(t *testing.T) {
		source.write(t, "orders", 0, 1, 10)
		records, topics := source.read(t, "orders"), must(source.Topics(t.Context()))(t)
		for _, c := range []struct {
			why    string
			topics map[string]string
		}{
			{"orders", map[string]string{"orders": "orders", "history": "other"}},
			{"unknown", map[string]string{"unknown": "other"}},
			{"twice", map[string]string{"orders": "twice", "history": "twice"}},
			{"no/slash", map[string]string{"orders": "no/slash"}},
			{"orders", nil},
		} {
			_, err := Restore(t.Context(), source.own, store, RestoreOptions{ID: made.ID, Topics: c.topics})
			refused(t, err, c.why)
		}
		if got := must(source.Topics(t.Context()))(t); len(got) != len(topics) || !slices.Equal(source.read(t, "orders"), records) {
			t.Errorf("the cluster has changed, and has %+v", got)
		}
	})
}
