package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/worker"
)

func queueCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "queue", Aliases: []string{"queues"}, Short: "Inspect, configure and consume work queues"}
	r := newRemote(cmd)
	return commandGroup(cmd, queueList(r), queueDescribe(r), queueAlter(r), queueConsume(r), queueLetters(r), queueRedrive(r))
}

func queueAlter(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "alter QUEUE",
		Short: "Change the settings of a queue, which need not exist yet",
		Example: "  raftwood queue alter mailer --config queue.order=key --config share.delivery.count.limit=10\n" +
			"  raftwood queue alter eu-mailer --bind 'order.*.eu' --bind 'match:any tier=gold vip=yes'",
		ValidArgsFunction: r.complete(queueNames),
	}
	set := cmd.Flags().StringArrayP("config", "c", nil, "a setting, as `NAME=VALUE`; may be repeated")
	reset := cmd.Flags().StringSlice("reset", nil, "`NAME` of a setting to return to its default; may be repeated")
	bindings := cmd.Flags().StringArray("bind", nil, "take only the records that match a `BINDING`, in place of the present ones; may be repeated")
	ranking := cmd.Flags().StringArray("priority", nil, "rank `TOPICS` strictly, as in urgent,bulk, or by weight, as in urgent:9,bulk:1")
	var window delayFlag
	cmd.Flags().Var(&window, "job-id-window", "skip a job's id for this long after the job has finished, such as 1h")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for _, list := range []struct {
			flag, setting string
			items         []string
		}{{"bind", queuemsg.Bindings, *bindings}, {"priority", queuemsg.Priority, *ranking}} {
			if slices.ContainsFunc(list.items, func(item string) bool { return strings.Trim(item, ", \t\r\n") == "" }) {
				return fmt.Errorf("--%s is empty; to remove the setting, use --reset %s", list.flag, list.setting)
			}
			if len(list.items) > 0 {
				*set = append(*set, list.setting+"="+strings.Join(list.items, ","))
			}
		}
		if cmd.Flags().Changed("job-id-window") {
			*set = append(*set, fmt.Sprint(queuemsg.JobIDWindow, "=", time.Duration(window).Milliseconds()))
		}
		edits, err := parseSettings("--config", *set)
		if err != nil {
			return err
		}
		if len(edits)+len(*reset) == 0 {
			return usageError(cmd, errors.New("give --config or --reset, or a setting's own flag"))
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			if err := a.AlterQueue(ctx, args[0], admin.Changes{Set: edits, Reset: *reset}); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "Altered queue", printable(args[0]))
			explainAltered(ctx, cmd.OutOrStdout(), a.Client, args[0], append(*set, *reset...))
			return err
		})
	}
	return cmd
}

func queueConsume(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume QUEUE TOPIC...",
		Short: "Take records as one of a queue's workers, and print them",
		Long: `Take records as one of a queue's workers. Each is accepted once it has been
printed. A new queue starts at the oldest record.`,
		Example:           "  raftwood queue consume mailer emails --count 10",
		ValidArgsFunction: r.complete(queueNames),
	}
	var printer recordPrinter
	flags := cmd.Flags()
	count := flags.IntP("count", "n", 0, "stop after `N` records")
	reject := flags.Bool("reject", false, "make each record a dead letter, instead of accepting it")
	retryAfter := flags.Duration("retry-after", 0, "fail each record instead of accepting it, and have it retried after `DURATION`")
	reason := flags.String("error", "failed by raftwood queue consume", "with --reject or --retry-after, the `TEXT` for a dead letter's x-dead-error")
	cmd.MarkFlagsMutuallyExclusive("reject", "retry-after")
	flags.BoolVar(&printer.json, "json", false, "print each record as a JSON object, with key, headers, offset and time")
	flags.VarP(&printer.separator, "key-separator", "K", `print each key and SEP before the value; \t is a tab`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("count") && *count < 1 {
			return fmt.Errorf("--count is %d, but must be at least 1", *count)
		}
		var failure error
		switch {
		case *retryAfter < 0 || *retryAfter > queuemsg.MaxDelay:
			return fmt.Errorf("--retry-after is %v, but must be from 0 to 7 days", *retryAfter)
		case flags.Changed("retry-after"):
			failure = worker.RetryAfter(errors.New(*reason), *retryAfter)
		case *reject:
			failure = worker.Permanent(errors.New(*reason))
		case flags.Changed("error"):
			return usageError(cmd, errors.New("--error needs --reject or --retry-after"))
		}
		err := r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			return forEach(args[1:], func(topic string) error { _, err := inspect.UserTopic(ctx, a.kadm, topic); return err })
		})
		if err != nil {
			return err
		}
		printer.out, printer.escape = bufio.NewWriter(cmd.OutOrStdout()), isTerminal(cmd.OutOrStdout())
		signal.Ignore(syscall.SIGPIPE) // what was printed before a pipe closed is still to be accepted
		ctx, stop := context.WithCancel(cmd.Context())
		defer stop()
		var unprinted error
		cfg := worker.Config{
			Brokers: r.brokers, Credentials: r.credentials, Queue: args[0], Topics: args[1:], Limit: *count, KeepSettings: true,
			OnError: func(err error) { fmt.Fprintln(cmd.ErrOrStderr(), "warning:", oneLine(err.Error())) },
		}
		err = worker.Run(ctx, cfg, func(_ context.Context, record worker.Record) error {
			if unprinted = errors.Join(printer.print(record.Record), printer.out.Flush()); unprinted != nil {
				stop()
				return unprinted
			}
			return failure
		})
		if errors.Is(unprinted, syscall.EPIPE) {
			return err
		}
		return errors.Join(err, unprinted)
	}
	return cmd
}
