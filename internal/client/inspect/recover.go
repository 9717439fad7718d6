package inspect

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

// PlanRecovery says what going on without the lost brokers would keep, and what it may lose.
func PlanRecovery(ctx context.Context, cl *kgo.Client, lost []int32) (*clustermsg.Plan, error) {
	resp, err := askCluster(ctx, cl, &clustermsg.RecoverRequest{Lost: lost, DryRun: true}, "cannot recover")
	return resp.Plan, err
}

// Recover carries that out. After an error that is retriable, the next call goes on with it.
func Recover(ctx context.Context, cl *kgo.Client, lost []int32) error {
	_, err := askCluster(ctx, cl, &clustermsg.RecoverRequest{Lost: lost}, "cannot recover")
	return err
}
