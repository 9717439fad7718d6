package s3_test

import (
	"bytes"
	"cmp"
	"crypto/md5"
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/objects/s3"
)

var testKeys = s3.Keys{Access: "ACCESSKEYOFTHETEST", Secret: "secret/of+the-test", Token: "token/of+the=test"}

// A fault answers a request in place of the mock.
type fault func(m *mock, w http.ResponseWriter, r *http.Request)

// mock is as much of S3 as the store uses, with one bucket and pages of two keys.
type mock struct {
	*httptest.Server
	mu       sync.Mutex
	objects  map[string][]byte
	script   []fault // for the next requests
	requests []*http.Request
}

func newMock(t *testing.T) *mock {
	m := &mock{objects: map[string][]byte{}}
	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle := (*mock).serve
		m.mu.Lock()
		if m.requests = append(m.requests, r); len(m.script) > 0 {
			handle, m.script = m.script[0], m.script[1:]
		}
		m.mu.Unlock()
		handle(m, w, r)
	}))
	t.Cleanup(m.Close)
	return m
}

func (m *mock) open(t *testing.T, cfg s3.Config, stallTimeout time.Duration) objects.Store {
	t.Helper()
	cfg.Endpoint, _ = url.Parse(m.URL)
	cfg.Bucket, cfg.Prefix = "bucket", cmp.Or(cfg.Prefix, "our/prefix")
	if cfg.Keys == nil {
		cfg.Keys = s3.Fixed(testKeys)
	}
	s, err := s3.OpenImpatient(cfg, stallTimeout)
	must(t, err)
	return s
}

// newStore returns a store that has the objects a to e.
func newStore(t *testing.T, stallTimeout time.Duration) (*mock, objects.Store) {
	m := newMock(t)
	for _, key := range strings.Fields("a b c d e") {
		m.objects["our/prefix/"+key] = []byte("contents of " + key)
	}
	return m, m.open(t, s3.Config{Region: "here"}, stallTimeout)
}

func (m *mock) next(script ...fault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.script, m.requests = script, nil
}

func (m *mock) seen() []*http.Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

func (m *mock) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	sum := md5.Sum(body)
	if err != nil || r.Method != http.MethodGet && r.Header.Get("Content-MD5") != base64.StdEncoding.EncodeToString(sum[:]) {
		refuse(http.StatusBadRequest, "BadDigest")(m, w, r)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	key, query := strings.TrimPrefix(r.URL.Path, "/bucket/"), r.URL.Query()
	switch data, found := m.objects[key]; {
	case query.Has("location"):
		fmt.Fprint(w, "<LocationConstraint>far-away-1</LocationConstraint>")
	case query.Has("list-type"):
		m.list(w, query)
	case query.Has("delete"):
		var request struct{ Object []struct{ Key string } }
		if xml.Unmarshal(body, &request) != nil || len(request.Object) > 1000 {
			refuse(http.StatusBadRequest, "MalformedXML")(m, w, r)
			return
		}
		fmt.Fprint(w, "<DeleteResult>")
		for _, object := range request.Object {
			delete(m.objects, object.Key)
			fmt.Fprintf(w, "<Deleted><Key>%s</Key></Deleted>", object.Key)
		}
		fmt.Fprint(w, "</DeleteResult>")
	case r.Method == http.MethodPut:
		m.objects[key] = body
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum))
	case found:
		http.ServeContent(w, r, "", time.Now(), bytes.NewReader(data))
	default:
		refuse(http.StatusNotFound, "NoSuchKey")(m, w, r)
	}
}

func (m *mock) list(w io.Writer, query url.Values) {
	after := cmp.Or(query.Get("continuation-token"), query.Get("start-after"))
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(m.objects)), func(key string) bool {
		return key <= after || !strings.HasPrefix(key, query.Get("prefix"))
	})
	fmt.Fprint(w, "<ListBucketResult>")
	if len(keys) > 2 {
		keys = keys[:2]
		fmt.Fprintf(w, "<IsTruncated>true</IsTruncated><NextContinuationToken>%s</NextContinuationToken>", keys[1])
	}
	for _, key := range keys {
		fmt.Fprintf(w, "<Contents><Key>%s</Key><Size>%d</Size><LastModified>%s</LastModified></Contents>", key, len(m.objects[key]), time.Now().Format(time.RFC3339))
	}
	fmt.Fprint(w, "</ListBucketResult>")
}

var healthy fault = (*mock).serve

func reply(status int, body string, header ...string) fault {
	return func(_ *mock, w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func refuse(status int, code string) fault {
	return reply(status, "<Error><Code>"+code+"</Code><Message>No.</Message></Error>")
}

func loseReply(m *mock, _ http.ResponseWriter, r *http.Request) {
	m.serve(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

func hang(_ *mock, _ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// halfThen sends half of the right reply, and leaves the rest to another fault.
func halfThen(rest fault) fault {
	return func(m *mock, w http.ResponseWriter, r *http.Request) {
		whole := httptest.NewRecorder()
		m.serve(whole, r)
		maps.Copy(w.Header(), whole.Header())
		w.Header().Set("Content-Length", fmt.Sprint(max(1, whole.Body.Len())))
		w.WriteHeader(whole.Code)
		_, _ = w.Write(whole.Body.Next(whole.Body.Len() / 2))
		_ = http.NewResponseController(w).Flush()
		rest(m, w, r)
	}
}

func hangUp(*mock, http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
