package admin

import (
	"context"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// Reclaim lets a cluster that was copied, restored from its folders or recovered remove the tiered
// objects from before that, once it no longer refers to them. Any other copy of the cluster that still
// needs them loses those records. It does nothing on a cluster that keeps no such objects.
func (c *Client) Reclaim(ctx context.Context) error { return inspect.Reclaim(ctx, c.kafka) }
