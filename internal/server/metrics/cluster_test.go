package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"go.uber.org/goleak"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/base/release"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/webtest"
	"github.com/raftwood/raftwood/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type scene struct {
	*broker.Cluster
	webtest.Port
	ctx   context.Context
	admin *kadm.Client
}

// TestMetrics runs its parts in order, on three brokers that share an HTTP port.
func TestMetrics(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cluster, err := broker.StartCluster(ctx, broker.ClusterConfig{Dir: t.TempDir(), HTTP: "127.0.0.1:0"})
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Close()) })
	s := scene{cluster, webtest.Port{Addr: cluster.HTTPAddr()}, ctx, kadm.NewClient(brokertest.Client(t, cluster.Addrs()))}

	t.Run("traffic", s.testTraffic)
	t.Run("errors", s.testErrors)
	t.Run("lag", s.testLag)
	t.Run("delays", s.testDelays)
	t.Run("queues", s.testQueues)
	t.Run("lint", s.testLint)
	t.Run("deletion", s.testDeletion)
	t.Run("failures", s.testFailures)
}

func expect(t *testing.T, m webtest.Metrics, want float64, name string, labels ...string) {
	t.Helper()
	if got := m.Sum(name, labels...); got != want || len(m.Series(name, labels...)) == 0 {
		t.Errorf("%s%q is %v in %d series, want %v", name, labels, got, len(m.Series(name, labels...)), want)
	}
}

// write sends records one at a time, to the partitions in turn.
func (s scene) write(t *testing.T, topic string, records int, opts ...kgo.Opt) {
	t.Helper()
	client := brokertest.Client(t, s.Addrs(), append(opts, kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	for range records {
		must(t, client.ProduceSync(s.ctx, kgo.StringRecord("0123456789")).FirstErr())
	}
}

func (s scene) testTraffic(t *testing.T) {
	const batchBytes = 61 + 17 // a header, and one record with a value of 10 bytes
	brokertest.CreateTopic(t, s.Addrs(), "orders", 3, nil)
	wait.For(t, "each broker to lead its partition", func() bool {
		meta, err := s.admin.Metadata(s.ctx, "orders")
		return err == nil && !slices.ContainsFunc(meta.Topics["orders"].Partitions.Sorted(), func(p kadm.PartitionDetail) bool { return p.Leader != p.Replicas[0] })
	})
	before, began := s.Scrape(t), time.Now()
	s.write(t, "orders", 12)
	elapsed := time.Since(began)
	s.write(t, "orders", 6, kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck()))
	s.write(t, "orders", 3, kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.NoAck()))
	reader := brokertest.Client(t, s.Addrs(), kgo.ConsumeTopics("orders"))
	for read := 0; read < 21; {
		fetches := reader.PollFetches(s.ctx)
		must(t, fetches.Err())
		read += fetches.NumRecords()
	}

	s.AwaitSum(t, 21, "requests_total", "api=Produce")
	m := s.Scrape(t)
	for id := 1; id <= 3; id++ { // each leads one partition
		own := fmt.Sprint("broker=", id)
		expect(t, m, 7, "produced_records_total", "topic=orders", own)
		expect(t, m, 7, "fetched_records_total", "topic=orders", own)
		for _, name := range []string{"connections", "disk_free_bytes"} {
			if m.Sum(name, own) < 1 {
				t.Errorf("%s of %s is %v", name, own, m.Sum(name, own))
			}
		}
	}
	expect(t, m, 3, "build_info", "version="+release.Version())
	expect(t, m, 21*batchBytes, "produced_bytes_total", "topic=orders")
	expect(t, m, 21*batchBytes, "fetched_bytes_total", "topic=orders")
	expect(t, m, 21, "request_duration_seconds", "api=Produce")
	expect(t, m, 12, "commit_duration_seconds")
	if took := m.Seconds("commit_duration_seconds"); took <= 0 || took > elapsed.Seconds() {
		t.Errorf("the commits took %v s of the %v that their client waited", took, elapsed)
	}
	if syncs := m.Sum("sync_duration_seconds") - before.Sum("sync_duration_seconds"); syncs < 2*12 {
		t.Errorf("12 commits took %v syncs", syncs)
	}
	if size := m.Sum("log_bytes", "topic=orders"); size < 2*21*batchBytes {
		t.Errorf("the logs have %v bytes", size)
	}
}

func (s scene) testErrors(t *testing.T) {
	first := brokertest.Client(t, s.Addrs()[:1], kgo.MaxVersions(kversion.V2_8_0())).SeedBrokers()[0]
	fetch := kmsg.NewPtrFetchRequest()
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: "absent", Partitions: make([]kmsg.FetchRequestTopicPartition, 2)}}
	produce := &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: "absent", Partitions: make([]kmsg.ProduceRequestTopicPartition, 1)}}}
	for _, req := range []kmsg.Request{fetch, fetch, produce, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("absent")}}}} {
		_, err := first.Request(s.ctx, req)
		must(t, err)
	}
	m := s.Scrape(t)
	for api, want := range map[string]float64{"Fetch": 2, "Produce": 1, "Metadata": 1} {
		expect(t, m, want, "request_errors_total", "broker=1", "api="+api, "error="+kerr.UnknownTopicOrPartition.Message)
	}
	expect(t, m, 12, "commit_duration_seconds")
}

func (s scene) commit(t *testing.T, group string, offsets ...int64) {
	t.Helper()
	var all kadm.Offsets
	for partition, offset := range offsets {
		all.AddOffset("orders", int32(partition), offset, -1)
	}
	must(t, s.admin.CommitAllOffsets(s.ctx, group, all))
}

func (s scene) testLag(t *testing.T) {
	s.commit(t, "billing", 7, 5, 1)
	s.commit(t, "ahead", 100, 7, 7)
	s.commit(t, "partial", 6)
	s.commit(t, "odd\xff\n", 7, 7, 6)
	s.commit(t, `"odd\xff\n"`, 7, 7, 5)
	m := s.Scrape(t)
	for group, want := range map[string]float64{"billing": 8, "ahead": 0, "partial": 15, `"odd\xff\n"`: 1, `"\"odd\\xff\\n\""`: 2} {
		expect(t, m, want, "consumer_lag_records", "group="+group, "topic=orders")
	}
	expect(t, m, 0, "omitted_backlogs")
	for group, lags := range map[string][]float64{"billing": {0, 2, 6}, "ahead": {0, 0, 0}, "partial": {1, 7, 7}} {
		for partition, want := range lags {
			expect(t, m, want, "consumer_partition_lag_records", "group="+group, "topic=orders", fmt.Sprint("partition=", partition))
		}
	}
	expect(t, m, 0, "omitted_partition_lags")

	var trim kadm.Offsets
	trim.AddOffset("orders", 2, 4, -1)
	trimmed, err := s.admin.DeleteRecords(s.ctx, trim)
	must(t, errors.Join(err, trimmed.Error()))
	expect(t, s.Scrape(t), 5, "consumer_lag_records", "group=billing")
}

func (s scene) testDelays(t *testing.T) {
	p, err := producer.New(s.ctx, producer.Config{Brokers: s.Addrs()})
	must(t, err)
	defer p.Close()
	send := func(m producer.Message) producer.Result {
		m.Topic = "orders"
		sent, err := p.Send(s.ctx, m)
		must(t, err)
		return sent
	}
	var last producer.Result
	for range 5 {
		last = send(producer.Message{Delay: time.Hour})
	}
	must(t, p.Cancel(s.ctx, last))
	began := time.Now()
	for range 3 {
		send(producer.Message{Delay: 20 * time.Millisecond})
	}
	s.AwaitSum(t, 3, "delay_lateness_seconds")
	elapsed := time.Since(began)
	s.AwaitSum(t, 4, "delay_pending_records", "topic=orders")
	m := s.Scrape(t)
	expect(t, m, 0, "delay_overdue_records", "topic=orders")
	if late := m.Seconds("delay_lateness_seconds"); late <= 0 || late > 3*(elapsed-19*time.Millisecond).Seconds() {
		t.Errorf("three records were %v s late in all, and released within %v", late, elapsed)
	}
}

func (s scene) testQueues(t *testing.T) {
	brokertest.CreateTopic(t, s.Addrs(), "jobs", 1, nil)
	s.write(t, "jobs", 10)
	holding, release, done := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		cfg := worker.Config{Brokers: s.Addrs(), Queue: "mailer", Topics: []string{"jobs"}, Limit: 4}
		done <- worker.Run(s.ctx, cfg, func(_ context.Context, r worker.Record) error {
			switch r.Offset {
			case 0:
				return worker.Permanent(errors.New("bad job"))
			case 3:
				close(holding)
				<-release
			}
			return nil
		})
	}()
	select {
	case <-holding:
	case err := <-done:
		t.Fatal(err)
	}
	queue := []string{"group=mailer", "topic=jobs"}
	s.AwaitSum(t, 1, "queue_in_flight_records", queue...)
	s.AwaitSum(t, 7, "queue_depth_records", queue...)
	close(release)
	must(t, <-done)
	s.AwaitSum(t, 6, "queue_depth_records", queue...)
	m := s.Scrape(t)
	expect(t, m, 0, "queue_in_flight_records", queue...)
	expect(t, m, 1, "queue_dead_records", queue...)
	expect(t, m, 4, "fetched_records_total", "topic=jobs")

	expect(t, m, 0, "queue_retention_held_records", queue...)
	_, err := s.admin.AlterTopicConfigs(s.ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}, "jobs")
	must(t, err)
	s.AwaitSum(t, 6, "queue_retention_held_records", queue...)
	var before kadm.Offsets
	before.AddOffset("jobs", 0, 9, -1)
	_, err = s.admin.DeleteRecords(s.ctx, before)
	must(t, err)
	s.AwaitSum(t, 5, "queue_lost_records", queue...)

	expect(t, s.Scrape(t), 0, "queue_duplicate_records", queue...)
	cl := brokertest.Client(t, s.Addrs())
	for _, id := range []string{"a", "a", "a", "b"} {
		headers := []kgo.RecordHeader{{Key: queuemsg.JobID, Value: []byte(id)}}
		must(t, cl.ProduceSync(s.ctx, &kgo.Record{Topic: "jobs", Headers: headers}).FirstErr())
	}
	cfg := worker.Config{Brokers: s.Addrs(), Queue: "mailer", Topics: []string{"jobs"}, Limit: 3}
	must(t, worker.Run(s.ctx, cfg, func(context.Context, worker.Record) error { return nil }))
	s.AwaitSum(t, 2, "queue_duplicate_records", queue...)
}

func (s scene) testLint(t *testing.T) {
	problems, err := promlint.New(strings.NewReader(s.Expect(t, "/metrics", http.StatusOK).Body)).Lint()
	must(t, err)
	for _, p := range problems {
		t.Errorf("%s: %s", p.Metric, p.Text)
	}
	if m := s.Scrape(t); len(m["go_goroutines"].GetMetric()) != 1 || len(m["process_cpu_seconds_total"].GetMetric()) != 1 {
		t.Error("the figures of the process are not there once")
	}
}

func (s scene) testDeletion(t *testing.T) {
	_, err := s.admin.DeleteGroup(s.ctx, "billing")
	must(t, err)
	if text := s.Get(t, "/metrics").Body; strings.Contains(text, "billing") || !strings.Contains(text, "partial") {
		t.Errorf("after the deletion of a group:\n%s", text)
	}
	deleted, err := s.admin.DeleteTopics(s.ctx, "orders", "jobs")
	must(t, errors.Join(err, deleted.Error()))
	wait.For(t, "the series of deleted topics to go", func() bool {
		text := s.Expect(t, "/metrics", http.StatusOK).Body
		return !strings.Contains(text, "orders") && !strings.Contains(text, "jobs")
	})
}

func (s scene) testFailures(t *testing.T) {
	brokertest.CreateTopic(t, s.Addrs(), "strict", 3, map[string]string{"min.insync.replicas": "3"})
	topics, err := s.admin.ListTopicsWithInternal(s.ctx)
	must(t, err)
	var partitions float64
	topics.EachPartition(func(kadm.PartitionDetail) { partitions++ })
	s.Await(t, "/readyz?caught-up", http.StatusOK)
	s.AwaitSum(t, partitions, "leaders")
	s.AwaitSum(t, 0, "under_replicated_partitions")
	before := s.Scrape(t)
	expect(t, before, 3*partitions, "replicas")
	expect(t, before, 0, "offline_partitions")
	expect(t, before, 0, "under_min_in_sync_partitions")
	expect(t, before, 3, "live_brokers", "broker=1")

	must(t, s.StopNode(3))
	s.AwaitSum(t, partitions, "under_replicated_partitions")
	s.AwaitSum(t, 3, "under_min_in_sync_partitions")
	s.AwaitSum(t, 2, "live_brokers", "broker=1")
	m := s.Scrape(t)
	expect(t, m, 3, "brokers", "broker=1")
	expect(t, m, 2, "ready")
	won := m.Sum("elections_total") - before.Sum("elections_total", "broker=1") - before.Sum("elections_total", "broker=2")
	if lost := before.Sum("leaders", "broker=3"); won < lost || lost == 0 {
		t.Errorf("%v elections followed the loss of %v leaders", won, lost)
	}

	must(t, s.StopNode(2))
	s.AwaitSum(t, partitions, "offline_partitions")
	s.AwaitSum(t, partitions, "out_of_sync_replicas")
	s.AwaitSum(t, 0, "controller_has_leader")
	s.AwaitSum(t, 0, "ready")
}
