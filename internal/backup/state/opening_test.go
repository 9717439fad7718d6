package state

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

// loadOne gives a topic's first partition one record from an hour ago.
func (r *rig) loadOne(topicID uuid.UUID, record batch.Record) {
	r.Helper()
	longAgo := time.Now().Add(-time.Hour)
	record.Time = longAgo.UnixMilli()
	b, err := batch.Build(batch.None, batch.Producer{ID: -1, Epoch: -1, Sequence: -1}, record)
	r.must(err)
	req := &backupmsg.LoadRequest{
		PartitionID: backupmsg.PartitionID{TopicID: topicID}, Finish: &backupmsg.Finish{End: 1},
		Entries: backupmsg.Entries{}.Append(backupmsg.Entry{AppendedAt: longAgo.UnixNano(), Batch: b}),
	}
	r.must(client.Retry(r.ctx, client.Transient, func() error {
		answer, err := r.cl.Request(r.ctx, req)
		if err != nil {
			return err
		}
		resp := answer.(*backupmsg.LoadResponse)
		return client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	}))
}

func (r *rig) values(topic string, n int) (values []string) {
	r.Helper()
	cl := r.client(kgo.ConsumeTopics(topic))
	for len(values) < n {
		fetches := cl.PollFetches(r.ctx)
		r.must(fetches.Err())
		for record := range fetches.RecordsAll() {
			values = append(values, string(record.Value))
		}
	}
	return values
}

func TestWhatComesBeforeATopicOpens(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)

	t.Run("overdue records wait for their target's own", func(t *testing.T) {
		r, stored := newRig(t, cluster), storedTopic("orders", 1)
		stored.Staging = &statemsg.Staging{ID: uuid.New(), IDPartitions: 1}
		restore, err := Begin(r.ctx, r.cl, &Snapshot{Topics: []Topic{stored}}, Options{Backup: "b1"})
		r.must(err)
		r.loadOne(restore.Topics[0].StagingID, batch.Record{Value: []byte("delayed")}.WithHeader(delaymsg.Delay, []byte("1")))

		// A delay that begins later, in a topic that is open, shows that there was time for a release.
		r.createTopic("clock", 1, nil)
		p, err := producer.New(r.ctx, producer.Config{Brokers: cluster.Addrs()})
		r.must(err)
		defer p.Close()
		_, err = p.Send(r.ctx, producer.Message{Topic: "clock", Value: []byte("tick"), Delay: 100 * time.Millisecond})
		r.must(err)
		wait.For(t, "the later delay", func() bool {
			ends, _ := r.adm.ListEndOffsets(r.ctx, "clock")
			return ends["clock"][0].Offset == 1
		})

		r.loadOne(restore.Topics[0].ID, batch.Record{Value: []byte("stored")})
		r.must(restore.Finish(r.ctx, func(string, int32) int64 { return 1 }))
		if first := r.values("orders", 1)[0]; first != "stored" {
			t.Fatalf("offset 0 has %q", first)
		}
		if got := r.values("orders", 2); !slices.Equal(got, []string{"stored", "delayed"}) {
			t.Fatalf("got %q", got)
		}
	})

	t.Run("denials are in force, and grants are not", func(t *testing.T) {
		r, s := newRig(t, cluster), &Snapshot{Topics: []Topic{storedTopic("secrets", 1)}}
		s.ACLs = brokertest.Allow(access.Topic, "secrets", access.Read, access.Write)
		s.ACLs[0].User, s.ACLs[1].User, s.ACLs[1].Deny = "User:alice", "User:alice", true
		restore, err := Begin(r.ctx, r.cl, s, Options{Backup: "b2"})
		r.must(err)
		_, err = r.adm.DeleteTopic(r.ctx, "secrets") // which stops the restore at the opening
		r.must(err)
		expectText(t, fmt.Sprint(restore.Finish(r.ctx, nil)), "deleted during its restore")
		if got := r.cut(CutOptions{}).ACLs; !slices.Equal(got, s.ACLs[1:]) {
			t.Fatalf("the ACLs are %+v", got)
		}
	})
}
