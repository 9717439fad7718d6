package rules_test

import (
	"context"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

// shared is one broker, so that it leads and coordinates everything. Each test
// uses names of its own.
var shared string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "rules")
	if err != nil {
		panic(err)
	}
	cluster, err := broker.StartCluster(context.Background(), broker.ClusterConfig{Size: 1, Dir: dir, AdminPassword: brokertest.Password})
	if err != nil {
		panic(err)
	}
	shared = cluster.Addrs()[0]
	status := m.Run()
	_ = cluster.Close()
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

// site is a test's way to a broker.
type site struct {
	*testing.T
	addr  string
	admin *wiretest.Conn
	cl    *kgo.Client // admin's
}

func visit(t *testing.T, addr string) *site {
	s := &site{T: t, addr: addr}
	s.admin, s.cl = s.login(access.Admin), s.client(access.Admin)
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) login(user string) *wiretest.Conn {
	s.Helper()
	c := wiretest.Dial(s.T, s.addr)
	s.must(c.Login(scram.Auth{User: user, Pass: brokertest.Password}.AsSha256Mechanism()))
	return c
}

func (s *site) client(user string, opts ...kgo.Opt) *kgo.Client {
	return brokertest.Client(s.T, []string{s.addr}, append(opts, brokertest.As(user))...)
}

var allow = brokertest.Allow

// user makes one, and returns its connection.
func (s *site) user(name string, acls ...[]access.ACL) *wiretest.Conn {
	s.Helper()
	brokertest.SetPassword(s.T, s.cl, name, brokertest.Password)
	s.grant(name, acls...)
	return s.login(name)
}

func (s *site) grant(user string, acls ...[]access.ACL) {
	s.Helper()
	brokertest.Grant(s.T, s.cl, user, acls...)
}

func anyACL() kmsg.DeleteACLsRequestFilter {
	return kmsg.DeleteACLsRequestFilter{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

// revoke removes a user's ACLs on one name, or with "" on all.
func (s *site) revoke(user, name string) {
	s.Helper()
	f := anyACL()
	if f.Principal = new("User:" + user); name != "" {
		f.ResourceName = &name
	}
	s.expect(s.admin, &kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{f}}, nil)
}

// topic makes one of a single partition, and returns its id.
func (s *site) topic(name string) [16]byte {
	s.Helper()
	req := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 1, ReplicationFactor: -1}}}
	id := s.expect(s.admin, req, nil).(*kmsg.CreateTopicsResponse).Topics[0].TopicID
	s.retryUntilOK(s.admin, names{topic: name}.request(kmsg.ListOffsets, 7))
	return id
}

func ask(c *wiretest.Conn, req kmsg.Request) kmsg.Response {
	return wiretest.Ask[kmsg.Response](c, req)
}

// expect fails unless want is the only error in the response.
func (s *site) expect(c *wiretest.Conn, req kmsg.Request, want *kerr.Error) kmsg.Response {
	s.Helper()
	resp := ask(c, req)
	if got := errorsIn(resp); want == nil && len(got) > 0 || want != nil && !slices.Equal(got, []*kerr.Error{want}) {
		s.Fatalf("%s version %d gave %v, want %v: %q", kmsg.NameForKey(req.Key()), req.GetVersion(), got, want, resp.AppendTo(nil))
	}
	return resp
}

// retryUntilOK repeats a request until it succeeds.
func (s *site) retryUntilOK(c *wiretest.Conn, req kmsg.Request) (resp kmsg.Response) {
	s.Helper()
	wait.For(s, kmsg.NameForKey(req.Key()), func() bool {
		resp = ask(c, req)
		return len(errorsIn(resp)) == 0
	})
	return resp
}

// errorsIn returns the distinct errors at any depth of a response.
func errorsIn(resp kmsg.Response) (errs []*kerr.Error) {
	var walk func(v reflect.Value)
	walk = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Pointer:
			walk(v.Elem())
		case reflect.Slice:
			for i := range v.Len() {
				walk(v.Index(i))
			}
		case reflect.Struct:
			for field, value := range v.Fields() {
				if !strings.HasSuffix(field.Name, "ErrorCode") || field.Name == "ConfigErrorCode" {
					walk(value)
				} else if err := kerr.TypedErrorForCode(int16(value.Int())); err != nil && !slices.Contains(errs, err) {
					errs = append(errs, err)
				}
			}
		}
	}
	walk(reflect.ValueOf(resp))
	return errs
}

func batchOf(from batch.Producer, value string) []byte {
	b, err := batch.Build(0, from, batch.Record{Value: []byte(value), Time: 1 << 42})
	if err != nil {
		panic(err)
	}
	return b
}

func mentions(resp kmsg.Response, text string) bool {
	return strings.Contains(string(resp.AppendTo(nil)), text)
}

// journal is a log that a test can read while brokers write to it.
type journal struct {
	mu   sync.Mutex
	text []byte
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.text = append(j.text, p...)
	return len(p), nil
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return string(j.text)
}

func (j *journal) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(j, &slog.HandlerOptions{Level: slog.LevelDebug}))
}
