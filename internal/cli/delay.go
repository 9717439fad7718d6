package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/delaymsg"
	"github.com/raftwood/raftwood/producer"
)

// delayWorkers is how many partitions are asked at once.
const delayWorkers = 16

func delayCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delay", Aliases: []string{"delays"}, Short: "List, count and cancel the delayed records of a topic"}
	r := newRemote(cmd)
	return family(cmd, delayList(r), delayStats(r), delayCancel(r))
}

// staging is the staging topic of the topic that a command names.
type staging struct {
	client     *kgo.Client
	topic      string
	partitions []int32 // ascending; none if nothing has ever been staged
}

// withStaging takes the name of either topic, and creates neither.
func (r *remote) withStaging(ctx context.Context, topic string, fn func(context.Context, staging) error) error {
	topic, _ = delaymsg.Target(topic)
	return r.do(ctx, func(ctx context.Context, a admin) error {
		detail, err := a.userTopic(ctx, topic)
		if err != nil {
			return err
		}
		s := staging{topic: delaymsg.Staging(topic)}
		// Asking for its metadata would create it.
		if _, err := a.settings(ctx, s.topic); errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException) {
			return fn(ctx, s)
		} else if err != nil {
			return err
		}
		if s.client, err = client.Connect(ctx, client.Config{Brokers: r.brokers}, client.TopicsByName()); err != nil {
			return err
		}
		defer s.client.Close()
		for p := range int32(len(detail.Partitions)) {
			s.partitions = append(s.partitions, p)
		}
		return fn(ctx, s)
	})
}

func (s staging) ask(ctx context.Context, partition int32, list *delaymsg.ListQuery) (*delaymsg.Response, error) {
	resp, err := client.AskDelays(ctx, s.client, delaymsg.Request{Topic: s.topic, Partition: partition, List: list})
	if err != nil {
		return nil, fmt.Errorf("partition %d of %q: %w", partition, s.topic, err)
	}
	return resp, nil
}

// each calls fn for the partitions, several at once.
func (s staging) each(ctx context.Context, fn func(ctx context.Context, partition int32) error) error {
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(delayWorkers)
	for _, p := range s.partitions {
		all.Go(func() error { return fn(ctx, p) })
	}
	return all.Wait()
}

func delayCancel(r *remote) *cobra.Command {
	return &cobra.Command{
		Use:               "cancel TOPIC ID...",
		Short:             "Cancel pending records, by the PARTITION:OFFSET that list shows",
		Example:           "  raftwood delay cancel reminders 0:17 2:40",
		Args:              operands,
		ValidArgsFunction: r.complete(topicNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			records := map[string]producer.Result{}
			for _, id := range args[1:] {
				partition, offset, ok := parseDelayID(id)
				if !ok {
					return fmt.Errorf("%q is not PARTITION:OFFSET", id)
				}
				records[id] = producer.Result{Partition: partition, Offset: offset}
			}
			return r.withStaging(cmd.Context(), args[0], func(ctx context.Context, s staging) error {
				if len(s.partitions) == 0 {
					return fmt.Errorf("topic %q has no delayed records", args[0])
				}
				p, err := producer.New(ctx, producer.Config{Brokers: r.brokers, NoAutoCreate: true})
				if err != nil {
					return err
				}
				err = forEach(args[1:], func(id string) error {
					record := records[id]
					record.Topic = s.topic
					if err := p.Cancel(ctx, record); errors.Is(err, producer.ErrNotPending) {
						return fmt.Errorf("cannot cancel %s: it has been released, or is about to be, or was never pending", id)
					} else if err != nil {
						return err
					}
					_, err := fmt.Fprintln(cmd.OutOrStdout(), "Cancelled", visible(id))
					return err
				})
				return errors.Join(err, p.Close())
			})
		},
	}
}

func parseDelayID(id string) (partition int32, offset int64, ok bool) {
	first, second, _ := strings.Cut(strings.TrimSpace(id), ":")
	p, partitionErr := strconv.ParseUint(first, 10, 31)
	o, offsetErr := strconv.ParseUint(second, 10, 62)
	return int32(p), int64(o), partitionErr == nil && offsetErr == nil
}
