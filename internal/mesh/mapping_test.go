package mesh

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edsrzf/mmap-go"
)

// Under TLS, as on this pipe, it is the process that reads a body, and not the kernel.
func TestWritingFromALostMappingIsAnError(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "segment"))
	if err = errors.Join(err, file.Truncate(1<<10)); err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	mapping, err := mmap.Map(file, mmap.RDONLY, 0)
	if err = errors.Join(err, file.Truncate(0)); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = mapping.Unmap() }()
	near, far := net.Pipe()
	defer near.Close()
	go func() { _, _ = io.Copy(io.Discard, far) }()
	if err := writePieces(near, net.Buffers{mapping}); err == nil || !strings.Contains(err.Error(), "cannot read") {
		t.Errorf("got %v", err)
	}
}
