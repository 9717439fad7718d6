package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

const fromUsage = "read dead letters from `TOPIC` (default: the queue's dead-letter topic)"

func queueLetters(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "letters QUEUE",
		Short:             "List a queue's dead letters with their causes, and whether they were sent back",
		ValidArgsFunction: r.complete(queueNames),
	}
	var q admin.LettersQuery
	cmd.Flags().IntVarP(&q.Count, "count", "n", 100, fmt.Sprint("list `N` letters per page, up to ", admin.MaxLetters))
	cmd.Flags().StringVar(&q.After, "after", "", "continue from the `TOKEN` printed after the previous page")
	cmd.Flags().BoolVar(&q.Outstanding, "outstanding", false, "list only the letters that a redrive would send")
	cmd.Flags().StringVar(&q.From, "from", "", fromUsage)
	show := partialListing(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if q.Count < 1 || q.Count > admin.MaxLetters {
			return fmt.Errorf("--count must be from 1 to %d", admin.MaxLetters)
		}
		return r.doUntimed(cmd.Context(), func(ctx context.Context, a conn) error {
			page, err := a.DeadLetters(ctx, args[0], q)
			return show(page, err, func(t table) {
				t.row("ID", "STATE", "DIED", "TOPIC", "PARTITION", "OFFSET", "KEY", "ATTEMPTS", "CAUSE", "ERROR")
				for _, l := range page.Letters {
					t.row(l.ID, l.State, inspect.DueText(l.Died), l.Topic, l.Partition, l.Offset, string(l.Key), l.Attempts, l.Cause, l.Error)
				}
				if page.Next != "" {
					t.row()
					t.row("More with --after " + page.Next)
				}
			})
		})
	}
	return cmd
}

func queueRedrive(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redrive QUEUE",
		Short: "Send a queue's dead letters back to that queue alone",
		Long: `Send a queue's outstanding dead letters back to its workers, with fresh attempts.
No other reader of the topics sees them again. Each is sent once, however often
this is run or interrupted.`,
		Example:           "  raftwood queue redrive mailer\n  raftwood queue redrive mailer --letter 0:17",
		ValidArgsFunction: r.complete(queueNames),
	}
	var opts admin.RedriveOptions
	cmd.Flags().IntVarP(&opts.Count, "count", "n", 0, "stop after `N` records")
	cmd.Flags().StringVar(&opts.Letter, "letter", "", "send only the letter with this `ID`, as 'queue letters' lists it")
	cmd.Flags().StringVar(&opts.From, "from", "", fromUsage)
	cmd.MarkFlagsMutuallyExclusive("count", "letter")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("count") && opts.Count < 1 {
			return fmt.Errorf("--count is %d, but must be at least 1", opts.Count)
		}
		if cmd.Flags().Changed("letter") && opts.Letter == "" { // which would send all
			return errors.New("--letter is empty")
		}
		return r.doUntimed(cmd.Context(), func(ctx context.Context, a conn) error {
			report, err := a.Redrive(ctx, args[0], opts)
			if report.Omitted > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: passed over %s without the original record\n", plural(report.Omitted, "letter"))
			}
			if report.Orphaned > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: passed over %s whose topic has been deleted\n", plural(report.Orphaned, "letter"))
			}
			switch {
			case err != nil:
				return fmt.Errorf("redrive stopped after %s: %w", plural(report.Sent, "record"), err)
			case opts.Letter != "" && report.Sent == 0:
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "Letter", strings.TrimSpace(opts.Letter), "has been sent back already")
			default:
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "Sent back", plural(report.Sent, "record"))
			}
			return err
		})
	}
	return cmd
}

// doUntimed is do without its time limit, for work that reads a whole topic and limits each step itself.
func (r *remote) doUntimed(ctx context.Context, fn func(context.Context, conn) error) (err error) {
	reached := r.do(ctx, func(_ context.Context, a conn) error {
		err = fn(ctx, a)
		return nil
	})
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return cmp.Or(reached, err)
}
