package dataapi_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// staging creates the staging topic of a topic in the lone cluster.
func (tp *topic) staging() *topic {
	staging := tp.reconnected()
	staging.name = delaymsg.Staging(tp.name)
	wait.For(tp.t, "the staging topic", func() bool {
		req := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &staging.name}}}
		staging.id = wiretest.Ask[*kmsg.MetadataResponse](staging.conn, req).Topics[0].TopicID
		return staging.end().ErrorCode == 0
	})
	return staging
}

func waiting(req *kmsg.FetchRequest, limit time.Duration) *kmsg.FetchRequest {
	req.MaxWaitMillis = int32(limit.Milliseconds())
	return req
}

func TestStagedRecordsAreShownOnlyToThoseWhoAsk(t *testing.T) {
	t.Parallel()
	reader := newTopic(t, lone, 1, nil).staging()
	reader.write(0, build(t, batch.None, anonymous, record("k", "x-delay=3600000")))
	wantValues(t, reader.read(0), "v")
	if end := reader.end().Offset; end != 1 {
		t.Errorf("the end is %d", end)
	}

	other := reader.reconnected()
	other.conn.ClientID = "raftwood"
	for _, version := range []int16{4, 12, 17} {
		for _, offset := range []int64{0, 1, 99} {
			req := other.fetchRequest(offset)
			req.Version = version
			got := other.fetch(req)[0]
			if wantValues(t, got); got.HighWatermark != offset || got.LastStableOffset != offset {
				t.Errorf("version %d at offset %d gave %+v", version, offset, got)
			}
		}
	}
	for asked, want := range map[int64]int64{-2: 0, -1: 0, -3: -1, 0: -1} {
		if got := other.list(other.listRequest(asked)); got.ErrorCode != 0 || got.Offset != want {
			t.Errorf("timestamp %d gave %+v", asked, got)
		}
	}
	other.name += "-absent"
	wantCode(t, "an absent staging topic", other.fetch(other.fetchRequest(0))[0].ErrorCode, kerr.UnknownTopicOrPartition)
}

// An answer at once would have a client with a pattern ask without pause.
func TestHiddenTopicsNeitherEndNorHoldUpALongPoll(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, lone, 1, nil)
	staging := tp.staging()
	staging.write(0, build(t, batch.None, anonymous, record("k", "x-delay=3600000")))
	req := tp.fetchRequest(0)
	for _, name := range []string{staging.name, controller.GroupsTopic, controller.TransactionsTopic, controller.QueuesTopic} {
		req.Topics = append(req.Topics, (&topic{name: name}).fetchRequest(0).Topics...)
	}
	poller := tp.reconnected()
	poller.conn.ClientID = "pattern"

	const pause = 50 * time.Millisecond
	began := time.Now()
	for _, got := range wiretest.Ask[*kmsg.FetchResponse](poller.conn, waiting(req, pause)).Topics {
		wantValues(t, got.Partitions[0])
	}
	if waited := time.Since(began); waited < pause {
		t.Errorf("the answer came after %v", waited)
	}
	tp.write(0, plain(t, "a"))
	wantValues(t, poller.fetch(waiting(req, time.Minute))[0], "a")
}

func TestAPatternIsNotStoppedByRightsToAStagingTopic(t *testing.T) {
	t.Parallel()
	addrs := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password}).Addrs()
	brokertest.AddUser(t, addrs, "writer", brokertest.Allow(access.Topic, "orders", access.Create, access.Write))
	brokertest.AddUser(t, addrs, "reader", brokertest.Allow(access.Topic, "orders", access.Read))
	brokertest.AddUser(t, addrs, "outsider")
	staging := &topic{name: delaymsg.Staging("orders")}
	writer := brokertest.Client(t, addrs, brokertest.As("writer"), kgo.AllowAutoTopicCreation(), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	delayed := &kgo.Record{Topic: staging.name, Headers: []kgo.RecordHeader{{Key: delaymsg.Delay, Value: []byte("3600000")}}}
	if err := writer.ProduceSync(t.Context(), delayed).FirstErr(); err != nil {
		t.Fatal(err)
	}
	byName := kversion.Stable()
	byName.SetMaxKeyVersion(kmsg.Fetch.Int16(), 12)
	for _, c := range []struct {
		user, clientID string
		want           error
	}{
		{"reader", "pattern", nil},
		{"reader", "curious" + delaymsg.ReaderSuffix, kerr.TopicAuthorizationFailed},
		{"outsider", "pattern", kerr.TopicAuthorizationFailed},
	} {
		client := brokertest.Client(t, addrs, brokertest.As(c.user), kgo.ClientID(c.clientID), kgo.MaxVersions(byName))
		resp, err := staging.fetchRequest(0).RequestWith(t.Context(), client.SeedBrokers()[0])
		if err != nil {
			t.Fatal(err)
		}
		got := resp.Topics[0].Partitions[0]
		if wantCode(t, c.user+" as "+c.clientID, got.ErrorCode, c.want); len(got.RecordBatches) > 0 {
			t.Errorf("%s as %s got records", c.user, c.clientID)
		}
	}
}
