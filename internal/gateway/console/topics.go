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
	Name            string `json:"name"`
	Internal        bool   `json:"internal"`
	Partitions      int    `json:"partitions"`
	Replicas        int    `json:"replicas"`
	Leaderless      int    `json:"leaderless"`
	UnderReplicated int    `json:"underReplicated"`
	Offsets         *int64 `json:"offsets"` // between the starts and the ends, if all are known
}

func listTopics(ctx context.Context, c call) (any, error) {
	details, err := c.kadm.ListTopicsWithInternal(ctx)
	if err != nil {
		return nil, inspect.Refusal("cannot list topics", err, "")
	}
	topics := []topicSummary{}
	var countable []string
	for _, d := range details.Sorted() {
		t := topicSummary{Name: d.Topic, Internal: d.IsInternal, Partitions: len(d.Partitions), Replicas: d.Partitions.NumReplicas()}
		for _, p := range d.Partitions {
			if p.Leader < 0 {
				t.Leaderless++
			} else if len(p.ISR) < len(p.Replicas) {
				t.UnderReplicated++
			}
		}
		if topics = append(topics, t); !t.Internal && t.Leaderless == 0 {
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
		Name       string
		Partitions int32
		Replicas   int16 // 0 for the default
		Settings   map[string]*string
	}
	if err := decode(c.request, &wanted); err != nil {
		return nil, err
	}
	if err := topic.CheckNewName(wanted.Name); err != nil {
		return nil, err
	}
	if wanted.Replicas == 0 {
		wanted.Replicas = -1
	}
	made, err := c.kadm.CreateTopic(ctx, wanted.Partitions, wanted.Replicas, wanted.Settings, wanted.Name)
	return struct{}{}, inspect.Refusal(fmt.Sprintf("cannot create topic %q", wanted.Name), err, made.ErrMessage)
}
