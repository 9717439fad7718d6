package controller

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Target returns the topic that a staging topic feeds. It is false for any other
// name, and if there is no such topic. The staging topic need not exist yet.
func (img *Image) Target(staging string) (*Topic, bool) {
	name, ok := delaymsg.Target(staging)
	if !ok {
		return nil, false
	}
	return img.Topic(name)
}

// IDPartitions returns over how many of its first partitions a staging topic spreads ids and
// schedules. It fails below feature level 2, and from there on the number never changes.
func (img *Image) IDPartitions(staging string) (int32, error) {
	t, ok := img.Topic(staging)
	if !ok {
		return 0, UnknownTopic(staging)
	}
	return cmp.Or(t.GrownFrom, int32(len(t.Partitions))), kafkaerr.RequireLevel(img.FeatureLevel(), formats.Level2, "a delayed record's id, or a schedule,")
}

// createStaging plans a staging topic. Each of its partitions gets the replicas of the partition
// that it feeds.
func (p *planner) createStaging(op *Create, target string) (change, error) {
	t, ok := p.draft.Topic(target)
	if !ok {
		return change{}, UnknownTopic(target)
	}
	if op.Partitions != -1 || op.Replicas != -1 || len(op.Assignment) > 0 || len(op.Settings) > 0 {
		return change{}, kafkaerr.New(kerr.InvalidRequest, "staging topic %q takes its partitions, replicas and settings from %q", op.Topic, target)
	}
	var assignment [][]int32
	for _, partition := range t.Partitions {
		assignment = append(assignment, partition.Replicas)
	}
	return change{Kind: createTopic, Topic: op.Topic, TopicID: op.ID, Overrides: t.Overrides.ForStaging(), Assignment: assignment}, p.addLoad(assignment, 1)
}

// shareMoves gives a staging topic that a draft has just created the moves that its target topic
// has under way. It does nothing for any other topic.
func (img *Image) shareMoves(name string) {
	if target, ok := img.Target(name); ok {
		for i, fed := range target.Partitions {
			staged := &img.topics[name].Partitions[i]
			staged.Target, staged.AddingReplicas = fed.Target, fed.AddingReplicas
		}
	}
}

// withStaging returns c, and the matching change to its topic's staging topic if that exists.
func (p *planner) withStaging(c change) []change {
	staging := delaymsg.Staging(c.Topic)
	if _, exists := p.draft.Topic(staging); !exists {
		return []change{c}
	}
	like := change{Kind: c.Kind, Topic: staging, Assignment: c.Assignment}
	if c.Kind == configureTopic {
		like.Overrides = c.Overrides.ForStaging()
	}
	return []change{c, like}
}

// copies returns 2 if the topic has a staging topic, whose replicas are on the same brokers, or
// else 1.
func (img *Image) copies(topic string) int {
	if _, exists := img.Topic(delaymsg.Staging(topic)); exists {
		return 2
	}
	return 1
}
