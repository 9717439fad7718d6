package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/producer"
)

func delayCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delay", Aliases: []string{"delays"}, Short: "List, count and cancel the delayed records of a topic"}
	r := newRemote(cmd)
	return commandGroup(cmd, delayList(r), delayShow(r), delayStats(r), delayCancel(r))
}

func delayCancel(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "cancel TOPIC ID...",
		Short:             "Cancel pending records, by the PARTITION:OFFSET that list shows, or by their producers' ids",
		Example:           "  raftwood delay cancel reminders 0:17 2:40\n  raftwood delay cancel reminders --delay-id order-7",
		ValidArgsFunction: r.complete(topicNames),
	}
	byID := cmd.Flags().Bool("delay-id", false, "take each ID as one that a producer gave its record")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*byID {
			return cancelByOffset(cmd, r, args)
		}
		return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
			return forEach(args[1:], func(id string) error {
				if err := a.CancelByID(ctx, args[0], id); err != nil {
					return err
				}
				_, err := fmt.Fprintln(cmd.OutOrStdout(), "Cancelled", printable(id))
				return err
			})
		})
	}
	return cmd
}

func cancelByOffset(cmd *cobra.Command, r *remote, args []string) error {
	records := map[string]producer.Result{}
	for _, id := range args[1:] {
		partition, offset, ok := inspect.ParseDelayID(id)
		if !ok {
			return fmt.Errorf("%q is not PARTITION:OFFSET; for an id that a producer gave, add --delay-id", id)
		}
		records[id] = producer.Result{Partition: partition, Offset: offset}
	}
	return r.do(cmd.Context(), func(ctx context.Context, a conn) error {
		s, err := inspect.FindStaging(ctx, a.kadm, args[0])
		if err != nil {
			return err
		}
		if s.Partitions == 0 {
			return fmt.Errorf("topic %q has no delayed records", args[0])
		}
		p, err := producer.New(ctx, producer.Config{Brokers: r.brokers, Credentials: r.credentials, NoAutoCreate: true})
		if err != nil {
			return err
		}
		err = forEach(args[1:], func(id string) error {
			record := records[id]
			record.Topic = s.Topic
			if err := p.Cancel(ctx, record); errors.Is(err, producer.ErrNotPending) {
				return fmt.Errorf("cannot cancel %s: it has been released, or is about to be, or was never pending", id)
			} else if err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "Cancelled", printable(id))
			return err
		})
		return errors.Join(err, p.Close())
	})
}
