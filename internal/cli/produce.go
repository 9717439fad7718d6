package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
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
		Short: "Write records from lines, JSON, CSV or a file",
		Long: `Write a record for each line of standard input, creating the topic if it is missing.
Empty lines are skipped. Order holds within a partition, so give lines whose
order matters the same key or partition.

--json reads what 'consume --json' prints, --csv makes a JSON record of each
row, and --file sends any file as one record.`,
		Example: "  echo hello | raftwood produce greetings\n  raftwood produce orders --csv --key-column id --header source=import < orders.csv\n" +
			"  raftwood produce images --file logo.png --key logo\n  raftwood consume orders --until-end --json | raftwood produce orders-copy --json",
	}
	r := newRemote(cmd)
	cmd.ValidArgsFunction = r.complete(topicNames)
	var f inputProducer
	flags := cmd.Flags()
	key := flags.StringP("key", "k", "", "`KEY` of every record")
	input := newInputFlags(flags)
	headers := flags.StringArrayP("header", "H", nil, "a header of every record, as `NAME=VALUE`; may be repeated")
	partition := flags.Int32P("partition", "p", 0, "write to partition `N` (default: chosen by key)")
	flags.Var((*delayFlag)(&f.template.Delay), "delay", "deliver each record this long after the broker appends it, such as 90s or 7d")
	flags.Var((*timeFlag)(&f.template.DeliverAt), "at", "deliver the records at this time, such as 2026-01-31T09:00:00Z")
	flags.StringVar(&f.template.RoutingKey, "routing-key", "", "`KEY` that queues' bindings match, such as order.paid.eu")
	flags.StringVar(&f.template.JobID, "job-id", "", "`ID` of every record; a queue runs only one record with an id")
	flags.Var((*timeFlag)(&f.template.ExpiresAt), "expires-at", "make the records dead letters if a queue has not run them by this time")
	flags.Var((*delayFlag)(&f.template.TTL), "ttl", "like --expires-at, counted from the send or from the end of a delay, such as 10m")
	flags.StringVar(&f.template.DelayID, "delay-id", "", "give the delayed record an `ID`, so that it replaces the pending one with that id")
	acks := choiceFlag(cmd, "acks", "all", "acknowledgements to wait for; all also makes the producer idempotent", acksByName)
	codec := choiceFlag(cmd, "compression", "none", "compression codec", codecsByName)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		f.template.Topic = args[0]
		if f.format, err = input.format(); err != nil {
			return err
		}
		if flags.Changed("key") {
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
		if flags.Changed("delay-id") && (f.template.DelayID == "" || !flags.Changed("delay") && !flags.Changed("at")) {
			return errors.New("--delay-id needs an id, and --delay or --at")
		}
		if flags.Changed("partition") {
			f.template.Partition = partition
		}
		if f.template.Headers, err = parseHeaders(*headers); err != nil {
			return err
		}
		in := cmd.InOrStdin()
		if input.path != "" && input.path != "-" {
			file, err := os.Open(input.path)
			if err != nil {
				return fmt.Errorf("--file: %w", err)
			}
			defer file.Close()
			in = file
		}
		ctx := cmd.Context()
		if err := r.do(ctx, f.inspectTopic); err != nil {
			return err
		}
		if input.json {
			if err := input.envelopes.check(f.destination, cmd.ErrOrStderr()); err != nil {
				return err
			}
		}
		f.producer, err = producer.New(ctx, producer.Config{
			Brokers: r.brokers, Credentials: r.credentials,
			Acks: acks.value(), Compression: codec.value(), MaxBatchBytes: max(f.limit, 512),
		})
		if err != nil {
			return err
		}
		typed := isTerminal(in) && input.path == ""
		if typed {
			fmt.Fprintln(cmd.ErrOrStderr(), "Type a record a line. Ctrl-D ends.")
		}
		written, err := f.run(ctx, in, typed)
		if err != nil {
			return err
		}
		summary := "Wrote %s to %s\n"
		if acks.value() == producer.Ack0 {
			summary = "Sent %s to %s, unacknowledged\n"
		} else if f.template.DelayID != "" && written > 1 {
			summary = "Staged %s for %s with one id, so each replaced the one before\n"
		} else if f.template.Delay > 0 || !f.template.DeliverAt.IsZero() || f.template.DelayID != "" {
			summary = "Staged %s for %s\n"
		}
		fmt.Fprintf(cmd.ErrOrStderr(), summary, plural(written, "record"), printable(args[0]))
		return nil
	}
	return cmd
}

// inspectTopic learns the topic's size limit, and finds what would fail every record.
func (d *destination) inspectTopic(ctx context.Context, a conn) error {
	d.limit = defaultBatchBytes
	detail, err := inspect.UserTopic(ctx, a.kadm, d.template.Topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		d.limitKnown = true
		return nil
	}
	if err == nil && d.template.Partition != nil {
		err = inspect.CheckPartition(detail, *d.template.Partition)
	}
	if err != nil {
		return err
	}
	d.topic = detail
	settings, err := a.TopicSettings(ctx, d.template.Topic)
	if errors.Is(err, kerr.TopicAuthorizationFailed) { // writing needs no right to see them
		return nil
	}
	for _, s := range settings {
		switch s.Name {
		case "max.message.bytes":
			d.limit, err = strconv.Atoi(s.Value)
			d.limitKnown = true
		case "message.timestamp.type":
			d.restamps = s.Value == "LogAppendTime"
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
