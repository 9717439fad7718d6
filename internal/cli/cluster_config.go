package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

func clusterConfigCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "List and change the cluster's settings"}
	set := &cobra.Command{
		Use:   "set NAME=VALUE...",
		Short: "Change cluster settings, all or none",
		Long: `Change cluster settings, all or none. A changed default applies at once to every topic
that has no value of its own. The command asks first if that can lose records or offsets.`,
		Example: "  raftwood cluster config set log.retention.hours=72 num.partitions=6",
	}
	changeCluster(r, set, func(pairs []string) (changes []kadm.AlterConfig, err error) {
		settings, err := parseSettings("the command", pairs)
		for _, setting := range slices.Sorted(maps.Keys(settings)) {
			changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: setting, Value: settings[setting]})
		}
		return changes, err
	})
	unset := &cobra.Command{Use: "unset NAME...", Short: "Return cluster settings to their defaults"}
	changeCluster(r, unset, func(names []string) (changes []kadm.AlterConfig, _ error) {
		for _, setting := range names {
			changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: strings.TrimSpace(setting)})
		}
		return changes, nil
	})
	return commandGroup(cmd, clusterConfigList(r), set, unset)
}

type clusterSetting struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source string `json:"source"`
	// Brokers is empty if all have this value. They differ only by their flags.
	Brokers []int32 `json:"brokers,omitempty"`
}

func clusterConfigList(r *remote) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the cluster's settings, and where each value comes from"}
	show := listing(cmd)
	cmd.RunE = r.run(func(ctx context.Context, a conn, _ []string) error {
		settings, err := listClusterSettings(ctx, a)
		if err != nil {
			return err
		}
		return show(settings, func(t table) {
			t.row("SETTING", "VALUE", "SOURCE")
			for _, s := range settings {
				if len(s.Brokers) > 0 {
					s.Source += " (on " + cellText(s.Brokers) + ")"
				}
				t.row(s.Name, s.Value, s.Source)
			}
		})
	})
	return cmd
}

// listClusterSettings asks every broker that is up.
func listClusterSettings(ctx context.Context, a conn) (settings []clusterSetting, err error) {
	const subject = "cannot list the cluster's settings"
	brokers, err := a.kadm.ListBrokers(ctx)
	if err != nil {
		return nil, refusal(subject, err, "")
	}
	for _, id := range brokers.NodeIDs() {
		configs, err := brokerConfigs(ctx, a, subject, id)
		if err != nil {
			return nil, err
		}
		for _, c := range configs {
			if !slices.ContainsFunc(topic.AllClusterSettings, func(s topic.Setting) bool { return s.Name == c.Key }) {
				continue
			}
			found := clusterSetting{Name: c.Key, Value: c.MaybeValue(), Source: inspect.SourceName(c.Source)}
			i := slices.IndexFunc(settings, func(s clusterSetting) bool {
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
	slices.SortStableFunc(settings, func(a, b clusterSetting) int { return cmp.Compare(a.Name, b.Name) })
	return settings, nil
}

// brokerConfigs describes one broker, or with none what was set for the cluster.
func brokerConfigs(ctx context.Context, a conn, subject string, broker ...int32) ([]kadm.Config, error) {
	described, err := a.kadm.DescribeBrokerConfigs(ctx, broker...)
	if err != nil || len(described) == 0 {
		return nil, refusal(subject, err, "")
	}
	return described[0].Configs, refusal(subject, described[0].Err, described[0].ErrMessage)
}

const cannotChangeCluster = "cannot change the cluster's settings"

// changeCluster makes cmd carry out the changes that parse finds in its arguments.
func changeCluster(r *remote, cmd *cobra.Command, parse func(args []string) ([]kadm.AlterConfig, error)) {
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would change, and change nothing")
	yes := cmd.Flags().Bool("yes", false, "act without asking")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		changes, err := parse(args)
		if err != nil {
			return err
		}
		var plan settingsPlan
		err = r.do(cmd.Context(), func(ctx context.Context, a conn) (err error) {
			if err = alterCluster(a.kadm.ValidateAlterBrokerConfigs(ctx, changes)); err == nil {
				plan, err = planSettings(ctx, a, changes)
			}
			return err
		})
		if err != nil {
			return err
		}
		for _, line := range plan.lines {
			fmt.Fprintln(cmd.OutOrStdout(), line)
		}
		switch {
		case plan.warning == "":
		case *dryRun:
			fmt.Fprintln(cmd.OutOrStdout(), plan.warning)
		case !*yes:
			err = confirm(cmd, plan.warning)
		}
		if err != nil || *dryRun {
			return err
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			if err := alterCluster(a.kadm.AlterBrokerConfigs(ctx, changes)); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Changed %s of the cluster\n", plural(len(plan.lines), "setting"))
			return err
		})
	}
}

func alterCluster(altered kadm.AlterConfigsResponses, err error) error {
	outcome, missing := altered.On("", nil)
	return refusal(cannotChangeCluster, cmp.Or(err, missing, outcome.Err), outcome.ErrMessage)
}

// settingsPlan says what a change to the cluster's settings would do.
type settingsPlan struct {
	lines   []string // one for each setting that changes
	warning string   // empty unless something may be lost
}

func planSettings(ctx context.Context, a conn, changes []kadm.AlterConfig) (plan settingsPlan, err error) {
	configs, err := brokerConfigs(ctx, a, cannotChangeCluster)
	if err != nil {
		return plan, err
	}
	old := topic.Overrides{}
	for _, c := range configs {
		old[c.Key] = c.MaybeValue()
	}
	edits := make([]topic.Edit, len(changes))
	for i, c := range changes {
		if edits[i] = (topic.Edit{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpDelete}); c.Op == kadm.SetConfig {
			edits[i] = topic.Edit{Name: c.Name, Value: *c.Value}
		}
	}
	next, err := old.EditedCluster(edits)
	if err != nil {
		return plan, refusal(cannotChangeCluster, err, "")
	}
	var topics []topicConfigs
	if !maps.Equal(old.Defaults(), next.Defaults()) {
		if topics, err = userTopicConfigs(ctx, a); err != nil {
			return plan, err
		}
	}
	for _, s := range topic.AllClusterSettings {
		if was, is := valueText(old, s), valueText(next, s); was != is {
			plan.lines = append(plan.lines, fmt.Sprintf("%s: %s -> %s%s", s.Name, was, is, reach(s.Name, topics)))
		}
	}
	var lost []string
	if next.Defaults().KeepLess(old.Defaults()) {
		lost = append(lost, "records")
	}
	if was, is := old.ClusterSettings().OffsetsRetention, next.ClusterSettings().OffsetsRetention; is > 0 && (was == 0 || is < was) {
		lost = append(lost, "the offsets of groups")
	}
	if len(lost) > 0 {
		plan.warning = "This can delete " + strings.Join(lost, " and ") + " for good."
	}
	if next.Defaults().Settings(nil).WriteCaching && !old.Defaults().Settings(nil).WriteCaching {
		plan.warning = strings.TrimSpace(plan.warning + " With write caching, a power cut can lose acknowledged records.")
	}
	return plan, nil
}

func valueText(o topic.Overrides, s topic.Setting) string {
	switch value, set := o.Value(s); {
	case set:
		return cellText(value)
	case s.Name == topic.CopyRateSetting || s.Name == topic.ReplicasSetting: // their defaults depend on the brokers
		return "(default)"
	default:
		return cellText(value) + " (default)"
	}
}

type topicConfigs = kmsg.DescribeConfigsResponseResource

// userTopicConfigs describes the topics that take the cluster's defaults, as far as the user may
// list them. One whose settings the user may not see has none.
func userTopicConfigs(ctx context.Context, a conn) ([]topicConfigs, error) {
	details, err := a.kadm.ListTopics(ctx) // which leaves out internal and staging topics
	if err != nil || len(details) == 0 {
		return nil, refusal("cannot list topics", err, "")
	}
	req := kmsg.NewPtrDescribeConfigsRequest() // kadm would fail as a whole if one topic is denied
	for _, name := range details.Names() {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
	}
	described, err := req.RequestWith(ctx, a.raw)
	if err != nil {
		return nil, refusal("cannot describe the topics", err, "")
	}
	return described.Resources, nil
}

// reach says how many topics take a cluster setting, if it is the default of a topic setting.
func reach(setting string, topics []topicConfigs) string {
	at := slices.IndexFunc(topic.Table, func(s topic.Setting) bool { return s.ClusterName() == setting })
	if at < 0 {
		return ""
	}
	touched := len(topics)
	for _, t := range topics {
		for _, c := range t.Configs {
			if c.Name == topic.Table[at].Name && c.Source == kmsg.ConfigSourceDynamicTopicConfig {
				touched--
			}
		}
	}
	return fmt.Sprintf(", for %d of %s", touched, plural(len(topics), "topic"))
}
