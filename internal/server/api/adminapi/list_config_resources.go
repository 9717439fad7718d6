package adminapi

import (
	"context"
	"slices"
	"strconv"

	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// listConfigResources names what has settings. Version 0 asks only for
// subscriptions to client metrics, of which there are none.
func (b Backend) listConfigResources(_ context.Context, _ wire.Client, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	resp := kmsg.NewPtrListConfigResourcesResponse()
	kinds := slices.Compact(slices.Sorted(slices.Values(req.ResourceTypes)))
	if len(kinds) == 0 && req.Version >= 1 {
		kinds = []int8{int8(kmsg.ConfigResourceTypeTopic), int8(kmsg.ConfigResourceTypeBroker), int8(kmsg.ConfigResourceTypeGroupConfig)}
	}
	img := b.Controller.Image()
	for _, kind := range kinds {
		add := func(name string) {
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: kind})
		}
		switch kmsg.ConfigResourceType(kind) {
		case kmsg.ConfigResourceTypeTopic:
			for _, t := range img.Topics() {
				add(t.Name)
			}
		case kmsg.ConfigResourceTypeBroker:
			for _, broker := range img.Brokers() {
				add(strconv.Itoa(int(broker.ID)))
			}
		case kmsg.ConfigResourceTypeGroupConfig:
			for _, name := range img.ConfiguredGroups() {
				add(name)
			}
		case kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics:
		default:
			resp.ErrorCode, resp.ConfigResources = kerr.UnsupportedVersion.Code, nil
			return resp
		}
	}
	return resp
}
