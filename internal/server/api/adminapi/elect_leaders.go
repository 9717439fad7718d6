package adminapi

import (
	"context"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/replication"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	preferredElection = 0
	uncleanElection   = 1
)

// electLeaders starts no election, since a preferred replica that is in sync
// takes over by itself within seconds. It waits for that, which is what a
// script that restarts brokers in turn needs.
func (b Backend) electLeaders(ctx context.Context, _ wire.Client, req *kmsg.ElectLeadersRequest) kmsg.Response {
	resp := kmsg.NewPtrElectLeadersResponse()
	if req.ElectionType != preferredElection && req.ElectionType != uncleanElection {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp
	}
	img := b.catchUp(ctx)
	topics := req.Topics
	if topics == nil {
		topics = everyPartition(img)
	}
	ctx, cancel := context.WithTimeout(ctx, min(time.Duration(req.TimeoutMillis)*time.Millisecond, maxTimeout))
	defer cancel()
	for _, t := range topics {
		out := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		known, ok := img.Topic(t.Topic)
		for _, index := range t.Partitions {
			var err error = kerr.UnknownTopicOrPartition
			if ok && index >= 0 && int(index) < len(known.Partitions) {
				err = b.awaitElection(ctx, known.Partitions[index], req.ElectionType)
			}
			// Of all partitions, Kafka lists only those that needed an election.
			if req.Topics != nil || err != kerr.ElectionNotNeeded {
				out.Partitions = append(out.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: kafkaerr.Code(err)})
			}
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func everyPartition(img *controller.Image) (topics []kmsg.ElectLeadersRequestTopic) {
	for _, t := range img.Topics() {
		all := kmsg.ElectLeadersRequestTopic{Topic: t.Name}
		for i := range t.Partitions {
			all.Partitions = append(all.Partitions, int32(i))
		}
		topics = append(topics, all)
	}
	return topics
}

func (b Backend) awaitElection(ctx context.Context, p controller.Partition, kind int8) error {
	preferred := p.TargetReplicas()[0]
	leader, led := b.Host.Leader(p.Group)
	switch {
	case led && (kind == uncleanElection || leader.Node == preferred):
		return kerr.ElectionNotNeeded
	case kind == uncleanElection:
		return kerr.EligibleLeadersNotAvailable
	case !led || !slices.Contains(leader.InSync, preferred):
		return kerr.PreferredLeaderNotAvailable
	}
	if _, err := b.Host.AwaitLeader(ctx, p.Group, func(l replication.Leadership) bool { return l.Node == preferred }); err != nil {
		return kerr.RequestTimedOut
	}
	return nil
}
