package admin

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

func TestTheLevelAwaitsBrokersThatAreDownOrNotUpgraded(t *testing.T) {
	type answers = []*kmsg.ApiVersionsResponse
	upgraded := func(level int16) *kmsg.ApiVersionsResponse {
		return &kmsg.ApiVersionsResponse{
			SupportedFeatures: []kmsg.ApiVersionsResponseSupportedFeature{{Name: clustermsg.LevelFeature, MinVersion: 1, MaxVersion: 2}},
			FinalizedFeatures: []kmsg.ApiVersionsResponseFinalizedFeature{{Name: clustermsg.LevelFeature, MaxVersionLevel: level}},
		}
	}
	for i, c := range []struct {
		answers answers
		level   int32
		awaits  []int32
	}{
		{answers{{}, {}, nil}, 1, nil},
		{answers{upgraded(1), {}, nil}, 1, []int32{2, 3}},
		{answers{upgraded(1), upgraded(2), nil}, 2, nil},
	} {
		r := ClusterReport{Brokers: []BrokerReport{{ID: 1}, {ID: 2}, {ID: 3}}}
		if r.noteLevels(c.answers); *r.Level != c.level || !slices.Equal(r.LevelAwaits, c.awaits) {
			t.Errorf("case %d: level %d awaits %v", i, *r.Level, r.LevelAwaits)
		}
	}
}
