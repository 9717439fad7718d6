package node

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/test/rig/faultfs"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/webtest"
)

// A watched node has an HTTP port of its own, and a disk and links that can fail.
type watched struct {
	webtest.Port
	node *Node
	disk *faultfs.FS
}

// isolator can cut node 0 off from the others.
type isolator struct {
	mu    sync.Mutex
	cut   bool
	conns []net.Conn
}

func (i *isolator) dialer(from int32) func(context.Context, int32, string) (net.Conn, error) {
	return func(ctx context.Context, to int32, addr string) (net.Conn, error) {
		i.mu.Lock()
		defer i.mu.Unlock()
		exposed := from == 0 || to == 0
		if exposed && i.cut {
			return nil, errors.New("no route")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if exposed && err == nil {
			i.conns = append(i.conns, conn)
		}
		return conn, err
	}
}

func (i *isolator) set(cut bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cut = cut
	for _, conn := range i.conns {
		conn.Close()
	}
}

// hang blocks the syncs of a topic's files until resume. Only a largeRecord waits for those.
func (w *watched) hang(topic string) (hit <-chan struct{}, resume func()) {
	reached, resumed := make(chan struct{}), make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	w.disk.Inject(func(op faultfs.Op) error {
		if op.Kind == faultfs.Sync && strings.Contains(op.Path, topic) {
			reach()
			<-resumed
		}
		return nil
	})
	return reached, sync.OnceFunc(func() { close(resumed) })
}

// largeRecord is too large for the journal, even compressed.
func largeRecord() *kgo.Record {
	value := make([]byte, 200<<10)
	_, _ = rand.Read(value)
	return kgo.SliceRecord(value)
}

// TestReadinessFromStartToStop takes nodes from their start, through faults, to a stop.
func TestReadinessFromStartToStop(t *testing.T) {
	t.Parallel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var links isolator
	var nodes [3]watched
	var launch [3]func() error
	peers := map[int32]string{}
	for i := range nodes {
		w, id := &nodes[i], int32(i)
		ports, err := Guard{}.Bind("127.0.0.1:0", "", "127.0.0.1:0")
		check(err)
		server, err := ports.OpenHTTP(HTTPConfig{Listen: "127.0.0.1:0"})
		check(err)
		w.Addr, w.disk, peers[id] = server.Addr(), faultfs.New(t.TempDir(), 1), ports.RaftAddr()
		cfg := Config{ID: id, Dir: t.TempDir(), Peers: peers, FS: w.disk, Dial: links.dialer(id), Web: server}
		launch[i] = func() (err error) { w.node, err = Start(ctx, cfg, ports); return err }
		t.Cleanup(func() {
			if check(server.Close()); w.node != nil {
				check(w.node.Halt())
			}
		})
	}
	first := &nodes[0]

	t.Log("waiting for the peers")
	var starts errgroup.Group
	starts.Go(launch[0])
	first.Expect(t, "/healthz", http.StatusOK)
	first.Expect(t, "/readyz", http.StatusServiceUnavailable)
	starts.Go(launch[1])
	starts.Go(launch[2])
	check(starts.Wait())
	first.Await(t, "/readyz?caught-up", http.StatusOK)

	client, err := kgo.NewClient(kgo.SeedBrokers(nodes[1].node.Addr()), kgo.DefaultProduceTopic("orders"), kgo.MetadataMinAge(10*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	check(err)
	defer client.Close()
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: "orders", NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{
		{Partition: 0, Replicas: []int32{1, 2, 0}},
	}}}
	_, err = create.RequestWith(ctx, client)
	check(err)
	check(client.ProduceSync(ctx, kgo.StringRecord("one")).FirstErr())

	t.Log("one node knows the counters of all")
	var samples []clustermsg.Sample
	wait.For(t, "three samples", func() bool { samples = first.node.figures.Samples(ctx); return len(samples) == 3 })
	scraped := nodes[1].Scrape(t)
	if s := samples[1]; s.Broker != 1 || s.RecordsIn != 1 || samples[0].RecordsIn != 0 || s.Requests < 2 || s.Uptime <= 0 ||
		float64(s.BytesIn) != scraped.Sum("produced_bytes_total") || s.Produce.Seconds != scraped.Seconds("request_duration_seconds", "api=Produce") {
		t.Errorf("the samples are %+v", samples)
	}

	t.Log("cut off, while the others go on")
	links.set(true)
	first.Await(t, "/readyz", http.StatusServiceUnavailable)
	first.Expect(t, "/healthz", http.StatusOK)
	nodes[1].Expect(t, "/readyz", http.StatusOK)
	check(client.ProduceSync(ctx, largeRecord()).FirstErr())
	if samples = nodes[1].node.figures.Samples(ctx); len(samples) != 2 || samples[0].Broker != 1 {
		t.Errorf("without node 0, the samples are %+v", samples)
	}

	t.Log("back, but behind")
	behind, resume := first.hang("orders")
	defer resume()
	links.set(false)
	<-behind
	first.Await(t, "/readyz", http.StatusOK)
	first.AwaitSum(t, 1, "out_of_sync_replicas")
	first.Expect(t, "/readyz?caught-up", http.StatusServiceUnavailable)
	resume()
	first.Await(t, "/readyz?caught-up", http.StatusOK)

	t.Log("with a full disk")
	first.disk.SetFull(true)
	first.Await(t, "/readyz", http.StatusServiceUnavailable)
	if m := first.Scrape(t); m.Sum("disk_full") != 1 || m.Sum("disk_free_bytes") != 0 {
		t.Errorf("disk_full is %v, with %v bytes free", m.Sum("disk_full"), m.Sum("disk_free_bytes"))
	}
	first.disk.SetFull(false)
	first.Await(t, "/readyz", http.StatusOK)

	t.Log("handing over, held up by a write")
	leader := &nodes[1]
	for i := range nodes {
		nodes[i].Await(t, "/readyz?caught-up", http.StatusOK)
	}
	_, resumeFirst := first.hang("orders")
	defer resumeFirst()
	writing, resumeLast := nodes[2].hang("orders")
	defer resumeLast()
	client.Produce(ctx, largeRecord(), nil)
	<-writing
	var stop errgroup.Group
	stop.Go(leader.node.Close)
	leader.Await(t, "/readyz", http.StatusServiceUnavailable)
	leader.AwaitSum(t, 0, "ready") // so it has not merely gone
	resumeFirst()
	resumeLast()
	check(stop.Wait())
	if a := leader.Expect(t, "/readyz", http.StatusServiceUnavailable); a.Body != "not ready\n" {
		t.Errorf("readiness reveals %q", a.Body)
	}
}
