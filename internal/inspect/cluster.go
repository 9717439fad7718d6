package inspect

import (
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type ClusterReport struct {
	ID              string          `json:"id"`
	Controller      *int32          `json:"controller"`
	Topics          int             `json:"topics"`
	Partitions      int             `json:"partitions"`
	Leaderless      int             `json:"leaderless"`
	UnderReplicated int             `json:"under_replicated"`
	Brokers         []*BrokerReport `json:"brokers"`
}

type BrokerReport struct {
	ID       int32  `json:"id"`
	Address  string `json:"address"`
	Up       bool   `json:"up"`
	Leads    int    `json:"leads"`
	Replicas int    `json:"replicas"`
}

// probeTimeout is how long a broker has to answer before it counts as down.
const probeTimeout = 4 * time.Second

// Cluster describes the brokers, and the partitions that the user may see.
func Cluster(ctx context.Context, cl *kgo.Client) (ClusterReport, error) {
	metadata, err := kadm.NewClient(cl).Metadata(ctx)
	if err != nil {
		return ClusterReport{}, Refusal("cannot describe the cluster", err, "")
	}
	report := summarize(metadata)
	probe(ctx, cl, report.Brokers)
	return report, nil
}

func summarize(metadata kadm.Metadata) ClusterReport {
	report := ClusterReport{ID: metadata.Cluster, Controller: Known(metadata.Controller), Topics: len(metadata.Topics)}
	brokers := map[int32]*BrokerReport{}
	for _, b := range metadata.Brokers {
		brokers[b.NodeID] = &BrokerReport{ID: b.NodeID, Address: net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))}
	}
	metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
		report.Partitions++
		if p.Leader < 0 {
			report.Leaderless++
		} else if len(p.ISR) < len(p.Replicas) {
			report.UnderReplicated++
		}
		for _, id := range p.Replicas {
			if brokers[id] == nil { // metadata leaves out brokers that are down
				brokers[id] = &BrokerReport{ID: id}
			}
			brokers[id].Replicas++
			if id == p.Leader {
				brokers[id].Leads++
			}
		}
	})
	for _, id := range slices.Sorted(maps.Keys(brokers)) {
		report.Brokers = append(report.Brokers, brokers[id])
	}
	return report
}

// probe marks the brokers that answer at the address that clients are given.
func probe(ctx context.Context, cl *kgo.Client, brokers []*BrokerReport) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var probes sync.WaitGroup
	for _, b := range brokers {
		if b.Address != "" {
			probes.Go(func() {
				_, err := cl.Broker(int(b.ID)).Request(ctx, kmsg.NewPtrApiVersionsRequest())
				b.Up = err == nil
			})
		}
	}
	probes.Wait()
}
