package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// redrive sends a queue's dead letters back. It stores its progress in the dead-letter topic
// as a consumer group's offsets, which it commits in one transaction with the records.
type redrive struct {
	queue, topic  string
	ends          map[int32]int64 // of the partitions that are not read through yet
	left          int
	sent, omitted int
}

func queueRedrive(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redrive QUEUE",
		Short: "Send a queue's dead letters back to the partitions they came from",
		Long: `Send a queue's dead letters back to the partitions they came from, as new records.
Each is sent once, however often this is run or interrupted. Other groups that
read those topics see the records again.`,
		ValidArgsFunction: r.complete(queueNames),
	}
	var d redrive
	cmd.Flags().IntVarP(&d.left, "count", "n", 0, "stop after `N` records")
	cmd.Flags().StringVar(&d.topic, "from", "", "read dead letters from `TOPIC` (default: the queue's dead-letter topic)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("count") {
			d.left = -1
		} else if d.left < 1 {
			return fmt.Errorf("--count is %d, but must be at least 1", d.left)
		}
		d.queue = args[0]
		err := r.do(cmd.Context(), d.findEnds)
		if err == nil && len(d.ends) > 0 {
			err = d.run(cmd.Context(), r)
		}
		if d.omitted > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: passed over %s without the original record\n", plural(d.omitted, "letter"))
		}
		if err != nil {
			return refusal(fmt.Sprintf("redrive of queue %q stopped after %s", d.queue, plural(d.sent, "record")), err, "")
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "Sent back", plural(d.sent, "record"))
		return err
	}
	return cmd
}

func (d *redrive) group() string { return "redrive." + d.queue }

// findEnds notes the current end offsets of the dead-letter topic. The redrive stops there,
// so records that fail again are not resent in a loop.
func (d *redrive) findEnds(ctx context.Context, a conn) error {
	settings, err := client.GroupSettings(ctx, a.raw, d.queue)
	named := d.topic != ""
	for _, s := range settings {
		if s.Name == queuemsg.DeadLetters && !named {
			d.topic = s.Value
		}
	}
	if err != nil || d.topic == "" {
		return cmp.Or(err, errors.New("it has no dead-letter topic"))
	}
	if _, err := inspect.UserTopic(ctx, a.kadm, d.topic); errors.Is(err, kerr.UnknownTopicOrPartition) && !named {
		return nil // there are no dead letters yet
	} else if err != nil {
		return err
	}
	spans, err := inspect.Locate(ctx, a.kadm, d.topic, nil, inspect.Position{Committed: true})
	if err != nil {
		return err
	}
	done, err := a.kadm.FetchOffsets(ctx, d.group())
	if err != nil {
		return err
	}
	d.ends = map[int32]int64{}
	for _, s := range spans {
		if s.End > max(s.Start, done[d.topic][s.Partition].At) {
			d.ends[s.Partition] = s.End
		}
	}
	return nil
}

func (d *redrive) run(ctx context.Context, r *remote) error {
	secure, err := r.options()
	if err != nil {
		return err
	}
	session, err := kgo.NewGroupTransactSession(append(secure,
		kgo.SeedBrokers(r.brokers...), kgo.ClientID("raftwood"), kgo.RetryBackoffFn(client.Backoff),
		kgo.TransactionalID(d.group()), kgo.ConsumerGroup(d.group()), kgo.ConsumeTopics(d.topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(200*time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(client.MaxBatchBytes/4),
	)...)
	if err != nil {
		return err
	}
	defer session.Close()
	for len(d.ends) > 0 && d.left != 0 && err == nil {
		err = d.step(ctx, session)
	}
	return err
}

// step sends back what one poll brings, in one transaction.
func (d *redrive) step(ctx context.Context, session *kgo.GroupTransactSession) error {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	most := pollRecords
	if d.left > 0 {
		most = min(most, d.left)
	}
	fetches := session.PollRecords(ctx, most)
	if err := cmp.Or(fetches.Err(), session.Begin()); err != nil {
		return err
	}
	var records []*kgo.Record
	for letter := range fetches.RecordsAll() {
		if r := d.original(letter); r != nil {
			records = append(records, r)
		}
		if letter.Offset+1 >= d.ends[letter.Partition] {
			delete(d.ends, letter.Partition)
			session.Client().PauseFetchPartitions(map[string][]int32{d.topic: {letter.Partition}})
		}
	}
	failed := session.ProduceSync(ctx, records...).FirstErr()
	committed, err := session.End(ctx, failed == nil)
	if !committed {
		return cmp.Or(failed, err, errors.New("another redrive is running"))
	}
	d.sent, d.left = d.sent+len(records), d.left-len(records)
	return nil
}

// original rebuilds the record inside a dead letter. It returns nil if the letter is from
// another queue or lacks the original record.
func (d *redrive) original(letter *kgo.Record) *kgo.Record {
	r, notes := &kgo.Record{Key: letter.Key, Value: letter.Value}, map[string]string{}
	for _, h := range letter.Headers {
		if strings.HasPrefix(h.Key, queuemsg.DeadPrefix) {
			notes[h.Key] = string(h.Value)
		} else {
			r.Headers = append(r.Headers, h)
		}
	}
	partition, err := strconv.ParseInt(notes[queuemsg.DeadPartition], 10, 32)
	if err != nil || notes[queuemsg.DeadQueue] != d.queue {
		return nil
	}
	if notes[queuemsg.DeadOmitted] != "" {
		d.omitted++
		return nil
	}
	r.Topic, r.Partition = notes[queuemsg.DeadTopic], int32(partition)
	return r
}
