package httpapi_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/internal/server/web"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fields = map[string]any

const patience = 45 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A site is one broker, with an administrator's clients.
type site struct {
	visitor
	addrs  []string
	client *kgo.Client
	admin  *kadm.Client
}

func startSite(t *testing.T, cfg broker.ClusterConfig) site {
	t.Parallel()
	cfg.Size, cfg.HTTP = 1, "127.0.0.1:0"
	cluster := brokertest.StartWith(t, cfg)
	s, opts := site{visitor: visit(t, cluster.HTTPAddr()), addrs: cluster.Addrs()}, []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner())}
	if cfg.AdminPassword != "" {
		s.visitor, opts = s.as(access.Admin), append(opts, brokertest.As(access.Admin))
	}
	s.client = brokertest.Client(t, s.addrs, opts...)
	s.admin = kadm.NewClient(s.client)
	return s
}

func (s site) createTopic(name string, partitions int32, settings ...string) {
	s.t.Helper()
	given := map[string]*string{}
	for pair := range slices.Chunk(settings, 2) {
		given[pair[0]] = &pair[1]
	}
	_, err := s.admin.CreateTopic(s.t.Context(), partitions, -1, given, name)
	check(s.t, err)
}

// A farm is brokers that each have an HTTP port, as behind a load balancer.
type farm struct {
	t       *testing.T
	guard   node.Guard
	members []*member
}

type member struct {
	visitor
	cfg  node.Config
	node *node.Node
	addr string
	web  *web.Server
}

func startFarm(t *testing.T, size int, like node.Config) *farm {
	t.Parallel()
	f, peers := &farm{t: t, guard: node.Guard{Login: like.AdminPassword != ""}}, map[int32]string{}
	var starts errgroup.Group
	var bound []*node.Ports
	for id := range int32(size) {
		ports, err := f.guard.Bind("127.0.0.1:0", "", "127.0.0.1:0")
		check(t, err)
		m := &member{cfg: like, addr: ports.Addr()}
		m.web, err = ports.OpenHTTP(node.HTTPConfig{Listen: "127.0.0.1:0"})
		check(t, err)
		m.visitor, peers[id] = visit(t, m.web.Addr()), ports.RaftAddr()
		m.cfg.ID, m.cfg.Dir, m.cfg.Peers, m.cfg.Web = id, t.TempDir(), peers, m.web
		f.members, bound = append(f.members, m), append(bound, ports)
		t.Cleanup(func() { f.halt(id); _ = m.web.Close() })
	}
	for i, m := range f.members {
		starts.Go(func() (err error) { m.node, err = node.Start(t.Context(), m.cfg, bound[i]); return err })
	}
	check(t, starts.Wait())
	return f
}

func (f *farm) addrs() (addrs []string) {
	for _, m := range f.members {
		addrs = append(addrs, m.addr)
	}
	return addrs
}

func (f *farm) halt(id int32) {
	if m := f.members[id]; m.node != nil {
		check(f.t, m.node.Halt())
		m.node = nil
	}
}

func (f *farm) restart(id int32) {
	m := f.members[id]
	ports, err := f.guard.Bind(m.addr, "", m.cfg.Peers[id])
	check(f.t, err)
	m.node, err = node.Start(f.t.Context(), m.cfg, ports)
	check(f.t, err)
}

// A visitor calls one broker's API with some headers.
type visitor struct {
	t            *testing.T
	scheme, addr string
	http         *http.Client
	headers      http.Header
}

func visit(t *testing.T, addr string) visitor {
	v := visitor{t, "http", addr, &http.Client{Transport: new(http.Transport), Timeout: patience}, http.Header{}}
	t.Cleanup(v.http.CloseIdleConnections)
	return v
}

func (v visitor) with(name, value string) visitor {
	v.headers = v.headers.Clone()
	v.headers.Set(name, value)
	return v
}

func (v visitor) as(user string, password ...string) visitor {
	return v.with("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+cmp.Or(append(password, brokertest.Password)...))))
}

// open takes a route such as "GET topics/t/records".
func (v visitor) open(route, body string) *http.Response {
	v.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(v.t.Context(), method, v.scheme+"://"+v.addr+"/v1/"+path, strings.NewReader(body))
	check(v.t, err)
	req.Header, req.Host = v.headers, v.headers.Get("Host")
	resp, err := v.http.Do(req)
	check(v.t, err)
	return resp
}

type answer struct {
	status int
	header http.Header
	text   string
}

func (v visitor) call(route, body string) answer {
	v.t.Helper()
	resp := v.open(route, body)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	check(v.t, err)
	if resp.Header.Get("Content-Type") == "application/json" {
		var decoded any
		check(v.t, json.Unmarshal(data, &decoded))
		checkAgainstSpec(v.t, resp.Request, resp.StatusCode, decoded)
	}
	return answer{resp.StatusCode, resp.Header, string(data)}
}

func (a answer) is(status int, parts []string) bool {
	return a.status == status && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(a.text, part) })
}

// want fails unless the answer has the status and contains each of the parts.
func (v visitor) want(route, body string, status int, parts ...string) answer {
	v.t.Helper()
	a := v.call(route, body)
	if !a.is(status, parts) {
		v.t.Fatalf("%.200s with %.200q: got %d %.600s; want %d with %q", route, body, a.status, a.text, status, parts)
	}
	return a
}

// await is want for what takes a moment to come true.
func (v visitor) await(route, body string, status int, parts ...string) (a answer) {
	v.t.Helper()
	wait.For(v.t, fmt.Sprintf("%d with %q from %s", status, parts, route), func() bool {
		a = v.call(route, body)
		return a.is(status, parts)
	})
	return a
}

func ask[T any](v visitor, route, body string) (result T) {
	v.t.Helper()
	check(v.t, json.Unmarshal([]byte(v.want(route, body, http.StatusOK).text), &result))
	return result
}

type record struct {
	Partition int32
	Offset    int64
	Value     string
	Headers   []struct{ Key, Value string }
}

type gap struct{ Partition, From, To int64 }

// page is also a stream's last message.
type page struct {
	Records []record
	Gaps    []gap
	Cursor  string
	More    bool
	Code    string
}

func valuesOf(records []record) (values []string) {
	for _, r := range records {
		values = append(values, r.Value)
	}
	return values
}

// readAll pages through a topic.
func (v visitor) readAll(topic, query string) (records []record) {
	v.t.Helper()
	for p := (page{More: true}); p.More; records = append(records, p.Records...) {
		p = ask[page](v, "GET topics/"+topic+"/records?"+query+"&cursor="+p.Cursor, "")
	}
	return records
}

// lines returns records with the values prefix0, prefix1 and so on, and the same keys.
func lines(prefix string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, `{"key":"%s%d","value":"%[1]s%[2]d"}`+"\n", prefix, i)
	}
	return text.String()
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %.600s, want %.600s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// A follower gives each event or message as a page.
type follower struct {
	t     *testing.T
	next  func() page
	close func()
	// cursor is that of the last page that collect has seen.
	cursor string
}

// transports start a follower, and return once it has its first cursor.
var transports = map[string]func(v visitor, topic, query string) *follower{"events": visitor.events, "socket": visitor.socket}

func (v visitor) events(topic, query string) *follower {
	v.t.Helper()
	resp := v.open("GET topics/"+topic+"/follow?"+query, "")
	v.t.Cleanup(func() { resp.Body.Close() })
	equal(v.t, "the stream's type", resp.Header.Get("Content-Type"), "text/event-stream")
	in := bufio.NewReader(resp.Body)
	return begin(v.t, func() { resp.Body.Close() }, func() (p page) {
		event := map[string]string{}
		for line := ""; line != "\n"; {
			var err error
			line, err = in.ReadString('\n')
			check(v.t, err)
			name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
			event[name] = value
		}
		form := map[string]string{"": `{"records":[%s]}`, "gap": `{"gaps":[%s]}`, "cursor": "%s", "end": "%s"}[event["event"]]
		check(v.t, json.Unmarshal(fmt.Appendf(nil, form, event["data"]), &p))
		p.Cursor = event["id"]
		return p
	})
}

func (v visitor) socket(topic, query string) *follower {
	v.t.Helper()
	ctx, cancel := context.WithTimeout(v.t.Context(), patience)
	v.t.Cleanup(cancel)
	conn, _, err := websocket.Dial(ctx, v.scheme+"://"+v.addr+"/v1/topics/"+topic+"/follow?"+query, &websocket.DialOptions{HTTPClient: v.http, HTTPHeader: v.headers})
	check(v.t, err)
	conn.SetReadLimit(-1)
	v.t.Cleanup(func() { _ = conn.CloseNow() })
	return begin(v.t, func() { _ = conn.CloseNow() }, func() (p page) {
		_, data, err := conn.Read(ctx)
		check(v.t, err)
		check(v.t, json.Unmarshal(data, &p))
		return p
	})
}

func begin(t *testing.T, end func(), next func() page) *follower {
	t.Helper()
	first := next()
	if first.Cursor == "" || len(first.Records) > 0 {
		t.Fatalf("the stream begins with %+v", first)
	}
	return &follower{t, next, end, first.Cursor}
}

// collect reads at least count records, and fails at a gap or the stream's end.
func (f *follower) collect(count int) (records []record) {
	f.t.Helper()
	for len(records) < count {
		p := f.next()
		if p.Code != "" || len(p.Gaps) > 0 {
			f.t.Fatalf("after %d of %d records came %+v", len(records), count, p)
		}
		records, f.cursor = append(records, p.Records...), p.Cursor
	}
	return records
}

// end fails if a record comes before the stream's last message.
func (f *follower) end(code string) {
	f.t.Helper()
	p := f.next()
	for ; p.Code == ""; p = f.next() {
		equal(f.t, "records before the end", p.Records, nil)
	}
	equal(f.t, "why the stream ended", p.Code, code)
	f.close()
}

// wantEachOnce checks that records have the offsets from 0 in each partition, in order.
func wantEachOnce(t *testing.T, records []record, count int) {
	t.Helper()
	next := map[int32]int64{}
	for _, r := range records {
		equal(t, fmt.Sprint("the next offset in partition ", r.Partition), r.Offset, next[r.Partition])
		next[r.Partition]++
	}
	equal(t, "records", len(records), count)
}
