package recovery_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a cluster whose brokers can be stopped while they wait for a majority.
type rig struct {
	*testing.T
	ctx     context.Context
	guard   node.Guard
	adjust  func(*node.Config)
	brokers map[int32]*member
	// cutBefore names the step before which a recovery fails.
	cutBefore atomic.Value
	// shared is kept until a broker starts or stops, since each login derives a key.
	shared *kgo.Client
}

// unsyncedFS skips syncs, which only a power cut could tell. Package replication tests those.
type unsyncedFS struct{ vfs.FS }

type unsyncedFile struct{ vfs.File }

func (unsyncedFS) SyncDir(string) error { return nil }
func (unsyncedFile) Sync() error        { return nil }

func (d unsyncedFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := d.FS.Open(path, mode)
	return unsyncedFile{file}, err
}

type member struct {
	cfg          node.Config
	listen, raft string

	abort   context.CancelFunc // nil while it is stopped
	started chan struct{}      // closed once node or err is set
	node    *node.Node
	err     error
}

func newRig(t *testing.T, size int32, login bool, adjust func(*node.Config)) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	r := &rig{T: t, ctx: ctx, guard: node.Guard{Login: login}, adjust: adjust, brokers: map[int32]*member{}}
	peers := map[int32]string{}
	var ids []int32
	for id := int32(1); id <= size; id++ {
		m := r.add(id)
		peers[id], m.cfg.Peers, ids = m.raft, peers, append(ids, id)
	}
	t.Cleanup(cancel)
	r.start(ids...)
	return r
}

func (r *rig) add(id int32) *member {
	m := &member{listen: proctest.ReserveAddr(r), raft: proctest.ReserveAddr(r)}
	m.cfg = node.Config{ID: id, Dir: filepath.Join(r.TempDir(), "data"), FS: unsyncedFS{vfs.OS}, BeforeRecoveryStep: func(step string) error {
		if r.cutBefore.Load() == step {
			return kerr.OperationNotAttempted
		}
		return nil
	}}
	if r.guard.Login {
		m.cfg.AdminPassword = brokertest.Password
	}
	if os.Getenv("RAFTWOOD_TEST_LOG") != "" {
		m.cfg.Logger = slog.New(slog.NewTextHandler(r.Output(), nil))
	}
	if r.adjust != nil {
		r.adjust(&m.cfg)
	}
	r.brokers[id] = m
	r.Cleanup(func() { r.stop(id) })
	return m
}

// join adds brokers through another.
func (r *rig) join(via int32, ids ...int32) {
	for _, id := range ids {
		r.add(id).cfg.Join = r.brokers[via].raft
	}
	r.start(ids...)
}

// launch does not wait for the brokers to serve.
func (r *rig) launch(ids ...int32) {
	r.Helper()
	r.shared = nil
	for _, id := range ids {
		m := r.brokers[id]
		ports, err := r.guard.Bind(m.listen, "", m.raft)
		r.must(err)
		var ctx context.Context
		ctx, m.abort = context.WithCancel(r.ctx)
		m.started = make(chan struct{})
		go func() {
			defer close(m.started)
			m.node, m.err = node.Start(ctx, m.cfg, ports)
		}()
	}
}

func (r *rig) await(ids ...int32) {
	r.Helper()
	for _, id := range ids {
		<-r.brokers[id].started
		r.must(r.brokers[id].err)
	}
}

func (r *rig) start(ids ...int32) {
	r.Helper()
	r.launch(ids...)
	r.await(ids...)
}

func (r *rig) stop(ids ...int32) {
	r.shared = nil
	var stops sync.WaitGroup
	for _, id := range ids {
		if m := r.brokers[id]; m.abort != nil {
			stops.Go(func() {
				m.abort()
				if <-m.started; m.node != nil {
					_ = m.node.Halt()
				}
				m.abort = nil
			})
		}
	}
	stops.Wait()
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) addrs() (addrs []string) {
	for _, m := range r.brokers {
		if m.abort != nil {
			addrs = append(addrs, m.listen)
		}
	}
	return addrs
}

// client is admin's, if the cluster has users. With options it is a new one.
func (r *rig) client(opts ...kgo.Opt) *kgo.Client {
	if len(opts) > 0 {
		return r.clientOf(access.Admin, opts...)
	} else if r.shared == nil {
		r.shared = r.clientOf(access.Admin)
	}
	return r.shared
}

func (r *rig) clientOf(user string, opts ...kgo.Opt) *kgo.Client {
	if r.guard.Login {
		opts = append(opts, brokertest.As(user))
	}
	return brokertest.Client(r, r.addrs(), append(opts, client.OwnRequests(), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }))...)
}

func (r *rig) operator(user string) *kgo.Client {
	return r.clientOf(user, kgo.ClientID(clustermsg.OperatorClient))
}

// create makes a topic of one partition.
func (r *rig) create(topic string, replicas ...int32) {
	r.Helper()
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
	}}
	resp, err := req.RequestWith(r.ctx, r.client())
	r.must(err)
	r.must(kerr.ErrorForCode(resp.Topics[0].ErrorCode))
}

// produce returns the last record.
func (r *rig) produce(cl *kgo.Client, topic string, values ...string) (last *kgo.Record) {
	r.Helper()
	for _, value := range values {
		last = &kgo.Record{Topic: topic, Value: []byte(value)}
		r.must(cl.ProduceSync(r.ctx, last).FirstErr())
	}
	return last
}

// expect reads a topic's committed records from an offset, up to the last of those wanted.
func (r *rig) expect(topic string, from int64, want ...string) {
	r.Helper()
	cl := r.client(kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(from)}}))
	defer cl.Close()
	var got []string
	for len(got) < len(want) || !slices.Contains(got, want[len(want)-1]) {
		fetches := cl.PollFetches(r.ctx)
		if err := fetches.Err(); err != nil {
			r.Fatalf("%s gave %q and then %v, want %q", topic, got, err, want)
		}
		fetches.EachRecord(func(record *kgo.Record) { got = append(got, string(record.Value)) })
	}
	if !slices.Equal(got, want) {
		r.Fatalf("%s holds %q, want %q", topic, got, want)
	}
}

func (r *rig) commit(group, topic string, offset int64) {
	r.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	r.must(kadm.NewClient(r.client()).CommitAllOffsets(r.ctx, group, offsets))
}

// expectCommitted waits while a transaction has staged an offset of the group.
func (r *rig) expectCommitted(group, topic string, want int64) {
	r.Helper()
	offsets, err := kadm.NewClient(r.client()).FetchOffsets(kadm.RequireStable(r.ctx), group)
	r.must(err)
	if got, _ := offsets.Lookup(topic, 0); got.At != want || got.Err != nil {
		r.Fatalf("group %s is at %d (%v), want %d", group, got.At, got.Err, want)
	}
}

// awaitBalanced waits until nothing moves among so many brokers, and only the partitions of the
// short topics lack replicas.
func (r *rig) awaitBalanced(brokers int, short ...string) (layout clustermsg.Layout) {
	r.Helper()
	cl := r.client()
	wait.For(r, fmt.Sprint(brokers, " brokers to hold all replicas"), func() bool {
		layout, _ = inspect.Layout(r.ctx, cl)
		return layout.Current && !layout.Balancing && layout.Moving+layout.Leaderless == 0 && layout.UnderReplicated == len(short) && len(layout.Brokers) == brokers
	})
	return layout
}

// plan waits until the brokers that are up have found each other.
func (r *rig) plan(cl *kgo.Client, lost ...int32) (plan *clustermsg.Plan) {
	r.Helper()
	var err error
	defer func() {
		if err != nil {
			r.Log(err)
		}
	}()
	wait.For(r, "a plan", func() bool {
		plan, err = inspect.PlanRecovery(r.ctx, cl, lost)
		return err == nil
	})
	return plan
}

func (r *rig) recover(cl *kgo.Client, lost ...int32) error {
	for {
		err := inspect.Recover(r.ctx, cl, lost)
		if !kerr.IsRetriable(err) {
			return err
		}
		r.Log(err)
	}
}

// recoverEverywhere has every broker that is up run the recovery at the same time.
func (r *rig) recoverEverywhere(lost ...int32) error {
	var operators errgroup.Group
	for _, b := range r.operator("").SeedBrokers() {
		operators.Go(func() error {
			for {
				resp, err := b.Request(r.ctx, &clustermsg.RecoverRequest{Lost: lost})
				if err == nil {
					err = kerr.ErrorForCode(resp.(*clustermsg.Response).ErrorCode)
				}
				if !kerr.IsRetriable(err) {
					return err
				}
			}
		})
	}
	return operators.Wait()
}

func (r *rig) planned(plan *clustermsg.Plan, topic string) (p clustermsg.PartitionPlan) {
	if at := slices.IndexFunc(plan.Partitions, func(p clustermsg.PartitionPlan) bool { return p.Topic == topic }); at >= 0 {
		return plan.Partitions[at]
	}
	p.Outcome = clustermsg.Unharmed
	return p
}
