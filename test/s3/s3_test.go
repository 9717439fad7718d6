//go:build s3

// Package s3 tests against a real S3 server.
package s3

import (
	"crypto/rand"
	"testing"

	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/test/rig/objectstest"
	"github.com/raftwood/raftwood/test/rig/s3test"
)

func TestSeaweedFS(t *testing.T) {
	server := s3test.Start(t)
	t.Run("conformance", func(t *testing.T) {
		objectstest.Conformance(t, func(t *testing.T) objects.Store { return server.Open(t, "conformance/"+rand.Text()) })
	})
}
