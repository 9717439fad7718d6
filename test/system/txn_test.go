package system

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/raftwood/raftwood/test/rig/wait"
)

const (
	transfersTopic      = "transfers"
	transfersPartitions = 3
)

// tellers are two producers, one for each protocol, whose transactions overlap
// in every partition. Their ids share a shard.
type tellers struct {
	t         *testing.T
	ctx       context.Context
	clients   map[string]*kgo.Client
	committed []string
}

func (ts *tellers) each(step func(id string, client *kgo.Client) error) {
	ts.t.Helper()
	for id, client := range ts.clients {
		if err := step(id, client); err != nil {
			ts.t.Fatalf("%s: %v", id, err)
		}
	}
}

func (ts *tellers) send(value string, partitions ...int32) {
	ts.t.Helper()
	ts.each(func(id string, client *kgo.Client) error {
		var records []*kgo.Record
		for _, p := range partitions {
			records = append(records, &kgo.Record{Topic: transfersTopic, Partition: p, Value: []byte(id + " " + value)})
		}
		return client.ProduceSync(ts.ctx, records...).FirstErr()
	})
}

// transact calls at before the first write, between writes, before the end and after it.
func (ts *tellers) transact(value string, commit bool, at func(step int)) {
	ts.t.Helper()
	ts.each(func(_ string, client *kgo.Client) error { return client.BeginTransaction() })
	at(0)
	ts.send(value, 0)
	at(1)
	ts.send(value, 1, 2)
	at(2)
	ts.each(func(id string, client *kgo.Client) error {
		if commit {
			ts.committed = append(ts.committed, id+" "+value)
		}
		return client.EndTransaction(ts.ctx, kgo.TransactionEndTry(commit))
	})
	at(3)
}

// learnOfDeath waits until no survivor lists the victim, and the client has
// dropped it. franz-go fails a transaction with "unknown broker" if it drops its
// coordinator between routing AddPartitionsToTxn and sending it.
func learnOfDeath(c *cluster, client *kgo.Client, victim int32) {
	c.t.Helper()
	forgets := func(asked kmsg.Requestor) {
		wait.For(c.t, "the metadata to leave out the dead broker", func() bool {
			resp, err := kmsg.NewPtrMetadataRequest().RequestWith(c.t.Context(), asked)
			return err == nil && !slices.ContainsFunc(resp.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == victim })
		})
	}
	for _, id := range c.IDs() {
		if id != victim {
			forgets(client.Broker(int(id)))
		}
	}
	forgets(client)
}

// Every broker leads a partition, so the coordinator's death is also a leader's.
func TestTransactionsSurviveKillsAtEachStep(t *testing.T) {
	t.Parallel()
	const id, originalID = "teller-1", "teller-23"
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	c := startCluster(t, 3)
	c.createTopic(transfersTopic, transfersPartitions)
	ts := &tellers{t: t, ctx: ctx, clients: map[string]*kgo.Client{}}
	for id, versions := range map[string]*kversion.Versions{id: kversion.Stable(), originalID: kversion.V3_6_0()} {
		ts.clients[id] = c.newClient(kgo.TransactionalID(id), kgo.TransactionTimeout(2*time.Minute), kgo.MaxVersions(versions), kgo.RequestRetries(1000))
	}
	ts.transact("first", true, func(int) {})

	for round, kill := range []struct {
		step                int
		coordinator, commit bool
	}{{2, false, true}, {0, true, true}, {1, true, true}, {2, true, true}, {3, true, true}, {3, true, false}, {1, false, false}} {
		var victim int32
		wait.For(t, "the coordinator", func() bool {
			found := kadm.NewClient(c.newClient()).FindTxnCoordinators(ctx, id)[id]
			victim = found.NodeID
			return found.Err == nil && victim > 0
		})
		if !kill.coordinator {
			victim = victim%3 + 1
		}
		ts.transact(fmt.Sprint("round ", round), kill.commit, func(step int) {
			if step == kill.step {
				c.Kill(victim)
				if step < 2 { // partitions are still to be added
					learnOfDeath(c, ts.clients[originalID], victim)
				}
			}
		})
		c.Restart(victim)
		c.await(transfersTopic, "all replicas in sync", inSync)
	}
	ts.transact("last", true, func(step int) {
		if step >= 2 {
			for _, id := range c.IDs() {
				c.Kill(id)
			}
			for _, id := range c.IDs() {
				c.Launch(id)
			}
			c.AwaitAll()
		}
	})

	reader := c.newClient(kgo.ConsumeTopics(transfersTopic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	read := make([][]string, transfersPartitions)
	for ctx.Err() == nil && slices.ContainsFunc(read, func(values []string) bool { return len(values) < len(ts.committed) }) {
		reader.PollFetches(ctx).EachRecord(func(r *kgo.Record) { read[r.Partition] = append(read[r.Partition], string(r.Value)) })
	}
	slices.Sort(ts.committed)
	for p, values := range read {
		if slices.Sort(values); !slices.Equal(values, ts.committed) {
			t.Errorf("partition %d holds %q, want %q", p, values, ts.committed)
		}
	}
}
