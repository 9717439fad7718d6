//go:build s3

// Package s3 tests against a real S3 server.
package s3

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/internal/storage/objects/connect"
	"github.com/raftwood/raftwood/test/rig/objectstest"
	"github.com/raftwood/raftwood/test/rig/s3test"
)

// TestSeaweedFS shares one server, which is slow to start. The brokers start meanwhile,
// and so while their store is down.
func TestSeaweedFS(t *testing.T) {
	server := s3test.Launch(t)
	c := startCluster(t, server)
	server.Await(t)

	t.Run("tiering, backup and restore", func(t *testing.T) {
		t.Parallel()
		c.testTiering(t)
		c.testBackupAndRestore(t)
		c.testNoSecretIsPrinted(t)
	})
	t.Run("the store", func(t *testing.T) {
		t.Parallel()
		objectstest.Conformance(t, func(t *testing.T) objects.Store { return server.Open(t, "conformance/"+rand.Text()) })
		t.Run("pages", func(t *testing.T) { testPages(t, server) })
		t.Run("refusals", func(t *testing.T) { testRefusals(t, server) })
	})
}

// testPages ends the first page within a folder, under a prefix that ends within a name.
func testPages(t *testing.T, server *s3test.Server) {
	store := objectstest.Wrap(server.Open(t, "pages"))
	var puts errgroup.Group
	puts.SetLimit(8)
	want := make([]string, 1010)
	for i := range want {
		want[i] = fmt.Sprintf("part-%d/%04d", i/335, i)
		puts.Go(func() error { return store.Put(t.Context(), want[i], nil) })
	}
	if err := puts.Wait(); err != nil {
		t.Fatal(err)
	}
	if got := store.Keys(t, "part-"); strings.Join(got, " ") != strings.Join(want, " ") {
		t.Fatalf("listed %d keys of %d, or in another order", len(got), len(want))
	}
	if err := store.Delete(t.Context(), want...); err != nil {
		t.Fatal(err)
	}
	if left := store.Keys(t, ""); left != nil {
		t.Errorf("%d keys are left", len(left))
	}
}

// withWrongSecret returns the server with credentials that it refuses.
func withWrongSecret(t *testing.T, server *s3test.Server) *s3test.Server {
	path := filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(path, fmt.Appendf(nil, "access-key = %s\nsecret-key = %s-wrong\n", server.AccessKey, server.SecretKey), 0o600); err != nil {
		t.Fatal(err)
	}
	return &s3test.Server{Addr: server.Addr, CredentialsFile: path}
}

func testRefusals(t *testing.T, server *s3test.Server) {
	unsigned, absent := withWrongSecret(t, server).Config("refused"), server.Config("refused")
	absent.Location = "s3://absent"
	for want, cfg := range map[string]connect.Config{"SignatureDoesNotMatch": unsigned, "NoSuchBucket": absent} {
		store, err := connect.Open(cfg)
		if err != nil {
			t.Fatal(err)
		}
		_, getErr := store.Get(t.Context(), "a")
		var listErr error
		for _, listErr = range store.List(t.Context(), "", "") {
		}
		for i, err := range []error{getErr, listErr, store.Put(t.Context(), "a", nil), store.Delete(t.Context(), "a")} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("call %d gave %v, want %s", i, err, want)
			}
		}
	}
}
