package wire

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
)

const maxAPIVersionsVersion = 5

type feature struct {
	name           string
	oldest, newest int16 // that the broker supports
	level          func() int16
}

// Feature has ApiVersions list a feature, such as transaction.version, as
// supported and finalized at a level.
func (m *Mux) Feature(name string, level int16) {
	m.features = append(m.features, feature{name, level, level, func() int16 { return level }})
}

// RisingFeature is Feature for one whose finalized level goes up from 1 to newest.
func (m *Mux) RisingFeature(name string, newest int16, level func() int16) {
	m.features = append(m.features, feature{name, 1, newest, level})
}

// Identify has ApiVersions turn away a client that meant to reach another cluster or broker, as
// one does whose address has been reused. It then starts over from its bootstrap servers (KIP-1242).
func (m *Mux) Identify(cluster string, node int32) {
	r := m.routes[kmsg.ApiVersions.Int16()]
	r.serve = Rule(func(_ *access.Rights, request kmsg.Request) kmsg.Response {
		req, refusal := request.(*kmsg.ApiVersionsRequest), request.ResponseKind().(*kmsg.ApiVersionsResponse)
		switch {
		case (req.ClusterID == nil) != (req.NodeID == -1):
			refusal.ErrorCode = kerr.InvalidRequest.Code
		case req.ClusterID != nil && (*req.ClusterID != cluster || req.NodeID != node):
			refusal.ErrorCode = kerr.RebootstrapRequired.Code
		default:
			return nil
		}
		return refusal
	}).before(r.serve)
}

func (m *Mux) apiVersions(context.Context, Client, *kmsg.ApiVersionsRequest) kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	for _, key := range slices.Sorted(maps.Keys(m.routes)) {
		r := m.routes[key]
		resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MinVersion: r.minVersion, MaxVersion: r.maxVersion})
	}
	// Clients keep the features of the highest epoch, so it rises with each level.
	epoch := int64(1)
	for _, f := range m.features {
		level := f.level()
		epoch += int64(level - f.oldest)
		resp.FinalizedFeaturesEpoch = epoch
		resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.name, MinVersion: f.oldest, MaxVersion: f.newest})
		resp.FinalizedFeatures = append(resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: f.name, MinVersionLevel: level, MaxVersionLevel: level})
	}
	return resp
}

// apiVersionsTooNew answers in version 0, which every client can read, with
// the versions in which to ask again.
func apiVersionsTooNew(context.Context, Client, kmsg.Request) Body {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: resp.Key(), MaxVersion: maxAPIVersionsVersion}}
	return message{resp}
}
