package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/producer"
)

func scheduleCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "schedule", Aliases: []string{"schedules"}, Short: "Write a record to a topic at recurring times"}
	r := newRemote(cmd)
	return commandGroup(cmd, scheduleSet(r), scheduleList(r), scheduleShow(r), scheduleDelete(r))
}

func scheduleSet(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set TOPIC NAME",
		Short: "Declare a schedule, or change the one with that name",
		Long: `Declare a schedule, or change the one with that name, creating the topic if it is missing.
Declaring it again with the same timing leaves its ticks as they were.`,
		Example:           "  raftwood schedule set jobs nightly --cron '30 2 * * *' --zone Europe/Berlin --value report\n  raftwood schedule set jobs poll --every 90s",
		ValidArgsFunction: r.complete(topicNames),
	}
	var s producer.Schedule
	flags := cmd.Flags()
	flags.StringVar(&s.Cron, "cron", "", "tick by a cron `EXPRESSION` of five fields, or a word such as @daily")
	flags.StringVar(&s.Zone, "zone", "", "time `ZONE` of --cron, such as Europe/Berlin (default: UTC)")
	flags.Var((*delayFlag)(&s.Every), "every", "tick at this interval, such as 90s or 7d")
	key := flags.StringP("key", "k", "", "`KEY` of each tick's record")
	value := flags.String("value", "", "`VALUE` of each tick's record")
	headers := flags.StringArrayP("header", "H", nil, "a header of each tick's record, as `NAME=VALUE`; may be repeated")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if (s.Cron == "") == (s.Every == 0) {
			return errors.New("give either --cron or --every")
		} else if s.Zone != "" && s.Cron == "" {
			return errors.New("--zone goes only with --cron")
		}
		s.Name, s.Message = args[1], producer.Message{Topic: args[0], Value: []byte(*value)}
		if flags.Changed("key") {
			s.Message.Key = []byte(*key)
		}
		if s.Message.Headers, err = parseHeaders(*headers); err != nil {
			return err
		}
		return r.do(cmd.Context(), func(ctx context.Context, _ conn) error {
			p, err := producer.New(ctx, producer.Config{Brokers: r.brokers, Credentials: r.credentials})
			if err != nil {
				return err
			}
			if err = errors.Join(p.Schedule(ctx, s), p.Close()); err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "Set schedule", printable(s.Name))
			}
			return err
		})
	}
	return cmd
}

func scheduleList(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list TOPIC",
		Aliases:           []string{"ls"},
		Short:             "List a topic's schedules, with their last and next ticks",
		ValidArgsFunction: r.complete(topicNames),
	}
	show := partialListing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			schedules, err := a.Schedules(ctx, args[0])
			return show(schedules, err, func(t table) { drawSchedules(t, schedules...) })
		})
	}
	return cmd
}

func scheduleShow(r *remote) *cobra.Command {
	cmd := &cobra.Command{Use: "show TOPIC NAME", Short: "Show one schedule", ValidArgsFunction: r.complete(topicNames)}
	show := listing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			s, err := a.Schedule(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return show(s, func(t table) { drawSchedules(t, s) })
		})
	}
	return cmd
}

func drawSchedules(t table, schedules ...admin.Schedule) {
	t.row("NAME", "WHEN", "ZONE", "LAST", "NEXT", "BYTES", "KEY")
	for _, s := range schedules {
		when := s.Cron
		if s.Every > 0 {
			when = "every " + s.Every.String()
		}
		t.row(s.Name, when, s.Zone, inspect.DueText(s.Last), inspect.DueText(s.Next), s.ValueBytes, string(s.Key))
	}
}

func scheduleDelete(r *remote) *cobra.Command {
	return &cobra.Command{
		Use:               "delete TOPIC NAME...",
		Aliases:           []string{"rm"},
		Short:             "Delete schedules",
		ValidArgsFunction: r.complete(topicNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
				return forEach(args[1:], func(name string) error {
					if err := a.DeleteSchedule(ctx, args[0], name); err != nil {
						return err
					}
					_, err := fmt.Fprintln(cmd.OutOrStdout(), "Deleted schedule", printable(name))
					return err
				})
			})
		},
	}
}
