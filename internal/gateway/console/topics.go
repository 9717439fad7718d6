package console

import (
	"context"
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

type topicSummary struct {
	admin.TopicSummary
	Offsets *int64 `json:"offsets"` // between the starts and the ends, if all are known
}

func listTopics(ctx context.Context, c call) (any, error) {
	all, err := c.admin.Topics(ctx)
	if err != nil {
		return nil, err
	}
	topics := []topicSummary{}
	var countable []string
	for _, t := range all {
		if topics = append(topics, topicSummary{TopicSummary: t}); !t.Internal && t.Leaderless == 0 {
			countable = append(countable, t.Name)
		}
	}
	starts, ends := inspect.Offsets(ctx, c.kadm, countable...)
	for i, t := range topics {
		topics[i].Offsets = countOffsets(t.Partitions, starts[t.Name], ends[t.Name])
		if topics[i].Offsets == nil && !t.Internal && err == nil {
			err = fmt.Errorf("the offsets of topic %q are unknown, since a partition does not answer", t.Name)
		}
	}
	return topics, inspect.Incomplete(err)
}

func countOffsets(partitions int, starts, ends map[int32]kadm.ListedOffset) *int64 {
	var sum int64
	for p := range int32(partitions) {
		start, hasStart := starts[p]
		end, hasEnd := ends[p]
		if !hasStart || !hasEnd || start.Err != nil || end.Err != nil {
			return nil
		}
		sum += end.Offset - start.Offset
	}
	return &sum
}

// checkTopic refuses a name that no topic can have, and that of a staging topic
// which does not exist: looking at one would create it.
func (c call) checkTopic(ctx context.Context, name string) error {
	if err := topic.CheckName(name); err != nil {
		return err
	}
	if _, staging := delaymsg.Target(name); !staging {
		return nil
	}
	found, err := inspect.FindStaging(ctx, c.kadm, name)
	if err == nil && found.Partitions == 0 {
		err = refuse(http.StatusNotFound, "topic %q: it does not exist", name)
	}
	return err
}

func showTopic(ctx context.Context, c call) (any, error) {
	name := c.param("name")
	if err := c.checkTopic(ctx, name); err != nil {
		return nil, err
	}
	report, err := c.admin.Topic(ctx, name)
	docs := map[string]string{}
	for _, s := range topic.Table {
		if s.HasEffect() {
			docs[s.Name] = s.Doc
		}
	}
	return struct {
		admin.TopicReport
		Docs map[string]string `json:"docs"` // of the settings that have an effect
	}{report, docs}, err
}

func createTopic(ctx context.Context, c call) (any, error) {
	var wanted struct {
		Name string
		admin.TopicSpec
	}
	if err := decode(c.request, &wanted); err != nil {
		return nil, err
	}
	if err := topic.CheckNewName(wanted.Name); err != nil {
		return nil, err
	}
	if wanted.Partitions == 0 {
		return nil, invalid("a topic needs at least 1 partition")
	}
	_, err := c.admin.CreateTopic(ctx, wanted.Name, wanted.TopicSpec)
	return struct{}{}, err
}
