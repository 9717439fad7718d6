package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

func topicCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "topic", Aliases: []string{"topics"}, Short: "Create, list, describe, alter and delete topics"}
	r := newRemote(cmd)
	return commandGroup(cmd, topicCreate(r), topicList(r), topicDescribe(r), topicAlter(r), topicDelete(r))
}

func topicCreate(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create TOPIC...",
		Short:   "Create topics",
		Example: "  raftwood topic create orders --partitions 6 --config retention.ms=86400000",
	}
	partitions := cmd.Flags().Int32P("partitions", "p", 0, "create `N` partitions (default: the cluster's num.partitions, 3 unless set)")
	replicas := cmd.Flags().Int16P("replicas", "r", 0, "keep `N` replicas of each partition (default: the cluster's default.replication.factor; unless set, 3, or the number of brokers if lower)")
	given := settingsFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, topics []string) error {
		settings, err := given()
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("partitions") {
			*partitions = -1
		}
		if !cmd.Flags().Changed("replicas") {
			*replicas = -1
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			return forEach(topics, func(topic string) error {
				made, err := a.kadm.CreateTopic(ctx, *partitions, *replicas, settings, topic)
				if err != nil {
					return refusal(fmt.Sprintf("cannot create topic %q", topic), err, made.ErrMessage)
				}
				var shape string
				if made.NumPartitions > 0 { // the broker reports it only to a user with describe-configs
					shape = ": " + plural(int(made.NumPartitions), "partition") + ", " + plural(int(made.ReplicationFactor), "replica")
				}
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "Created topic %s%s\n", printable(topic), shape)
				return err
			})
		})
	}
	return cmd
}

func topicAlter(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "alter TOPIC",
		Short:             "Change a topic's settings, or add partitions",
		Example:           "  raftwood topic alter orders --partitions 12 --config cleanup.policy=compact --reset retention.ms",
		ValidArgsFunction: r.complete(topicNames),
	}
	partitions := cmd.Flags().Int32P("partitions", "p", 0, "grow the topic to `N` partitions")
	given := settingsFlags(cmd)
	resets := cmd.Flags().StringSlice("reset", nil, "`NAME` of a setting to return to its default; may be repeated")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		topic, grow := args[0], cmd.Flags().Changed("partitions")
		settings, err := given()
		if err != nil {
			return err
		}
		var changes []kadm.AlterConfig
		for _, setting := range slices.Sorted(maps.Keys(settings)) {
			changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: setting, Value: settings[setting]})
		}
		for _, setting := range *resets {
			changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: setting})
		}
		if len(changes) == 0 && !grow {
			return usageError(cmd, errors.New("nothing to change: give --partitions, --config, --delay or --reset"))
		}
		subject := fmt.Sprintf("cannot alter topic %q", topic)
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			growWith := func(request func(context.Context, int, ...string) (kadm.CreatePartitionsResponses, error)) error {
				if !grow {
					return nil
				}
				grown, err := request(ctx, int(*partitions), topic)
				return refusal(subject, cmp.Or(err, grown.Error()), grown[topic].ErrMessage)
			}
			// Checked first, so that a mistake in either half changes nothing.
			if err := growWith(a.kadm.ValidateUpdatePartitions); err != nil {
				return err
			}
			if len(changes) > 0 {
				altered, err := a.kadm.AlterTopicConfigs(ctx, changes, topic)
				outcome, missing := altered.On(topic, nil)
				if err := refusal(subject, cmp.Or(err, missing, outcome.Err), outcome.ErrMessage); err != nil {
					return err
				}
				fmt.Fprintf(cmd.OutOrStdout(), "Changed %s of topic %s\n", plural(len(changes), "setting"), printable(topic))
			}
			if err := growWith(a.kadm.UpdatePartitions); err != nil || !grow {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Topic %s now has %d partitions\n", printable(topic), *partitions)
			return err
		})
	}
	return cmd
}

func topicDelete(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "delete TOPIC...",
		Short:             "Delete topics and their records",
		ValidArgsFunction: r.complete(topicNames),
	}
	cmd.RunE = r.run(func(ctx context.Context, a conn, topics []string) error {
		return forEach(topics, func(topic string) error {
			deleted, err := a.kadm.DeleteTopic(ctx, topic)
			if err != nil {
				return refusal(fmt.Sprintf("cannot delete topic %q", topic), err, deleted.ErrMessage)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "Deleted topic", printable(topic))
			return err
		})
	})
	return cmd
}

// forEach goes on after a failure, as rm does, and returns all the errors.
func forEach(names []string, fn func(string) error) error {
	var errs []error
	for _, n := range names {
		errs = append(errs, fn(n))
	}
	return errors.Join(errs...)
}

// settingsFlags gives cmd the flags that set a topic's settings, and returns a
// function that reads them.
func settingsFlags(cmd *cobra.Command) func() (map[string]*string, error) {
	pairs := cmd.Flags().StringArrayP("config", "c", nil, "a setting, as `NAME=VALUE`; may be repeated")
	var delay time.Duration
	cmd.Flags().Var((*delayFlag)(&delay), "delay", "hide each record from consumers for this long, such as 30s; sets delay.ms")
	return func() (map[string]*string, error) {
		if cmd.Flags().Changed("delay") {
			return parseSettings("--config", append(*pairs, fmt.Sprint("delay.ms=", delay.Milliseconds())))
		}
		return parseSettings("--config", *pairs)
	}
}

// parseSettings reads NAME=VALUE pairs. Its errors begin with from.
func parseSettings(from string, pairs []string) (map[string]*string, error) {
	settings := map[string]*string{}
	for _, pair := range pairs {
		setting, value, ok := strings.Cut(pair, "=")
		if setting = strings.TrimSpace(setting); !ok || setting == "" {
			return nil, fmt.Errorf("%s: %q is not NAME=VALUE", from, pair)
		}
		if settings[setting] != nil {
			return nil, fmt.Errorf("%s gives %q twice", from, setting)
		}
		settings[setting] = new(strings.TrimSpace(value))
	}
	return settings, nil
}
