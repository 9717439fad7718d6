package groupapi

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

const (
	classicMemberType  = 0
	consumerMemberType = 1
)

func (b Backend) consumerGroupDescribe(_ context.Context, c wire.Client, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	resp := kmsg.NewPtrConsumerGroupDescribeResponse()
	for _, id := range wire.Distinct(req.Groups) {
		found, err := b.describeManaged(c.Rights, managed.Consumer, id)
		g := kmsg.NewConsumerGroupDescribeResponseGroup()
		g.Group, g.ErrorCode, g.ErrorMessage = id, kafkaerr.Code(err), kafkaerr.Message(err)
		g.State, g.Epoch, g.AssignmentEpoch, g.AssignorName = string(found.State), found.Epoch, found.Epoch, found.Assignor
		if req.IncludeAuthorizedOperations && err == nil {
			g.AuthorizedOperations = c.Rights.Operations(access.Group, id)
		}
		for _, m := range found.Members {
			if m.Away {
				m.Epoch = managed.AwayEpoch
			}
			memberType := int8(consumerMemberType)
			if m.IsClassic() {
				memberType = classicMemberType
			}
			g.Members = append(g.Members, kmsg.ConsumerGroupDescribeResponseGroupMember{
				MemberID: m.ID, InstanceID: orNull(m.InstanceID), RackID: orNull(m.RackID), MemberEpoch: m.Epoch,
				ClientID: m.ClientID, ClientHost: m.ClientHost, MemberType: memberType,
				SubscribedTopics: m.Topics, SubscribedTopicRegex: orNull(m.Pattern),
				Assignment:       kmsg.Assignment{TopicPartitions: b.named(m.Assigned())},
				TargetAssignment: kmsg.Assignment{TopicPartitions: b.named(m.Target)},
			})
		}
		resp.Groups = append(resp.Groups, g)
	}
	return resp
}

// named lists a set by topic, without those that have been deleted.
func (b Backend) named(set assign.Set) (topics []kmsg.AssignmentTopicPartition) {
	for _, t := range set.ByTopic() {
		if name, exists := b.Coordinator.Catalog().TopicName(t.ID); exists {
			topics = append(topics, kmsg.AssignmentTopicPartition{TopicID: t.ID, Topic: name, Partitions: t.Numbers})
		}
	}
	return topics
}
