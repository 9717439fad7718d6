package replication

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/raftwood/raftwood/internal/mesh"
)

const maxRequestBytes = 16 << 20

type serviceFunc = func(ctx context.Context, from int32, request []byte) ([]byte, error)

// Handle makes fn answer the calls that any broker makes to service. fn owns
// the request.
func (h *Host) Handle(service string, fn func(ctx context.Context, from int32, request []byte) ([]byte, error)) {
	h.services.Store(service, fn)
}

// Call sends a request of up to 16 MiB to a broker's service, this broker's
// included. Another broker's error arrives as text only.
func (h *Host) Call(ctx context.Context, node int32, service string, request []byte) ([]byte, error) {
	return h.callOn(ctx, mesh.Data, node, service, request)
}

func (h *Host) callOn(ctx context.Context, lane mesh.Lane, node int32, service string, request []byte) ([]byte, error) {
	if len(request) > maxRequestBytes {
		return nil, fmt.Errorf("a request of %d bytes is over the limit of %d", len(request), maxRequestBytes)
	}
	head := append(append([]byte(service), 0), request...)
	if node == h.cfg.ID {
		return h.serveService(ctx, node, head)
	}
	reply, err := h.mesh.Call(ctx, node, lane, callService, head)
	if errors.Is(err, mesh.ErrUnreachable) {
		return nil, fmt.Errorf("broker %d: %w", node, ErrUnreachable)
	}
	return reply, err
}

func (h *Host) serveService(ctx context.Context, from int32, head []byte) ([]byte, error) {
	service, request, _ := bytes.Cut(head, []byte{0})
	fn, ok := h.services.Load(string(service))
	if !ok {
		return nil, fmt.Errorf("broker %d does not serve %q yet", h.cfg.ID, service)
	}
	return fn.(serviceFunc)(ctx, from, bytes.Clone(request))
}
