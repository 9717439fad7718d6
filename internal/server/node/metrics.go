package node

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/adminapi"
	"github.com/raftwood/raftwood/internal/server/metrics"
	"github.com/raftwood/raftwood/internal/storage/vfs"
)

// startMeter comes first, and returns the disk to use. A broker counts with or
// without an HTTP port, since another's console may ask.
func (n *Node) startMeter(fs vfs.FS) vfs.FS {
	n.meter = metrics.NewMeter(func(topic string) bool {
		_, exists := n.controller.Image().Topic(topic)
		return exists
	})
	return n.meter.TimeSyncs(cmp.Or(fs, vfs.OS))
}

// serveMetrics comes after the replicas have started.
func (n *Node) serveMetrics(mux *wire.Mux, cfg Config) {
	mux.Measure(func(request kmsg.Request, answer any, took time.Duration) {
		n.meter.Answered(request, answer, took)
		if shared, ok := answer.(*kmsg.ShareFetchResponse); ok {
			n.countDeliveries(shared)
		}
	})
	n.figures = &metrics.Broker{
		Meter: n.meter, Host: n.host, Controller: n.controller, Replicas: n.replicas, Groups: n.coordinator, Queues: n.queues,
		Quotas:      n.quotas,
		Keeper:      n.tiering,
		Tier:        n.tier,
		Prepared:    n.relay.Coordinator.Prepared,
		Ready:       n.ready,
		Connections: func() int { return n.server.Connections() },
		DiskFree:    func() (int64, error) { return cfg.FS.Free(cfg.Dir) },
	}
	n.figures.Serve()
	adminapi.ServeVersion(n.host)
	adminapi.ServeTiering(n.host, n.replicas.LedTiered(), n.tiering.Problem)
}

// countDeliveries counts the records that workers were handed, which may be
// fewer than their batches hold.
func (n *Node) countDeliveries(resp *kmsg.ShareFetchResponse) {
	for _, t := range resp.Topics {
		records, bytes := 0, 0
		for _, p := range t.Partitions {
			bytes += len(p.Records)
			for _, span := range p.AcquiredRecords {
				records += int(span.LastOffset - span.FirstOffset + 1)
			}
		}
		if name, exists := n.topicName(t.TopicID); exists && records > 0 {
			n.meter.Read(name, records, bytes)
		}
	}
}
