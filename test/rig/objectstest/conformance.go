package objectstest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

// Conformance tests a back end against the contract of objects.Store. open returns an empty store.
func Conformance(t *testing.T, open func(*testing.T) objects.Store) {
	for name, test := range map[string]func(*testing.T, objects.Store){
		"objects come back": testRoundTrip, "ranges": testRanges, "missing objects": testMissing, "listings": testListings,
		"deletion": testDeletion, "bad arguments": testBadArguments, "ended context": testEndedContext, "concurrent calls": testConcurrent,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func putAll(t *testing.T, s objects.Store, keys ...string) {
	t.Helper()
	for _, key := range keys {
		must(t, s.Put(t.Context(), key, []byte(key)))
	}
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data)
	return data
}

func listError(ctx context.Context, s objects.Store, prefix string) (err error) {
	for _, err = range s.List(ctx, prefix, "") {
	}
	return err
}

func testRoundTrip(t *testing.T, s objects.Store) {
	longest := strings.Repeat(strings.Repeat("k", 170)+"/", 3)[:objects.MaxKeyBytes]
	for _, key := range []string{"top", "a/B-c/d_0.e", longest} {
		for _, size := range []int{600_001, 0, 1} {
			must(t, s.Put(t.Context(), key, noise(size)))
			if got, err := s.Get(t.Context(), key); err != nil || !bytes.Equal(got, noise(size)) {
				t.Fatalf("%s of %d bytes came back with %d: %v", key, size, len(got), err)
			}
		}
	}
}

func testRanges(t *testing.T, s objects.Store) {
	const size = 700_000
	data := noise(size)
	must(t, s.Put(t.Context(), "full", data))
	must(t, s.Put(t.Context(), "empty", nil))
	for _, r := range [][2]int{{0, 1}, {0, size}, {1, 1}, {size - 1, 1}, {12345, 600_000}, {7, 0}} {
		into := make([]byte, r[1])
		if err := s.ReadAt(t.Context(), "full", into, int64(r[0])); err != nil || !bytes.Equal(into, data[r[0]:r[0]+r[1]]) {
			t.Errorf("%d bytes from %d are wrong: %v", r[1], r[0], err)
		}
	}
	for key, positions := range map[string][]int64{"full": {size - 1, size, size + 1, 1 << 40}, "empty": {0, 1}} {
		for _, position := range positions {
			if err := s.ReadAt(t.Context(), key, make([]byte, 2), position); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("2 bytes of %s from %d gave %v", key, position, err)
			}
		}
	}
}

func testMissing(t *testing.T, s objects.Store) {
	putAll(t, s, "a/b")
	for _, key := range []string{"none", "a/none", "none/b", "a/b/c"} {
		_, err := s.Get(t.Context(), key)
		if rangeErr := s.ReadAt(t.Context(), key, make([]byte, 1), 0); !errors.Is(err, objects.ErrNotFound) || !errors.Is(rangeErr, objects.ErrNotFound) {
			t.Errorf("%s gave %v and %v", key, err, rangeErr)
		}
	}
}

func testListings(t *testing.T, s objects.Store) {
	if keys := keysOf(t, s, "", ""); keys != nil {
		t.Fatalf("a new store has %q", keys)
	}
	all := []string{"Z", "a/0", "a/1/x", "a/1/y", "a/10/x", "a/2", "a/2-x", "a/2.x/y", "a/b/c/d", "a0", "a_", "b/a"}
	putAll(t, s, all...)
	for _, prefix := range []string{"", "a", "a/", "a/1", "a/1/", "a/10", "a/2", "a/2-", "a/2/", "a/b/c/", "none/"} {
		for _, after := range []string{"", "a", "a/", "a/0", "a/1", "a/1/x", "a/1/~", "a/2", "a/b/c/d", "a0", "z"} {
			want := slices.DeleteFunc(slices.Clone(all), func(key string) bool { return !strings.HasPrefix(key, prefix) || key <= after })
			if got := keysOf(t, s, prefix, after); !slices.Equal(got, want) {
				t.Errorf("prefix %q after %q: got %q, want %q", prefix, after, got, want)
			}
		}
	}
	for object, err := range s.List(t.Context(), "a/", "") {
		if err != nil || object.Bytes != int64(len(object.Key)) || time.Since(object.Modified).Abs() > time.Hour {
			t.Errorf("listed %+v, %v", object, err)
		}
		break // a listing that yields again panics
	}
}

func testDeletion(t *testing.T, s objects.Store) {
	putAll(t, s, "a/b/c", "a/b/d", "a/e", "f")
	must(t, s.Delete(t.Context()))
	must(t, s.Delete(t.Context(), "a", "a/b", "none", "f/none"))
	if keys := keysOf(t, s, "", ""); len(keys) != 4 {
		t.Fatalf("deleting keys without objects left %q", keys)
	}
	many := []string{"a/b/c", "f", "f"}
	for i := range 1000 {
		many = append(many, fmt.Sprint("none/", i))
	}
	must(t, s.Delete(t.Context(), append(many, "a/b/d")...))
	if keys := keysOf(t, s, "", ""); !slices.Equal(keys, []string{"a/e"}) {
		t.Fatalf("left %q", keys)
	}
	if _, err := s.Get(t.Context(), "f"); !errors.Is(err, objects.ErrNotFound) {
		t.Errorf("a deleted object gave %v", err)
	}
	putAll(t, s, "a/b/c")
}

func testBadArguments(t *testing.T, s objects.Store) {
	ctx := t.Context()
	putAll(t, s, "kept")
	refused := func(what string, errs ...error) {
		t.Helper()
		for i, err := range errs {
			if err == nil || errors.Is(err, objects.ErrNotFound) {
				t.Errorf("%.20q: call %d gave %v", what, i, err)
			}
		}
	}
	for _, key := range []string{"", "/a", "a/", "a//b", ".", "../a", "a/../kept", ".a", "a b", "a\x00", "é", `a\b`, strings.Repeat("k", 256), strings.Repeat("k/", 256) + "k"} {
		_, err := s.Get(ctx, key)
		refused(key, err, s.Put(ctx, key, nil), s.ReadAt(ctx, key, make([]byte, 1), 0), s.Delete(ctx, "kept", key))
	}
	refused("prefixes", listError(ctx, s, "../"), listError(ctx, s, "/"), listError(ctx, s, "a//"))
	refused("positions", s.ReadAt(ctx, "kept", make([]byte, 2), -1), s.ReadAt(ctx, "kept", make([]byte, 2), math.MaxInt64))
	refused("size", s.Put(ctx, "large", make([]byte, objects.MaxBytes+1)))
	if keys := keysOf(t, s, "", ""); !slices.Equal(keys, []string{"kept"}) {
		t.Errorf("the store has %q", keys)
	}
}

func testEndedContext(t *testing.T, s objects.Store) {
	putAll(t, s, "kept")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Get(ctx, "kept")
	for i, err := range []error{err, s.Put(ctx, "new", nil), s.ReadAt(ctx, "kept", make([]byte, 1), 0), s.Delete(ctx, "kept"), listError(ctx, s, "")} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
	if keys := keysOf(t, s, "", ""); !slices.Equal(keys, []string{"kept"}) {
		t.Errorf("the store has %q", keys)
	}
}

// testConcurrent replaces one object from all sides, while a folder keeps filling and emptying.
func testConcurrent(t *testing.T, s objects.Store) {
	ctx := t.Context()
	var callers sync.WaitGroup
	for i := range 4 {
		callers.Go(func() {
			own := fmt.Sprint("busy/folder/", i)
			for range 5 {
				err := errors.Join(s.Put(ctx, own, nil), s.Put(ctx, "shared", noise(5000+i)))
				_, ownErr := s.Get(ctx, own)
				shared, sharedErr := s.Get(ctx, "shared")
				err = errors.Join(err, ownErr, sharedErr, s.Delete(ctx, own), listError(ctx, s, "busy/"))
				if err != nil || len(shared) < 5000 || !bytes.Equal(shared, noise(len(shared))) {
					t.Errorf("read %d bytes: %v", len(shared), err)
				}
			}
		})
	}
	callers.Wait()
}
