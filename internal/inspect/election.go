package inspect

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client"
)

// electionPatience is how long a partition may lack a leader before that is an error.
const electionPatience = 5 * time.Second

// ThroughElection calls try again while it fails for want of a partition's leader.
func ThroughElection(ctx context.Context, try func() error) error {
	began := time.Now()
	return client.Retry(ctx, func(err error) bool {
		electing := errors.Is(err, kerr.LeaderNotAvailable) || errors.Is(err, kerr.NotLeaderForPartition)
		return electing && time.Since(began) < electionPatience
	}, try)
}
