package console_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/worker"
)

// markup would show as an element, and run, if it were not kept as text.
const markup = `<img src=x onerror="alert(1)"><script>alert(2)</script>`

type fields = map[string]any

// A site is a cluster with a console, and an administrator's client.
type site struct {
	*broker.Cluster
	url    string
	client *kgo.Client
	admin  *kadm.Client
}

func startSite(t *testing.T) site {
	cluster := brokertest.StartWith(t, broker.ClusterConfig{HTTP: "127.0.0.1:0", AdminPassword: brokertest.Password})
	return siteOf(t, cluster, brokertest.As(access.Admin))
}

func siteOf(t *testing.T, cluster *broker.Cluster, opts ...kgo.Opt) site {
	client := brokertest.Client(t, cluster.Addrs(), append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))...)
	return site{cluster, "http://" + cluster.HTTPAddr(), client, kadm.NewClient(client)}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s site) createTopic(t *testing.T, name string, partitions int32) {
	t.Helper()
	_, err := s.admin.CreateTopic(t.Context(), partitions, -1, nil, name)
	check(t, err)
}

func (s site) produce(t *testing.T, topic string, records ...*kgo.Record) {
	t.Helper()
	for _, r := range records {
		r.Topic = topic
	}
	check(t, s.client.ProduceSync(t.Context(), records...).FirstErr())
}

func (s site) commit(t *testing.T, group, topic string, offset int64) {
	t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	check(t, s.admin.CommitAllOffsets(t.Context(), group, offsets))
}

// rejectAll has a queue's worker give up on the records of a topic, and waits
// for as many letters in the topic "dead".
func (s site) rejectAll(t *testing.T, queue, topic string, letters int64) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	as := &credentials.Credentials{User: access.Admin, Password: func() string { return brokertest.Password }}
	cfg := worker.Config{Brokers: s.Addrs(), Credentials: as, Queue: queue, Topics: []string{topic}, DeadLetters: "dead", OnError: func(error) {}}
	done := make(chan error, 1)
	go func() {
		done <- worker.Run(ctx, cfg, func(context.Context, worker.Record) error { return worker.Permanent(errors.New("no")) })
	}()
	wait.For(t, "the dead letters", func() bool {
		ends, _ := s.admin.ListEndOffsets(ctx, "dead")
		var sum int64
		ends.Each(func(o kadm.ListedOffset) { sum += o.Offset })
		return sum == letters
	})
	stop()
	check(t, <-done)
}

// A visitor calls the routes as the page does.
type visitor struct {
	url  string
	http *http.Client
}

func visit(t *testing.T, url string) visitor {
	jar, err := cookiejar.New(nil)
	check(t, err)
	v := visitor{url, &http.Client{Jar: jar, Transport: new(http.Transport), Timeout: time.Minute}}
	t.Cleanup(v.http.CloseIdleConnections)
	return v
}

func (s site) login(t *testing.T, user string) visitor {
	t.Helper()
	v := visit(t, s.url)
	wait.For(t, "the login of "+user, func() bool {
		resp, _ := v.call(t, "login", fields{"user": user, "password": brokertest.Password})
		return resp.StatusCode == http.StatusOK
	})
	return v
}

// call posts body, or gets if that is nil.
func (v visitor) call(t *testing.T, route string, body any, edits ...func(*http.Request)) (*http.Response, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, v.url+"/api/"+route, nil)
	if body != nil {
		encoded, _ := json.Marshal(body)
		req, err = http.NewRequestWithContext(t.Context(), http.MethodPost, req.URL.String(), bytes.NewReader(encoded))
		req.Header.Set("Content-Type", "application/json")
	}
	check(t, err)
	for _, edit := range edits {
		edit(req)
	}
	resp, err := v.http.Do(req)
	check(t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	check(t, err)
	return resp, string(answer)
}

// want fails unless the answer has the status and contains each of the parts.
func (v visitor) want(t *testing.T, route string, body any, status int, parts ...string) string {
	t.Helper()
	resp, answer := v.call(t, route, body)
	if resp.StatusCode != status || !containsAll(answer, parts) {
		t.Fatalf("%s with %.200s: got %d %.600s; want %d with %q", route, fmt.Sprint(body), resp.StatusCode, answer, status, parts)
	}
	return answer
}

// await is want for what brokers learn at different moments.
func (v visitor) await(t *testing.T, route string, body any, parts ...string) {
	t.Helper()
	wait.For(t, fmt.Sprintf("%q from %s", parts, route), func() bool {
		resp, answer := v.call(t, route, body)
		return resp.StatusCode == http.StatusOK && containsAll(answer, parts)
	})
}

func containsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

func ask[T any](t *testing.T, v visitor, route string, body any) (result T) {
	t.Helper()
	check(t, json.Unmarshal([]byte(v.want(t, route, body, http.StatusOK)), &result))
	return result
}
