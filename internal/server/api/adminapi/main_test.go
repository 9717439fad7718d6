package adminapi_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/broker"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// addrs are the brokers of a cluster that all tests share.
var addrs []string

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	dir, err := os.MkdirTemp("", "adminapi")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster, err := broker.StartCluster(ctx, broker.ClusterConfig{Dir: dir})
	if err != nil {
		return err
	}
	addrs = cluster.Addrs()
	m.Run()
	return cluster.Close()
}

// ask sends req at exactly that version to the broker at position at, modulo
// the cluster's size, with none of a client's routing, caching or retries.
func ask[R kmsg.Response](t *testing.T, at int16, version int16, req kmsg.Request) R {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s v%d: %v", kmsg.NameForKey(req.Key()), version, err)
		}
	}
	conn, err := net.Dial("tcp", addrs[int(at)%len(addrs)])
	check(err)
	defer conn.Close()
	check(conn.SetDeadline(time.Now().Add(time.Minute)))

	req.SetVersion(version)
	_, err = conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 1))
	check(err)
	var size uint32
	check(binary.Read(conn, binary.BigEndian, &size))
	body, err := io.ReadAll(io.LimitReader(conn, int64(size)))
	check(err)

	resp, header := req.ResponseKind(), 4
	if resp.IsFlexible() {
		header++
	}
	check(resp.ReadFrom(body[header:]))
	return resp.(R)
}

// eachVersion runs test at every version of an API that the brokers advertise,
// with a topic name of its own.
func eachVersion(t *testing.T, key kmsg.Key, test func(t *testing.T, version int16, name string)) {
	t.Parallel()
	for _, api := range ask[*kmsg.ApiVersionsResponse](t, 0, 0, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		if api.ApiKey != key.Int16() {
			continue
		}
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			t.Run(fmt.Sprint("v", version), func(t *testing.T) { test(t, version, fresh()) })
		}
		return
	}
	t.Fatalf("%s is not advertised", key.Name())
}

func fresh() string { return "t-" + rand.Text() }

func expect(t *testing.T, what string, code int16, want *kerr.Error) {
	t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func newTopic(name string, partitions int32, replicas int16, settings ...string) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for i := 0; i < len(settings); i += 2 {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: settings[i], Value: &settings[i+1]})
	}
	return topic
}

func createRequest(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = topics
	return req
}

// create makes a topic of one partition and one replica, and returns its id.
func create(t *testing.T, name string, settings ...string) [16]byte {
	t.Helper()
	created := ask[*kmsg.CreateTopicsResponse](t, 0, 7, createRequest(newTopic(name, 1, 1, settings...))).Topics[0]
	expect(t, "creating "+name, created.ErrorCode, nil)
	return created.TopicID
}

func metadataRequest(names ...string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func describe(t *testing.T, at int16, name string) kmsg.MetadataResponseTopic {
	t.Helper()
	return ask[*kmsg.MetadataResponse](t, at, 12, metadataRequest(name)).Topics[0]
}

// expectServing checks that every broker knows the topic's size and leaders.
func expectServing(t *testing.T, name string, partitions, replicas int) {
	t.Helper()
	for at := range int16(len(addrs)) {
		topic := describe(t, at, name)
		if len(topic.Partitions) != partitions {
			t.Fatalf("broker %d has %+v, want %d partitions", at+1, topic, partitions)
		}
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 || p.Leader < 1 || p.LeaderEpoch < 0 || len(p.Replicas) != replicas || !slices.Contains(p.ISR, p.Leader) {
				t.Fatalf("broker %d has %+v, want a leader and %d replicas", at+1, p, replicas)
			}
		}
	}
}
