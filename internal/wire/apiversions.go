package wire

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxAPIVersionsVersion = 4

type feature struct {
	name  string
	level int16
}

// Feature has ApiVersions list a feature, such as transaction.version, as
// supported and finalized at a level.
func (m *Mux) Feature(name string, level int16) {
	m.features = append(m.features, feature{name, level})
}

func (m *Mux) apiVersions(context.Context, Client, *kmsg.ApiVersionsRequest) kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	for _, key := range slices.Sorted(maps.Keys(m.routes)) {
		r := m.routes[key]
		resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MinVersion: r.minVersion, MaxVersion: r.maxVersion})
	}
	for _, f := range m.features {
		resp.FinalizedFeaturesEpoch = 1 // they never change
		resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.name, MinVersion: f.level, MaxVersion: f.level})
		resp.FinalizedFeatures = append(resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: f.name, MinVersionLevel: f.level, MaxVersionLevel: f.level})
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
