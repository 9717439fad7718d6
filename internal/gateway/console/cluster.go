package console

import (
	"context"
	"net/http"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/clustermsg"
)

// listed counts what the list of topics shows, so that the overview agrees with it.
type listed struct {
	Topics     int `json:"topics"`
	Partitions int `json:"partitions"`
	Internal   int `json:"internal"` // topics, which the others leave out
}

func showCluster(ctx context.Context, c call) (any, error) {
	report, err := c.admin.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	topics, err := c.admin.Topics(ctx)
	var n listed
	for _, t := range topics {
		if t.Internal {
			n.Internal++
		} else {
			n.Topics, n.Partitions = n.Topics+1, n.Partitions+t.Partitions
		}
	}
	return struct {
		admin.ClusterReport
		Listed listed `json:"listed"`
	}{report, n}, err
}

// traffic holds counters, from whose differences the page draws its charts.
// Times are in seconds.
type traffic struct {
	Bounds  []float64       `json:"bounds"`
	Brokers []brokerTraffic `json:"brokers"`
}

type brokerTraffic struct {
	ID         int32    `json:"id"`
	Started    int64    `json:"started"` // the counters restart when it changes
	Uptime     float64  `json:"uptime"`
	RecordsIn  uint64   `json:"recordsIn"`
	RecordsOut uint64   `json:"recordsOut"`
	BytesIn    uint64   `json:"bytesIn"`
	BytesOut   uint64   `json:"bytesOut"`
	Produce    []uint64 `json:"produce"`
	Sync       []uint64 `json:"sync"`
}

// showTraffic is the one route whose data no Kafka request brings, so it asks a
// broker whether the user may have it.
func (c *Console) showTraffic(ctx context.Context, as call) (any, error) {
	resp, err := (&kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true}).RequestWith(ctx, as.client)
	if err == nil {
		err = client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return nil, err
	}
	if resp.ClusterAuthorizedOperations&(1<<kmsg.ACLOperationDescribe) == 0 {
		return nil, refuse(http.StatusForbidden, "the charts need the right to describe the cluster")
	}
	report := traffic{Brokers: []brokerTraffic{}}
	for _, bound := range clustermsg.BucketBounds {
		report.Bounds = append(report.Bounds, bound.Seconds())
	}
	for _, s := range c.cfg.Samples(ctx) {
		report.Brokers = append(report.Brokers, brokerTraffic{
			s.Broker, s.Started.UnixMilli(), s.Uptime.Seconds(),
			s.RecordsIn, s.RecordsOut, s.BytesIn, s.BytesOut, s.Produce.Counts, s.Sync.Counts,
		})
	}
	return report, nil
}
