package inspect

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

// Reclaim lets the cluster remove the objects that it has kept since it was copied, restored or recovered.
func Reclaim(ctx context.Context, cl *kgo.Client) error {
	_, err := askCluster(ctx, cl, new(clustermsg.ReclaimRequest), "cannot reclaim")
	return err
}
