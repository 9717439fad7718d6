package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/producer"
)

// defaultBatchBytes fits the max.message.bytes of a topic created by first use.
const defaultBatchBytes = 1 << 20

var (
	acksByName = map[string]producer.Acks{
		"all": producer.AckAll, "1": producer.Ack1, "0": producer.Ack0,
	}
	codecsByName = map[string]producer.Compression{
		"none": producer.NoCompression, "gzip": producer.Gzip, "snappy": producer.Snappy, "lz4": producer.LZ4, "zstd": producer.Zstd,
	}
)

func produceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write a record for each line of standard input",
		Long: `Write a record for each line of standard input, creating the topic if it is missing.
Empty lines are skipped. Order holds within a partition, so give lines whose
order matters the same key or partition.`,
		Example: "  echo hello | raftwood produce greetings\n  raftwood produce orders --key-separator , --header source=import < orders.csv",
	}
	r := newRemote(cmd)
	cmd.ValidArgsFunction = r.complete(topicNames)
	var f lineProducer
	flags := cmd.Flags()
	key := flags.StringP("key", "k", "", "`KEY` of every record")
	flags.VarP(&f.separator, "key-separator", "K", `take each line's key from before the first SEP; \t is a tab`)
	headers := flags.StringArrayP("header", "H", nil, "a header of every record, as `NAME=VALUE`; may be repeated")
	partition := flags.Int32P("partition", "p", 0, "write to partition `N` (default: chosen by key)")
	flags.Var((*delayFlag)(&f.template.Delay), "delay", "deliver each record this long after the broker appends it, such as 90s or 7d")
	flags.Var((*timeFlag)(&f.template.DeliverAt), "at", "deliver the records at this time, such as 2026-01-31T09:00:00Z")
	flags.StringVar(&f.template.RoutingKey, "routing-key", "", "`KEY` that queues' bindings match, such as order.paid.eu")
	flags.StringVar(&f.template.JobID, "job-id", "", "`ID` of every record; a queue runs only one record with an id")
	flags.Var((*timeFlag)(&f.template.ExpiresAt), "expires-at", "make the records dead letters if a queue has not run them by this time")
	flags.Var((*delayFlag)(&f.template.TTL), "ttl", "like --expires-at, counted from the send or from the end of a delay, such as 10m")
	acks := choiceFlag(cmd, "acks", "all", "acknowledgements to wait for; all also makes the producer idempotent", acksByName)
	codec := choiceFlag(cmd, "compression", "none", "compression codec", codecsByName)
	flags.BoolVar(&f.keepEmpty, "keep-empty", false, "write empty lines too")
	flags.BoolVar(&f.tombstones, "tombstones", false, "write an empty value as null, which deletes its key from a compacted topic")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		f.template.Topic = args[0]
		if flags.Changed("key") {
			if f.separator != "" {
				return errors.New("give --key or --key-separator, not both")
			}
			f.template.Key = []byte(*key)
		}
		if flags.Changed("delay") && flags.Changed("at") {
			return errors.New("give --delay or --at, not both")
		}
		if flags.Changed("ttl") && (flags.Changed("expires-at") || f.template.TTL == 0) {
			return errors.New("give --expires-at or a --ttl above 0, not both")
		}
		if flags.Changed("job-id") && f.template.JobID == "" {
			return errors.New("--job-id is empty")
		}
		if flags.Changed("partition") {
			f.template.Partition = partition
		}
		if f.template.Headers, err = parseHeaders(*headers); err != nil {
			return err
		}
		ctx := cmd.Context()
		if err := r.do(ctx, f.inspectTopic); err != nil {
			return err
		}
		f.producer, err = producer.New(ctx, producer.Config{
			Brokers: r.brokers, Credentials: r.credentials,
			Acks: acks.value(), Compression: codec.value(), MaxBatchBytes: max(f.limit, 512),
		})
		if err != nil {
			return err
		}
		typed := isTerminal(cmd.InOrStdin())
		if typed {
			fmt.Fprintln(cmd.ErrOrStderr(), "Type a record a line. Ctrl-D ends.")
		}
		written, err := f.run(ctx, cmd.InOrStdin(), typed)
		if err != nil {
			return err
		}
		summary := "Wrote %s to %s\n"
		if acks.value() == producer.Ack0 {
			summary = "Sent %s to %s, unacknowledged\n"
		} else if f.template.Delay > 0 || !f.template.DeliverAt.IsZero() {
			summary = "Staged %s for %s\n"
		}
		fmt.Fprintf(cmd.ErrOrStderr(), summary, plural(written, "record"), printable(args[0]))
		return nil
	}
	return cmd
}

// inspectTopic learns the topic's size limit, and finds what would fail every line.
func (f *lineProducer) inspectTopic(ctx context.Context, a conn) error {
	f.limit = defaultBatchBytes
	detail, err := inspect.UserTopic(ctx, a.kadm, f.template.Topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		f.limitKnown = true
		return nil
	}
	if err == nil && f.template.Partition != nil {
		err = inspect.CheckPartition(detail, *f.template.Partition)
	}
	if err != nil {
		return err
	}
	settings, err := a.TopicSettings(ctx, f.template.Topic)
	if errors.Is(err, kerr.TopicAuthorizationFailed) { // writing needs no right to see them
		return nil
	}
	for _, s := range settings {
		if s.Name == "max.message.bytes" {
			f.limit, err = strconv.Atoi(s.Value)
			f.limitKnown = true
		}
	}
	return err
}

func parseHeaders(pairs []string) ([]producer.Header, error) {
	var headers []producer.Header
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--header: %q is not NAME=VALUE", pair)
		}
		headers = append(headers, producer.Header{Key: key, Value: []byte(value)})
	}
	return headers, nil
}
