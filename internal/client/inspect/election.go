package inspect

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client"
)

// electionTimeout is how long a partition may lack a leader before that is an error.
const electionTimeout = 5 * time.Second

// ThroughElection calls try again while it fails for want of a partition's leader.
func ThroughElection(ctx context.Context, try func() error) error {
	return WhileElecting(ctx, func(err error) bool {
		return errors.Is(err, kerr.LeaderNotAvailable) || errors.Is(err, kerr.NotLeaderForPartition)
	}, try)
}

// WhileElecting calls try again while its error may be the sign of an election.
func WhileElecting(ctx context.Context, isSign func(error) bool, try func() error) error {
	began := time.Now()
	return client.Retry(ctx, func(err error) bool { return isSign(err) && time.Since(began) < electionTimeout }, try)
}
