package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// TopicPlan says what a change to a topic's settings would put at risk.
type TopicPlan struct {
	DeletesRecords bool // the topic would keep less
	CachesWrites   bool // a power cut could lose acknowledged records
}

// PlanAlterTopic checks changes to settings as [Client.AlterTopic] would, and changes nothing.
func (c *Client) PlanAlterTopic(ctx context.Context, name string, changes Changes) (TopicPlan, error) {
	configs, err := changes.configs()
	if err != nil {
		return TopicPlan{}, err
	}
	subject := fmt.Sprintf("cannot alter topic %q", name)
	checked, err := c.kadm.ValidateAlterTopicConfigs(ctx, configs, name)
	outcome, missing := checked.On(name, nil)
	if err := cmp.Or(err, missing, outcome.Err); err != nil {
		return TopicPlan{}, inspect.Refusal(subject, err, outcome.ErrMessage)
	}
	present, err := inspect.Configs(ctx, c.kadm, name)
	if err != nil {
		return TopicPlan{}, err
	}
	own, defaults := topic.Overrides{}, topic.Defaults{}
	for _, config := range present {
		for _, s := range config.Synonyms {
			switch {
			case s.Value == nil:
			case s.Source == kmsg.ConfigSourceDynamicTopicConfig:
				own[config.Key] = *s.Value
			case s.Source == kmsg.ConfigSourceDynamicDefaultBrokerConfig:
				defaults[config.Key] = *s.Value
			}
		}
	}
	next, err := defaults.Edited(own, changes.topicEdits())
	if err != nil {
		return TopicPlan{}, invalid("%s: %w", subject, err)
	}
	was, is := maps.Clone(defaults), maps.Clone(defaults)
	maps.Copy(was, own)
	maps.Copy(is, next)
	return TopicPlan{is.KeepLess(was), is.Settings(nil).WriteCaching && !was.Settings(nil).WriteCaching}, nil
}

func (c Changes) topicEdits() (edits []topic.Edit) {
	for name, value := range c.Set {
		edits = append(edits, topic.Edit{Name: name, Value: value})
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(c.Reset))) {
		edits = append(edits, topic.Edit{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete})
	}
	return edits
}
