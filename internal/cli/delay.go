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
	return commandGroup(cmd, delayList(r), delayStats(r), delayCancel(r))
}

func delayCancel(r *remote) *cobra.Command {
	return &cobra.Command{
		Use:               "cancel TOPIC ID...",
		Short:             "Cancel pending records, by the PARTITION:OFFSET that list shows",
		Example:           "  raftwood delay cancel reminders 0:17 2:40",
		ValidArgsFunction: r.complete(topicNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			records := map[string]producer.Result{}
			for _, id := range args[1:] {
				partition, offset, ok := inspect.ParseDelayID(id)
				if !ok {
					return fmt.Errorf("%q is not PARTITION:OFFSET", id)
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
		},
	}
}
