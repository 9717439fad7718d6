package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

// SettingReport is one of a topic's settings.
type SettingReport struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Default bool   `json:"default"` // the topic has no value of its own
	Source  string `json:"source"`  // "topic", "cluster" or "default"
}

// Changes are made to settings all together, or not at all. Other settings stay as they are.
type Changes struct {
	Set   map[string]string
	Reset []string // the names of settings that return to their defaults
}

// edits has a nil value for a reset.
func (c Changes) edits() (map[string]*string, error) {
	edits := pointers(c.Set)
	for _, name := range c.Reset {
		if edits[name] != nil {
			return nil, invalid("%q is both set and reset", name)
		}
		edits[name] = nil
	}
	return edits, nil
}

func (c Changes) configs() (configs []kadm.AlterConfig, err error) {
	edits, err := c.edits()
	for _, name := range slices.Sorted(maps.Keys(edits)) {
		config := kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: edits[name]}
		if config.Value == nil {
			config.Op = kadm.DeleteConfig
		}
		configs = append(configs, config)
	}
	return configs, err
}

func pointers(settings map[string]string) map[string]*string {
	all := map[string]*string{}
	for name, value := range settings {
		all[name] = &value
	}
	return all
}

// TopicSettings returns all of a topic's settings, by name.
func (c *Client) TopicSettings(ctx context.Context, topic string) ([]SettingReport, error) {
	configs, err := inspect.Configs(ctx, c.kadm, topic)
	if err != nil {
		return nil, err
	}
	settings := []SettingReport{}
	for _, s := range configs {
		settings = append(settings, SettingReport{s.Key, s.MaybeValue(), s.Source != kmsg.ConfigSourceDynamicTopicConfig, inspect.SourceName(s.Source)})
	}
	slices.SortFunc(settings, func(a, b SettingReport) int { return cmp.Compare(a.Name, b.Name) })
	return settings, nil
}

// AlterQueue changes the settings of a queue, which need not exist yet.
func (c *Client) AlterQueue(ctx context.Context, queue string, changes Changes) error {
	edits, err := changes.edits()
	if err != nil {
		return err
	}
	if err := client.SetGroupSettings(ctx, c.kafka, queue, edits); err != nil {
		return inspect.Classify(fmt.Errorf("cannot alter queue %q: %w", queue, err))
	}
	return nil
}
