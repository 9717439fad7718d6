package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/client/search"
)

const pollRecords = 500

// topicReader prints the records of a topic.
type topicReader struct {
	remote      *remote
	topic       string
	group       string
	partitions  []int32
	from        position
	uncommitted bool
	filter      search.Matcher
	left        int64    // records still wanted
	backlog     *backlog // nil unless it stops at the end
	printer     recordPrinter
	warnings    io.Writer
}

func consumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records",
		Long: `Print a topic's records, one per line, starting at the oldest, and wait for more.
With --group, share the topic with the group's other members, resume from the
group's offsets, and commit what has been printed. The records of a transaction
are printed once it has committed.

--key, --header and --text print only the records that match all of them.
A group also commits the records that they skip.`,
		Example: "  raftwood consume greetings\n  raftwood consume orders --from 15m --until-end --json\n  raftwood consume orders --group billing --count 10\n" +
			"  raftwood consume orders --until-end --header source=web --text refund",
	}
	t := topicReader{remote: newRemote(cmd)}
	flags := cmd.Flags()
	flags.StringVarP(&t.group, "group", "g", "", "read as a member of `GROUP`, and commit what has been printed")
	flags.Int32SliceVarP(&t.partitions, "partition", "p", nil, "read only partition `N`; may be repeated")
	flags.Var(&t.from, "from", "where to begin: "+inspect.PositionForms+" (default: start)")
	flags.Int64VarP(&t.left, "count", "n", 0, "stop after printing `N` records")
	untilEnd := flags.BoolP("until-end", "e", false, "stop at the end offsets that the topic has when the command starts")
	flags.BoolVar(&t.uncommitted, "read-uncommitted", false, "also print the records of open and aborted transactions")
	flags.BoolVar(&t.printer.json, "json", false, "print each record as a JSON object, with key, headers, offset and time")
	flags.VarP(&t.printer.separator, "key-separator", "K", `print each key and SEP before the value; \t is a tab`)
	var query search.Query
	key := flags.StringP("key", "k", "", "print only records with exactly this `KEY`")
	flags.StringArrayVarP(&query.Headers, "header", "H", nil, "print only records with this header, as `NAME[=VALUE]`; may be repeated")
	flags.StringVar(&query.Text, "text", "", "print only records with `TEXT` in the key, the value or a header's value, in any letter case")
	cmd.ValidArgsFunction = t.remote.complete(topicNames)
	completeFlag(cmd, "group", t.remote.offer(groupNames))
	completeFlag(cmd, "from", choices("start", "end"))

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch {
		case flags.Changed("group") && t.group == "":
			return errors.New("--group is empty")
		case flags.Changed("text") && query.Text == "":
			return errors.New("--text is empty")
		case t.group != "" && len(t.partitions) > 0:
			return errors.New("give --group or --partition, not both: a group assigns partitions itself")
		case t.printer.json && t.printer.separator != "":
			return errors.New("give --json or --key-separator, not both")
		case !flags.Changed("count"):
			t.left = math.MaxInt64
		case t.left < 1:
			return fmt.Errorf("--count is %d, but must be at least 1", t.left)
		}
		if flags.Changed("key") {
			query.Key = []byte(*key)
		}
		if t.filter, err = query.Compile(); err != nil {
			return err
		}
		t.topic, t.warnings = args[0], cmd.ErrOrStderr()
		t.printer.out, t.printer.escape = bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10), isTerminal(cmd.OutOrStdout())
		if *untilEnd {
			t.backlog = &backlog{topic: t.topic, group: t.group}
		}
		// If a closed pipe, as in `| head`, killed the process, the group would wait out this member's session.
		signal.Ignore(syscall.SIGPIPE)
		if err := t.run(cmd.Context()); !errors.Is(err, syscall.EPIPE) {
			return err
		}
		return nil
	}
	return cmd
}

func (t *topicReader) run(ctx context.Context) error {
	if err := t.remote.do(ctx, t.inspectTopic); err != nil {
		return err
	}
	c, err := consumer.New(ctx, t.config())
	if err != nil {
		return err
	}
	err = t.print(ctx, c)
	if err == nil && t.group != "" {
		err = c.Commit(context.WithoutCancel(ctx))
	}
	return errors.Join(err, c.Close())
}

// inspectTopic fails for a missing topic, which the SDK would wait for in silence.
func (t *topicReader) inspectTopic(ctx context.Context, a conn) error {
	detail, err := inspect.UserTopic(ctx, a.kadm, t.topic)
	if err != nil {
		return err
	}
	for _, p := range t.partitions {
		if err := inspect.CheckPartition(detail, p); err != nil {
			return err
		}
	}
	if t.group != "" && t.from.Text != "" {
		if committed, err := a.kadm.FetchOffsets(ctx, t.group); err == nil && len(committed[t.topic]) > 0 {
			t.warn("group %q goes on from its offsets, not from --from; 'raftwood group seek' moves them", t.group)
		}
	}
	if t.backlog == nil {
		return nil
	}
	if err := t.backlog.measure(ctx, a, t.partitions, t.from); err != nil || t.uncommitted {
		return err
	}
	return inspect.ThroughElection(ctx, func() error { return t.endAtLastStableOffset(ctx, a) })
}

// endAtLastStableOffset ends the backlog at each partition's last stable offset, so that
// --until-end does not wait for open transactions.
func (t *topicReader) endAtLastStableOffset(ctx context.Context, a conn) error {
	stable, err := a.kadm.ListCommittedOffsets(ctx, t.topic)
	for partition, s := range t.backlog.unread {
		o, ok := stable.Lookup(t.topic, partition)
		if !ok || o.Err != nil {
			return refusal(fmt.Sprintf("no stable offset for partition %d of topic %q", partition, t.topic),
				cmp.Or(o.Err, err, errors.New("the broker left it out")), "")
		}
		if o.Offset < s.End {
			t.warn("partition %d is read only to offset %d, where a transaction is open", partition, o.Offset)
			s.End = o.Offset
			t.backlog.advance(partition, s.At)
		}
	}
	return nil
}

// advancePastMarkers removes from the backlog the offsets that the consumer has skipped,
// such as transaction markers.
func (t *topicReader) advancePastMarkers(c *consumer.Consumer) {
	if t.backlog == nil {
		return
	}
	for partition := range t.backlog.unread {
		if next, held := c.Offset(consumer.TopicPartition{Topic: t.topic, Partition: partition}); held {
			t.backlog.advance(partition, next)
		}
	}
}

func (t *topicReader) config() consumer.Config {
	cfg := consumer.Config{
		Brokers: t.remote.brokers, Credentials: t.remote.credentials,
		Group: t.group, MaxPollRecords: pollRecords, ReadUncommitted: t.uncommitted,
	}
	for _, p := range t.partitions {
		cfg.Partitions = append(cfg.Partitions, consumer.TopicPartition{Topic: t.topic, Partition: p})
	}
	if len(cfg.Partitions) == 0 {
		cfg.Topics, cfg.NoGroup = []string{t.topic}, t.group == ""
	}
	switch t.from.Kind {
	case inspect.AtEnd:
		cfg.Start = consumer.End()
	case inspect.AtOffset:
		cfg.Start = consumer.AtOffset(t.from.Offset)
	case inspect.AtTime:
		cfg.Start = consumer.AtTime(t.from.Time)
	}
	return cfg
}

// print flushes its output before each poll, since a poll lets the consumer commit all earlier records.
// When it returns nil, every record that a commit would cover has been written out or filtered out.
func (t *topicReader) print(ctx context.Context, c *consumer.Consumer) error {
	for t.left > 0 && !t.backlog.cleared() {
		records, err := t.poll(ctx, c)
		if missed, ok := errors.AsType[*consumer.MissedError](err); ok {
			t.warn("%v", missed)
			t.backlog.advance(missed.Partition, missed.To)
			continue
		}
		if errors.As(err, new(*consumer.TruncatedError)) || errors.Is(err, consumer.ErrTopicRecreated) {
			if t.backlog != nil {
				return fmt.Errorf("--until-end has lost the end that it was reading to: %w", err)
			}
			t.warn("%v", err)
			continue
		}
		if t.backlog != nil && errors.Is(err, context.DeadlineExceeded) {
			err = t.remote.do(ctx, t.backlog.recheck)
		}
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
		for ; len(records) > 0 && t.left > 0; records = records[1:] {
			r := records[0]
			// A group commits what it was given, so it must print even what came after the end.
			if wanted := t.group != "" || t.backlog.includes(r.Partition); wanted && t.filter.Match(r.Key, r.Value, r.Headers) {
				if err := t.printer.print(r); err != nil {
					return err
				}
				t.left--
			}
			t.backlog.advance(r.Partition, r.Offset+1)
		}
		t.advancePastMarkers(c)
		if err := t.printer.out.Flush(); err != nil {
			return err
		}
		if t.group != "" && len(records) > 0 {
			return seekToUnprinted(context.WithoutCancel(ctx), c, records)
		}
	}
	return nil
}

// seekToUnprinted keeps a group from committing the records that --count left unprinted.
func seekToUnprinted(ctx context.Context, c *consumer.Consumer, records []consumer.Record) error {
	sought := map[consumer.TopicPartition]bool{}
	for _, r := range records {
		if tp := (consumer.TopicPartition{Topic: r.Topic, Partition: r.Partition}); !sought[tp] {
			sought[tp] = true
			if err := c.Seek(ctx, consumer.AtOffset(r.Offset), tp); err != nil && !errors.Is(err, consumer.ErrNotAssigned) {
				return err
			}
		}
	}
	return nil
}

func (t *topicReader) poll(ctx context.Context, c *consumer.Consumer) ([]consumer.Record, error) {
	if t.backlog != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, recheckAfter)
		defer cancel()
	}
	return c.Poll(ctx)
}

func (t *topicReader) warn(format string, args ...any) {
	fmt.Fprintln(t.warnings, "raftwood: warning:", oneLine(fmt.Sprintf(format, args...)))
}
