package s3_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/objects/s3"
	"github.com/raftwood/raftwood/test/rig/objectstest"
)

const patient = time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func list(ctx context.Context, s objects.Store) (string, error) {
	var keys []string
	for object, err := range s.List(ctx, "", "") {
		if err != nil {
			return strings.Join(keys, " "), err
		}
		keys = append(keys, object.Key)
	}
	return strings.Join(keys, " "), nil
}

var errWrong = errors.New("a wrong result")

func expect(got, want string, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("%w: %q, want %q", errWrong, got, want)
	}
	return err
}

// calls has each method, for a store from newStore.
var calls = map[string]func(context.Context, objects.Store) error{
	"put":    func(ctx context.Context, s objects.Store) error { return s.Put(ctx, "a", []byte("new")) },
	"delete": func(ctx context.Context, s objects.Store) error { return s.Delete(ctx, "a", "b") },
	"get": func(ctx context.Context, s objects.Store) error {
		data, err := s.Get(ctx, "a")
		return expect(string(data), "contents of a", err)
	},
	"range": func(ctx context.Context, s objects.Store) error {
		into := make([]byte, 4)
		err := s.ReadAt(ctx, "a", into, 9)
		return expect(string(into), "of a", err)
	},
	"list": func(ctx context.Context, s objects.Store) error {
		keys, err := list(ctx, s)
		return expect(keys, "a b c d e", err)
	},
}

// expectFailure also refuses an error that a caller would take for a fact about the object.
func expectFailure(t *testing.T, what string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, errWrong) || errors.Is(err, objects.ErrNotFound) || errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("%s gave %v, want a failure with %q", what, err, want)
	}
}

func TestS3Conforms(t *testing.T) {
	t.Parallel()
	objectstest.Conformance(t, func(t *testing.T) objects.Store { return newMock(t).open(t, s3.Config{}, patient) })
}

func TestPassingFaultsAreRetriedAndThenNamed(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup
	defer cases.Wait()
	for name, c := range map[string]struct {
		fault fault
		want  string
	}{
		"throttled":   {refuse(http.StatusServiceUnavailable, "SlowDown"), "SlowDown"},
		"bad gateway": {reply(http.StatusBadGateway, "<html>"), "502"},
		"lost reply":  {loseReply, ""},
		"cut reply":   {halfThen(hangUp), ""},
	} {
		for method, call := range calls {
			m, s := newStore(t, patient)
			cases.Go(func() {
				m.next(c.fault, c.fault, c.fault, c.fault)
				expectFailure(t, name+" "+method, call(t.Context(), s), c.want)
				if n := len(m.seen()); n != 3 {
					t.Errorf("%s %s made %d requests", name, method, n)
				}
				m.next(c.fault, c.fault)
				if err := call(t.Context(), s); err != nil {
					t.Errorf("%s %s: %v", name, method, err)
				}
			})
		}
	}
}

func TestCallsThatHangEnd(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup
	defer cases.Wait()
	for method, call := range calls {
		for _, f := range []fault{hang, halfThen(hang)} {
			m, impatient := newStore(t, 50*time.Millisecond)
			s := m.open(t, s3.Config{Region: "here"}, patient)
			cases.Go(func() {
				ctx, cancel := context.WithCancel(t.Context())
				m.next(func(m *mock, w http.ResponseWriter, r *http.Request) {
					time.AfterFunc(20*time.Millisecond, cancel)
					f(m, w, r)
				})
				if err := call(ctx, s); !errors.Is(err, context.Canceled) {
					t.Errorf("a cancelled %s gave %v", method, err)
				}
				m.next(f, f, f)
				expectFailure(t, method, call(t.Context(), impatient), "stalled")
			})
		}
	}
}

func TestTransfersWithoutEnoughProgressEnd(t *testing.T) {
	t.Parallel()
	m, s := newStore(t, 50*time.Millisecond)
	release := make(chan struct{})
	defer close(release)
	neverRead := func(*mock, http.ResponseWriter, *http.Request) { <-release }
	m.next(slices.Repeat([]fault{neverRead}, 10)...)
	expectFailure(t, "an upload that nobody reads", s.Put(t.Context(), "a", make([]byte, 8<<20)), "stalled")

	trickle := func(m *mock, w http.ResponseWriter, r *http.Request) {
		reply(http.StatusOK, "")(m, w, r)
		for range time.Tick(5 * time.Millisecond) {
			if fmt.Fprint(w, "."); http.NewResponseController(w).Flush() != nil {
				return
			}
		}
	}
	m.next(slices.Repeat([]fault{trickle}, 10)...) // an upload may still arrive, and take one
	expectFailure(t, "a download that trickles", calls["get"](t.Context(), s), "stalled")

	emptyPage := func(m *mock, w http.ResponseWriter, r *http.Request) {
		<-time.After(5 * time.Millisecond)
		fmt.Fprint(w, "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>more</NextContinuationToken></ListBucketResult>")
	}
	m.next(slices.Repeat([]fault{emptyPage}, 1e5)...)
	expectFailure(t, "a listing of empty pages", calls["list"](t.Context(), s), "stalled")
}

func TestListings(t *testing.T) {
	t.Parallel()
	m, s := newStore(t, patient)
	for _, other := range []string{"our/prefix-2/a", "our/prefix/", "our/prefix/b/", "our/prefix/c d"} {
		m.objects[other] = nil
	}
	busy := refuse(http.StatusServiceUnavailable, "SlowDown")
	m.next(healthy, busy, busy, healthy, busy, busy, healthy, halfThen(hangUp))
	must(t, calls["list"](t.Context(), s))

	m.next()
	for _, err := range s.List(t.Context(), "", "") {
		must(t, err)
		break
	}
	if n := len(m.seen()); n != 1 {
		t.Errorf("a listing that was left made %d requests", n)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var err error
	for _, err = range s.List(ctx, "", "") {
		cancel()
	}
	if !errors.Is(err, context.Canceled) {
		t.Errorf("a listing whose context ended between pages gave %v", err)
	}
}

func TestWrongRepliesAreNotBelieved(t *testing.T) {
	t.Parallel()
	const page = "<ListBucketResult><Contents><Key>%s</Key></Contents><Contents><Key>%s</Key></Contents></ListBucketResult>"
	m, s := newStore(t, patient)
	for _, c := range []struct {
		methods string
		fault   fault
		want    string
	}{
		{"get range list put delete", reply(http.StatusNotFound, "404 page not found"), "not that of an S3 server"},
		{"get range list put delete", refuse(http.StatusNotFound, "NoSuchBucket"), "NoSuchBucket"},
		{"get range list put delete", refuse(http.StatusForbidden, "AccessDenied"), "AccessDenied"},
		{"get", reply(http.StatusTemporaryRedirect, "", "Location", m.URL+"/bucket/our/prefix/a"), "307"},
		{"list put", reply(http.StatusOK, "<html></html>"), "not that of an S3 server"},
		{"delete", reply(http.StatusOK, "<DeleteResult></DeleteResult>"), "did not confirm"},
		{"delete", reply(http.StatusOK, "<DeleteResult><Error><Key>our/prefix/a</Key><Code>AccessDenied</Code></Error></DeleteResult>"), "AccessDenied"},
		{"range", reply(http.StatusOK, "contents of a"), "sent those from 0"},
		{"range", reply(http.StatusPartialContent, "s of a", "Content-Range", "bytes 7-12/13"), "sent those from 7"},
		{"get", reply(http.StatusOK, "", "Content-Length", "99999999999"), "the limit is"},
		{"list", reply(http.StatusOK, strings.Repeat(" ", 5<<20)), "longer than"},
		{"list", reply(http.StatusOK, fmt.Sprintf(page, "our/prefix/b", "our/prefix/a")), "out of order"},
		{"list", reply(http.StatusOK, fmt.Sprintf(page, "our/prefix/a", "theirs/a")), "out of order"},
	} {
		for method := range strings.FieldsSeq(c.methods) {
			m.next(c.fault, c.fault, c.fault)
			expectFailure(t, method, calls[method](t.Context(), s), c.want)
		}
	}
}

func TestTheRegionIsAskedOnceAndOnlyIfUnknown(t *testing.T) {
	t.Parallel()
	m, _ := newStore(t, patient)
	for region, want := range map[string]string{"": "/us-east-1/ /far-away-1/ /far-away-1/", "here": "/here/ /here/"} {
		m.next()
		s := m.open(t, s3.Config{Region: region}, patient)
		must(t, errors.Join(calls["get"](t.Context(), s), calls["range"](t.Context(), s)))
		var signed []string
		for _, r := range m.seen() {
			signed = append(signed, "/"+strings.Split(r.Header.Get("Authorization"), "/")[2]+"/")
		}
		must(t, expect(strings.Join(signed, " "), want, nil))
	}
}
