package client

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// RequireLevel asks a broker once, and fails unless the cluster has the level that a feature needs.
func RequireLevel(ctx context.Context, to kmsg.Requestor, needed formats.Level, feature string) error {
	resp, err := (&kmsg.ApiVersionsRequest{ClientSoftwareName: "raftwood", ClientSoftwareVersion: "sdk"}).RequestWith(ctx, to)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return err
	}
	level := formats.Level1 // which names no level
	for _, f := range resp.FinalizedFeatures {
		if f.Name == clustermsg.LevelFeature {
			level = formats.Level(f.MaxVersionLevel)
		}
	}
	return kafkaerr.RequireLevel(level, needed, feature)
}
