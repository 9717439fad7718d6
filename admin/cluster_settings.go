package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// ClusterSetting is the value of one of the cluster's settings.
type ClusterSetting struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source string `json:"source"` // "cluster", "broker" or "default"
	// Brokers is empty if all that are up have this value. They differ only by their flags.
	Brokers []int32 `json:"brokers,omitempty"`
}

// ClusterSettings asks every broker that is up, and lists the settings by name. A name
// comes once for each of its values. The error may be [ErrIncomplete].
func (c *Client) ClusterSettings(ctx context.Context) (settings []ClusterSetting, err error) {
	const subject = "cannot list the cluster's settings"
	brokers, err := c.kadm.ListBrokers(ctx)
	if err != nil {
		return nil, inspect.Refusal(subject, err, "")
	}
	var unknown error
	for _, id := range brokers.NodeIDs() {
		brief, cancel := context.WithTimeout(ctx, probeTimeout)
		configs, err := c.brokerConfigs(brief, subject, id)
		cancel()
		if errors.Is(err, ErrDenied) {
			return nil, err
		}
		unknown = cmp.Or(unknown, err)
		for _, config := range configs {
			if !slices.ContainsFunc(topic.AllClusterSettings, func(s topic.Setting) bool { return s.Name == config.Key }) {
				continue
			}
			found := ClusterSetting{Name: config.Key, Value: config.MaybeValue(), Source: inspect.SourceName(config.Source)}
			i := slices.IndexFunc(settings, func(s ClusterSetting) bool {
				return s.Name == found.Name && s.Value == found.Value && s.Source == found.Source
			})
			if i < 0 {
				i, settings = len(settings), append(settings, found)
			}
			if settings[i].Brokers = append(settings[i].Brokers, id); len(settings[i].Brokers) == len(brokers) {
				settings[i].Brokers = nil
			}
		}
	}
	slices.SortStableFunc(settings, func(a, b ClusterSetting) int { return cmp.Compare(a.Name, b.Name) })
	return settings, inspect.Incomplete(unknown)
}

// brokerConfigs describes one broker, or with none what was set for the cluster.
func (c *Client) brokerConfigs(ctx context.Context, subject string, broker ...int32) ([]kadm.Config, error) {
	described, err := c.kadm.DescribeBrokerConfigs(ctx, broker...)
	if err != nil || len(described) == 0 {
		return nil, inspect.Refusal(subject, err, "")
	}
	return described[0].Configs, inspect.Refusal(subject, described[0].Err, described[0].ErrMessage)
}

const cannotAlterCluster = "cannot change the cluster's settings"

// AlterCluster changes the cluster's settings. A changed default applies at once to every
// topic that has no value of its own, so see [Client.PlanAlterCluster] first.
func (c *Client) AlterCluster(ctx context.Context, changes Changes) error {
	return alterCluster(ctx, changes, c.kadm.AlterBrokerConfigs)
}

func alterCluster(ctx context.Context, changes Changes, request func(context.Context, []kadm.AlterConfig, ...int32) (kadm.AlterConfigsResponses, error)) error {
	configs, err := changes.configs()
	if err != nil {
		return err
	}
	altered, err := request(ctx, configs)
	outcome, missing := altered.On("", nil)
	return inspect.Refusal(cannotAlterCluster, cmp.Or(err, missing, outcome.Err), outcome.ErrMessage)
}

// SettingsPlan says what a change to the cluster's settings would do.
type SettingsPlan struct {
	Changes []SettingChange
	// Topics counts the topics that the user may describe, if a default of theirs changes.
	Topics int

	DeletesRecords bool // topics would keep less
	DeletesOffsets bool // the offsets of groups would expire sooner
	CachesWrites   bool // a power cut could lose acknowledged records
}

// SettingChange is a setting that would change.
type SettingChange struct {
	Name     string
	From, To SettingValue
	// Topics is how many of the plan's topics take the value. It is nil unless the setting is a default for topics.
	Topics *int
}

// SettingValue has no Value for a default that depends on the brokers.
type SettingValue struct {
	Value   string
	Default bool
}

// PlanAlterCluster checks changes as [Client.AlterCluster] would, and changes nothing.
func (c *Client) PlanAlterCluster(ctx context.Context, changes Changes) (plan SettingsPlan, err error) {
	if err := alterCluster(ctx, changes, c.kadm.ValidateAlterBrokerConfigs); err != nil {
		return plan, err
	}
	configs, err := c.brokerConfigs(ctx, cannotAlterCluster)
	if err != nil {
		return plan, err
	}
	old := topic.Overrides{}
	for _, config := range configs {
		old[config.Key] = config.MaybeValue()
	}
	var edits []topic.Edit
	for name, value := range changes.Set {
		edits = append(edits, topic.Edit{Name: name, Value: value})
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(changes.Reset))) {
		edits = append(edits, topic.Edit{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete})
	}
	next, err := old.EditedCluster(edits)
	if err != nil {
		return plan, invalid("%s: %w", cannotAlterCluster, err)
	}
	var own map[string]int
	if !maps.Equal(old.Defaults(), next.Defaults()) {
		if plan.Topics, own, err = c.countOwnSettings(ctx); err != nil {
			return plan, err
		}
	}
	for _, s := range topic.AllClusterSettings {
		change := SettingChange{Name: s.Name, From: settingValue(old, s), To: settingValue(next, s)}
		if at := slices.IndexFunc(topic.Table, func(t topic.Setting) bool { return t.ClusterName() == s.Name }); at >= 0 {
			change.Topics = new(plan.Topics - own[topic.Table[at].Name])
		}
		if change.From != change.To {
			plan.Changes = append(plan.Changes, change)
		}
	}
	was, is := old.ClusterSettings().OffsetsRetention, next.ClusterSettings().OffsetsRetention
	plan.DeletesOffsets = is > 0 && (was == 0 || is < was)
	plan.DeletesRecords = next.Defaults().KeepLess(old.Defaults())
	plan.CachesWrites = next.Defaults().Settings(nil).WriteCaching && !old.Defaults().Settings(nil).WriteCaching
	return plan, nil
}

func settingValue(o topic.Overrides, s topic.Setting) SettingValue {
	value, set := o.Value(s)
	if !set && (s.Name == topic.CopyRateSetting || s.Name == topic.ReplicasSetting) {
		value = ""
	}
	return SettingValue{value, !set}
}

// countOwnSettings counts the topics that take the cluster's defaults, as far as the user may
// list them, and for each setting those that are seen to have a value of their own.
func (c *Client) countOwnSettings(ctx context.Context) (topics int, own map[string]int, err error) {
	details, err := c.kadm.ListTopics(ctx) // which leaves out internal and staging topics
	if err != nil || len(details) == 0 {
		return 0, nil, inspect.Refusal("cannot list topics", err, "")
	}
	req := kmsg.NewPtrDescribeConfigsRequest() // kadm would fail as a whole if one topic is denied
	for _, name := range details.Names() {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
	}
	described, err := req.RequestWith(ctx, c.kafka)
	if err != nil {
		return 0, nil, inspect.Refusal("cannot describe the topics", err, "")
	}
	own = map[string]int{}
	for _, t := range described.Resources {
		for _, config := range t.Configs {
			if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
				own[config.Name]++
			}
		}
	}
	return len(described.Resources), own, nil
}
