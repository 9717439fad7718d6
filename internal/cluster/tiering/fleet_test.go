package tiering_test

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/objectstest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const grace = 200 * time.Millisecond

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fleet is a cluster whose brokers can each be given another store or folder.
type fleet struct {
	t       *testing.T
	addrs   []string
	configs []node.Config // broker i+1 is at i
	nodes   []*node.Node
	written map[string]int   // records, by topic
	joined  map[int32]string // the Raft addresses of brokers that are not among the peers
}

// newFleet returns a stopped cluster with a broker for each store.
func newFleet(t *testing.T, stores ...objects.Store) *fleet {
	f := &fleet{t: t, nodes: make([]*node.Node, len(stores)), written: map[string]int{}, joined: map[int32]string{}}
	peers := map[int32]string{}
	for i, store := range stores {
		if len(stores) > 1 {
			peers[int32(i+1)] = proctest.ReserveAddr(t)
		}
		f.addrs = append(f.addrs, proctest.ReserveAddr(t))
		f.configs = append(f.configs, node.Config{
			ID: int32(i + 1), Dir: t.TempDir(), Peers: peers, CleanEvery: 25 * time.Millisecond,
			// Each record gets an object of its own, and four objects make an index page.
			ObjectStore: store, ObjectGrace: grace, Tier: remote.Config{ObjectBytes: 1, UploadAfter: time.Millisecond, Fanout: 2},
		})
	}
	t.Cleanup(func() { f.stop() })
	return f
}

func (f *fleet) ctx() context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), 45*time.Second)
	f.t.Cleanup(cancel)
	return ctx
}

// start starts the brokers that do not run.
func (f *fleet) start() *fleet {
	f.t.Helper()
	ctx := f.ctx()
	var starts errgroup.Group
	for i, cfg := range f.configs {
		if f.nodes[i] == nil {
			starts.Go(func() error {
				ports, err := node.Guard{}.Bind(f.addrs[i], "", cmp.Or(cfg.Peers[cfg.ID], f.joined[cfg.ID]))
				if err == nil {
					f.nodes[i], err = node.Start(ctx, cfg, ports)
				}
				return err
			})
		}
	}
	must(f.t, starts.Wait())
	return f
}

// join adds a broker to the running cluster.
func (f *fleet) join(store objects.Store) {
	cfg := f.configs[0]
	cfg.ID, cfg.Dir, cfg.Peers, cfg.Join, cfg.ObjectStore = int32(len(f.configs)+1), f.t.TempDir(), nil, cfg.Peers[1], store
	f.joined[cfg.ID] = proctest.ReserveAddr(f.t)
	f.addrs, f.configs, f.nodes = append(f.addrs, proctest.ReserveAddr(f.t)), append(f.configs, cfg), append(f.nodes, nil)
	f.start()
}

// stop stops the brokers with these ids, or all.
func (f *fleet) stop(ids ...int) {
	for i, n := range f.nodes {
		if n != nil && (len(ids) == 0 || slices.Contains(ids, i+1)) {
			must(f.t, n.Halt())
			f.nodes[i] = nil
		}
	}
}

// restartWith gives a broker another store.
func (f *fleet) restartWith(id int, store objects.Store) {
	f.stop(id)
	f.configs[id-1].ObjectStore = store
	f.start()
}

// with calls use with a new client, which knows nothing of earlier leaders.
func (f *fleet) with(use func(*kgo.Client), opts ...kgo.Opt) {
	var addrs []string
	for i, n := range f.nodes {
		if n != nil {
			addrs = append(addrs, f.addrs[i])
		}
	}
	cl := brokertest.Client(f.t, addrs, append(opts, client.OwnRequests(), kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }))...)
	defer cl.Close()
	use(cl)
}

// create makes a tiered topic of one partition, on the brokers given or on all, that keeps nothing locally.
func (f *fleet) create(topic string, replicas ...int32) {
	f.t.Helper()
	brokertest.CreateTopic(f.t, f.addrs[:1], topic, 1, nil)
	f.with(func(cl *kgo.Client) {
		if len(replicas) > 0 {
			var req kadm.AlterPartitionAssignmentsReq
			req.Assign(topic, 0, replicas)
			moved, err := kadm.NewClient(cl).AlterPartitionAssignments(f.ctx(), req)
			must(f.t, err)
			must(f.t, moved.Error())
			wait.For(f.t, "the move of "+topic, func() bool {
				details, err := kadm.NewClient(cl).ListTopics(f.ctx(), topic)
				p := details[topic].Partitions[0]
				return err == nil && slices.Equal(p.Replicas, replicas) && p.Leader == replicas[0]
			})
		}
	})
	f.configure(topic, "remote.storage.enable=true", "local.retention.bytes=1")
}

// configure goes through broker 1.
func (f *fleet) configure(topic string, settings ...string) {
	f.t.Helper()
	var edits []kadm.AlterConfig
	for _, s := range settings {
		name, value, _ := strings.Cut(s, "=")
		edits = append(edits, kadm.AlterConfig{Name: name, Value: &value})
	}
	f.with(func(cl *kgo.Client) {
		wait.For(f.t, "a broker with a store to take the settings", func() bool {
			results, err := kadm.NewClient(cl).AlterTopicConfigs(f.ctx(), edits, topic)
			return err == nil && results[0].Err == nil
		})
	})
}

func (f *fleet) write(topic string, records int) {
	f.t.Helper()
	f.with(func(cl *kgo.Client) {
		for range records {
			must(f.t, cl.ProduceSync(f.ctx(), &kgo.Record{Topic: topic, Value: fmt.Append(nil, f.written[topic])}).FirstErr())
			f.written[topic]++
		}
	}, kgo.ProducerLinger(0))
}

// tiered returns the state of a topic's partition, once its leader answers.
func (f *fleet) tiered(topic string) (p admin.PartitionReport) {
	f.t.Helper()
	f.await(topic, "a leader", func(found admin.PartitionReport) bool { p = found; return true })
	return p
}

func (f *fleet) await(topic, what string, done func(admin.PartitionReport) bool) {
	f.t.Helper()
	f.with(func(cl *kgo.Client) {
		f.t.Helper()
		wait.For(f.t, what+" of "+topic, func() bool {
			report, err := admin.Wrap(cl).Topic(f.ctx(), topic)
			return err == nil && report.Partitions[0].Tiered != nil && done(report.Partitions[0])
		})
	})
}

func (f *fleet) awaitEviction(topic string) {
	f.t.Helper()
	f.await(topic, "the eviction", func(p admin.PartitionReport) bool { return p.Tiered.LocalStart == *p.End })
}

// fill writes records, and waits until only the store has them.
func (f *fleet) fill(topic string, records int) {
	f.t.Helper()
	f.write(topic, records)
	f.awaitEviction(topic)
}

// expectRecords reads all that was written, but for the first so many.
func (f *fleet) expectRecords(topic string, from int) {
	f.t.Helper()
	f.with(func(cl *kgo.Client) {
		for ctx := f.ctx(); from < f.written[topic]; {
			for r := range cl.PollFetches(ctx).RecordsAll() {
				if string(r.Value) != fmt.Sprint(from) {
					f.t.Fatalf("%s has %q at offset %d, want %d", topic, r.Value, r.Offset, from)
				}
				from++
			}
			must(f.t, ctx.Err())
		}
	}, kgo.ConsumeTopics(topic))
}

func (f *fleet) deleteRecords(topic string, before int64) {
	f.t.Helper()
	f.with(func(cl *kgo.Client) {
		results, err := kadm.NewClient(cl).DeleteRecords(f.ctx(), kadm.Offsets{topic: {0: {Topic: topic, At: before}}})
		must(f.t, err)
		must(f.t, results.Error())
	})
}

func (f *fleet) deleteTopic(topic string) {
	f.t.Helper()
	f.with(func(cl *kgo.Client) {
		_, err := kadm.NewClient(cl).DeleteTopic(f.ctx(), topic)
		must(f.t, err)
	})
	delete(f.written, topic)
}

// prefix returns what the keys of a topic's objects begin with.
func (f *fleet) prefix(topic string) (prefix string) {
	f.t.Helper()
	f.with(func(cl *kgo.Client) {
		view, err := kadm.NewClient(cl).Metadata(f.ctx(), topic)
		must(f.t, err)
		must(f.t, view.Topics.Error())
		prefix = remote.TopicPrefix(view.Cluster, view.Topics[topic].ID)
	})
	return prefix
}

func (f *fleet) awaitStatus(what string, done func(admin.TieringReport) bool) {
	f.t.Helper()
	f.with(func(cl *kgo.Client) {
		f.t.Helper()
		wait.For(f.t, "a status with "+what, func() bool {
			report, err := admin.Wrap(cl).Cluster(f.ctx())
			if report.Tiering == nil {
				report.Tiering = new(admin.TieringReport)
			}
			return err == nil && done(*report.Tiering)
		})
	})
}

func (f *fleet) awaitProblem(broker int32, text string) {
	f.t.Helper()
	f.awaitStatus(fmt.Sprintf("%q for broker %d", text, broker), func(r admin.TieringReport) bool {
		return slices.ContainsFunc(r.Problems, func(p admin.TieringProblem) bool { return p.Broker == broker && strings.Contains(p.Reason, text) })
	})
}

func (f *fleet) awaitKept(want bool) {
	f.t.Helper()
	f.awaitStatus(fmt.Sprint("kept=", want), func(r admin.TieringReport) bool { return r.Kept == want })
}

func (f *fleet) reclaim() {
	f.t.Helper()
	f.with(func(cl *kgo.Client) { must(f.t, admin.Wrap(cl).Reclaim(f.ctx())) })
	f.awaitKept(false)
}

// awaitSweep returns once the cluster has removed garbage of both kinds that was made after the call.
// So it has also had its chance at any that was there before.
func (f *fleet) awaitSweep(store *objectstest.Store) {
	f.t.Helper()
	const topic = "garbage"
	f.create(topic)
	f.fill(topic, 2)
	prefix := f.prefix(topic)
	f.deleteRecords(topic, 1)
	awaitObjects(f.t, store, prefix, 1)
	f.deleteTopic(topic)
	awaitObjects(f.t, store, prefix, 0)
}

func awaitObjects(t *testing.T, store *objectstest.Store, prefix string, want int) {
	t.Helper()
	wait.For(t, fmt.Sprint(want, " objects under ", prefix), func() bool { return len(store.Keys(t, prefix)) == want })
}

func expectObjects(t *testing.T, store *objectstest.Store, keys []string) {
	t.Helper()
	if len(keys) == 0 {
		t.Fatal("no objects are expected")
	}
	for _, key := range keys {
		if _, err := store.Inner.Get(t.Context(), key); err != nil {
			t.Fatal(err)
		}
	}
}

func copyStore(t *testing.T, from, to *objectstest.Store) {
	for _, key := range from.Keys(t, "") {
		data, err := from.Inner.Get(t.Context(), key)
		must(t, err)
		must(t, to.Inner.Put(t.Context(), key, data))
	}
}

// copyFolder copies a stopped broker's folder. With unseen the copy shares the original's witness
// file, so that like a snapshot of the disk it leaves no trace.
func copyFolder(t *testing.T, from string, unseen bool) string {
	to := t.TempDir()
	must(t, os.CopyFS(to, os.DirFS(from)))
	witnesses, err := fs.Glob(os.DirFS(from), "witness.*")
	must(t, err)
	for _, name := range witnesses {
		if unseen {
			must(t, os.Remove(filepath.Join(to, name)))
			must(t, os.Link(filepath.Join(from, name), filepath.Join(to, name)))
		}
	}
	return to
}
