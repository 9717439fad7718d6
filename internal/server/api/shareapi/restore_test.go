package shareapi_test

import (
	"crypto/rand"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/backup"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// restored backs up the operator's cluster, and returns the same operator of a restored one.
func (o *operator) restored() *operator {
	o.Helper()
	store := objects.Folder(o.TempDir())
	_, err := backup.Create(o.ctx, o.client(client.OwnRequests()), store, backup.CreateOptions{})
	o.must(err)

	f := *o.fixture
	f.cluster = brokertest.StartWith(o, broker.ClusterConfig{Size: 1})
	f.cl = f.client(client.OwnRequests())
	brokertest.CreateTopic(o, f.cluster.Addrs(), rand.Text(), 3, nil) // so that the restored partitions get other Raft groups
	_, err = backup.Restore(o.ctx, f.cl, store, backup.RestoreOptions{ID: backup.Latest})
	o.must(err)
	if f.id = f.topic().ID; f.id == o.id {
		o.Fatal("the restored topic has its old id")
	}
	return &operator{&f, admin.Wrap(f.cl), o.dead}
}

func TestAQueueGoesOnAfterARestore(t *testing.T) {
	t.Parallel()
	o := newOperator(newFixture(t, brokertest.StartWith(t, broker.ClusterConfig{Size: 1})), "dead")
	job := func(key, id string) {
		t.Helper()
		o.must(o.cl.ProduceSync(o.ctx, &kgo.Record{Key: []byte(key), Headers: []kgo.RecordHeader{{Key: "x-job-id", Value: []byte(id)}}}).FirstErr())
	}
	o.kill("a") // 0
	o.redriveAll(1)
	o.expectKeys("a", kgo.AckAccept) // 1
	o.kill("b")                      // 2
	job("c", "finished")             // 3
	job("d", "open")                 // 4
	o.produce(o.cl, "ef")            // 5 and 6
	m := o.join()
	m.expect("3", "4", "5", "6")
	m.ack(nil, kgo.AckAccept, 3)
	m.ack(nil, kgo.AckReject, 5)
	m.ack(nil, kgo.AckRelease, 4)
	o.awaitCounts("the dead letters", func(c queuemsg.Counts) bool { return c.Owed == 0 })
	o.redrive(admin.RedriveOptions{Count: 1}, admin.RedriveReport{Sent: 1}) // 7

	// The second restore is of a restored cluster, whose topic has two former ids.
	o = o.restored().restored()
	o.expectLetters("a:redriven b:redriven e:outstanding")
	o.expectCounts(3, 1, 2)
	o.configure(queuemsg.Bindings, "#") // which has the jobs counted by reading them
	o.expectCounts(3, 1, 2)
	job("c", "finished") // 8
	job("d", "open")     // 9
	m = o.join()
	m.expect("4'", "6", "7") // the failed attempt counts, the lock is gone, and the redriven job is still this queue's
	m.ack(nil, kgo.AckAccept, 4, 6, 7)
	m.close()

	o.redriveAll(1)
	o.expectKeys("e", kgo.AckReject)
	o.expectLetters("a:redriven b:redriven e:redriven e:outstanding")
}
