package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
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
		if err := notZero(cmd, "partitions", "replicas"); err != nil {
			return err
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			return forEach(topics, func(topic string) error {
				made, err := a.CreateTopic(ctx, topic, admin.TopicSpec{Partitions: *partitions, Replicas: *replicas, Settings: settings})
				if err != nil {
					return err
				}
				var shape string
				if made.Partitions > 0 { // the broker reports it only to a user with describe-configs
					shape = ": " + plural(made.Partitions, "partition") + ", " + plural(made.Replicas, "replica")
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
		settings, err := given()
		if err := cmp.Or(err, notZero(cmd, "partitions")); err != nil {
			return err
		}
		topic, changed := args[0], len(settings)+len(*resets)
		if changed == 0 && *partitions == 0 {
			return usageError(cmd, errors.New("nothing to change: give --partitions, --config, --delay or --reset"))
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			if err := a.AlterTopic(ctx, topic, admin.TopicChanges{Set: settings, Reset: *resets, Partitions: *partitions}); err != nil {
				return err
			}
			if changed > 0 {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "Changed %s of topic %s\n", plural(changed, "setting"), printable(topic))
			}
			if *partitions != 0 {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "Topic %s now has %d partitions\n", printable(topic), *partitions)
			}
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
			if err := a.DeleteTopic(ctx, topic); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "Deleted topic", printable(topic))
			return err
		})
	})
	return cmd
}

// notZero refuses a count of 0, which package admin would take for the default.
func notZero(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		if f := cmd.Flags().Lookup(name); f.Changed && f.Value.String() == "0" {
			return fmt.Errorf("--%s is 0, but must be at least 1", name)
		}
	}
	return nil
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
func settingsFlags(cmd *cobra.Command) func() (map[string]string, error) {
	pairs := cmd.Flags().StringArrayP("config", "c", nil, "a setting, as `NAME=VALUE`; may be repeated")
	var delay time.Duration
	cmd.Flags().Var((*delayFlag)(&delay), "delay", "hide each record from consumers for this long, such as 30s; sets delay.ms")
	return func() (map[string]string, error) {
		if cmd.Flags().Changed("delay") {
			return parseSettings("--config", append(*pairs, fmt.Sprint("delay.ms=", delay.Milliseconds())))
		}
		return parseSettings("--config", *pairs)
	}
}

// parseSettings reads NAME=VALUE pairs. Its errors begin with from.
func parseSettings(from string, pairs []string) (map[string]string, error) {
	settings := map[string]string{}
	for _, pair := range pairs {
		setting, value, ok := strings.Cut(pair, "=")
		if setting = strings.TrimSpace(setting); !ok || setting == "" {
			return nil, fmt.Errorf("%s: %q is not NAME=VALUE", from, pair)
		}
		if _, twice := settings[setting]; twice {
			return nil, fmt.Errorf("%s gives %q twice", from, setting)
		}
		settings[setting] = strings.TrimSpace(value)
	}
	return settings, nil
}
