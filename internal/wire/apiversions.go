package wire

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxAPIVersionsVersion = 4

func (m *Mux) apiVersions(context.Context, Client, *kmsg.ApiVersionsRequest) kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	for _, key := range slices.Sorted(maps.Keys(m.routes)) {
		r := m.routes[key]
		resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MinVersion: r.minVersion, MaxVersion: r.maxVersion})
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
