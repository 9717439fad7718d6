package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const (
	// letterStepTimeout is how long one step of reading or sending letters is retried.
	letterStepTimeout = 20 * time.Second
	letterFetchBytes  = 1 << 20
)

// errEnough ends a walk over letters early.
var errEnough = errors.New("no more letters are wanted")

// letterReader reads a queue's dead letters, and learns their states from the partitions that they
// came from. It stops at the ends that the dead-letter topic had at first, so that a redrive does not
// chase the records that die again.
type letterReader struct {
	*Client
	queue string
	topic kadm.TopicDetail
	spans []inspect.Span // what is left to read, from At
	// earlier has the offsets up to which the first release's command has sent letters back.
	earlier map[int32]kadm.OffsetResponse

	topics  map[string]kadm.TopicDetail // where letters came from; with Err if the lookup failed
	origins map[originKey]*origin
}

type originKey struct {
	topic              string
	partition, mailbox int32
}

// origin is a partition that letters came from, as seen from one partition of the dead-letter topic.
type origin struct {
	request queuemsg.RedriveRequest
	sent    queuemsg.Ranges
	former  [][16]byte // the topic's ids before it was restored
	err     error      // why nothing more can be asked or sent
}

// lettersError keeps err's own text, which names the partition and has the broker's reason.
func lettersError(queue string, err error) error {
	if err == nil {
		return nil
	}
	return inspect.Classify(fmt.Errorf("queue %q: %w", queue, err))
}

// step runs try through elections and restarts.
func step(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, letterStepTimeout)
	defer cancel()
	return client.Retry(ctx, func(err error) bool {
		return client.Transient(err) && !errors.Is(err, kerr.UnknownTopicOrPartition)
	}, func() error { return try(ctx) })
}

func (c *Client) openLetters(ctx context.Context, queue, from string) (r *letterReader, err error) {
	r = &letterReader{Client: c, queue: queue, topics: map[string]kadm.TopicDetail{}, origins: map[originKey]*origin{}}
	return r, step(ctx, func(ctx context.Context) error { return r.open(ctx, from) })
}

func (r *letterReader) open(ctx context.Context, from string) error {
	err := client.RequireLevel(ctx, r.kafka, formats.Level2, "listing or sending back dead letters")
	if err != nil {
		return err
	}
	name := from
	if name == "" {
		settings, err := client.GroupSettings(ctx, r.kafka, r.queue)
		if i := slices.IndexFunc(settings, func(s client.GroupSetting) bool { return s.Name == queuemsg.DeadLetters }); i >= 0 {
			name = settings[i].Value
		}
		if err != nil || name == "" {
			return cmp.Or(err, inspect.Mark(ErrNotFound, errors.New("it has no dead-letter topic")))
		}
	}
	if r.topic, err = inspect.UserTopic(ctx, r.kadm, name); errors.Is(err, kerr.UnknownTopicOrPartition) && from == "" {
		return nil // there are no dead letters yet
	} else if err != nil {
		return err
	}
	if r.spans, err = inspect.Locate(ctx, r.kadm, name, nil, inspect.Position{Committed: true}); err != nil {
		return err
	}
	group := queuemsg.RedriveGroup(r.queue)
	committed, err := r.kadm.FetchOffsets(kadm.RequireStable(ctx), group)
	r.earlier = committed[name]
	return inspect.Refusal(fmt.Sprintf("group %q", group), cmp.Or(err, committed.Error()), "")
}

// skipTo leaves out what lies before an offset of a partition.
func (r *letterReader) skipTo(partition int32, offset int64) {
	r.spans = slices.DeleteFunc(r.spans, func(s inspect.Span) bool { return s.Partition < partition })
	if len(r.spans) > 0 && r.spans[0].Partition == partition {
		r.spans[0].At = max(r.spans[0].At, offset)
	}
}

// each calls visit with the queue's letters in each fetch, in order, until it returns an error.
func (r *letterReader) each(ctx context.Context, visit func([]letter) error) error {
	for _, s := range r.spans {
		for s.At < s.End {
			var records []*kgo.Record
			err := step(ctx, func(ctx context.Context) (err error) {
				records, s.At, err = r.fetch(ctx, s.Partition, s.At)
				return err
			})
			if err != nil {
				return fmt.Errorf("partition %d of %q: %w", s.Partition, r.topic.Topic, err)
			}
			var letters []letter
			for _, record := range records {
				if l, ok := parseLetter(r.queue, record); ok && record.Offset < s.End {
					r.findState(ctx, &l)
					letters = append(letters, l)
				}
			}
			if err := cmp.Or(ctx.Err(), visit(letters)); err != nil {
				return err
			}
		}
	}
	return nil
}

// fetch returns the committed records from an offset on, and the offset to ask for next.
func (r *letterReader) fetch(ctx context.Context, partition int32, offset int64) (_ []*kgo.Record, next int64, err error) {
	got, err := inspect.Fetch(ctx, r.kafka, r.topic, partition, offset, letterFetchBytes, true)
	if errors.Is(err, kerr.OffsetOutOfRange) && got.LogStartOffset > offset {
		return nil, got.LogStartOffset, nil
	}
	if err != nil {
		return nil, offset, cmp.Or(r.refresh(ctx, &r.topic), err)
	}
	decoded, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Topic: r.topic.Topic, Partition: partition, Offset: offset, IsolationLevel: kgo.ReadCommitted(),
	}, got, kgo.DefaultDecompressor(), nil)
	if decoded.Err != nil || next <= offset {
		return nil, offset, cmp.Or(decoded.Err, error(kerr.OffsetNotAvailable))
	}
	return decoded.Records, next, nil
}

// refresh looks up a topic's leaders again.
func (r *letterReader) refresh(ctx context.Context, t *kadm.TopicDetail) error {
	now, err := inspect.Topic(ctx, r.kadm, t.Topic)
	if err == nil && now.ID != t.ID {
		return client.ErrTopicRecreated
	} else if err == nil {
		*t = now
	}
	return err
}

// sentEarlier reports whether the first release's command has sent a letter back.
func (r *letterReader) sentEarlier(l *letter) bool {
	return l.record.Offset < r.earlier[l.record.Partition].At
}

func (r *letterReader) findState(ctx context.Context, l *letter) {
	if l.State == LetterOmitted {
		return
	}
	switch l.origin = r.originOf(ctx, l); {
	case r.sentEarlier(l) || l.origin != nil && l.origin.sent.Contains(l.record.Offset):
		l.State = LetterRedriven
	case l.origin == nil:
		l.State = LetterOrphaned
	case l.origin.err != nil:
		l.State = LetterUnknown
	}
}

// originOf returns nil if the letter's partition has been deleted.
func (r *letterReader) originOf(ctx context.Context, l *letter) *origin {
	t, known := r.topics[l.Topic]
	if !known {
		t.Err = step(ctx, func(ctx context.Context) (err error) {
			t, err = inspect.Topic(ctx, r.kadm, l.Topic)
			return err
		})
		r.topics[l.Topic] = t
	}
	o := r.partitionOf(ctx, l, t)
	namesake := t.Err == nil && l.topicID != "" && l.topicID != client.FormatTopicID(t.ID)
	if namesake && o != nil && o.err == nil && !slices.ContainsFunc(o.former, func(id [16]byte) bool { return client.FormatTopicID(id) == l.topicID }) {
		return nil
	}
	return o
}

// partitionOf returns the partition that has the name of the letter's, or nil.
func (r *letterReader) partitionOf(ctx context.Context, l *letter, t kadm.TopicDetail) *origin {
	// Whether a partition exists is decided once. Otherwise sending its later letters would mark the
	// earlier ones, which were passed over, as sent.
	key := originKey{l.Topic, l.Partition, l.record.Partition}
	o, known := r.origins[key]
	if known {
		return o
	}
	_, exists := t.Partitions[l.Partition]
	if exists || t.Err != nil && !errors.Is(t.Err, kerr.UnknownTopicOrPartition) && !errors.Is(t.Err, kerr.InvalidTopicException) {
		o = &origin{err: t.Err, request: queuemsg.RedriveRequest{
			Queue: []byte(r.queue), Topic: l.Topic, TopicID: t.ID, Partition: l.Partition,
			From: queuemsg.Mailbox{Topic: r.topic.Topic, TopicID: r.topic.ID, Partition: key.mailbox},
		}}
	}
	if r.origins[key] = o; exists {
		r.ask(ctx, o, nil)
	}
	return o
}

// ask sends any letters to their origin, and returns how many entered. It updates o.sent or sets o.err.
func (r *letterReader) ask(ctx context.Context, o *origin, send *queuemsg.Redrive) (added int) {
	t := r.topics[o.request.Topic]
	err := step(ctx, func(ctx context.Context) error {
		req := o.request
		req.Send = send
		resp, err := client.AskRedrive(ctx, r.kafka, t.Partitions[req.Partition].Leader, &req)
		if err == nil {
			o.sent, o.former, added = resp.Sent, resp.FormerIDs, resp.Added
		} else if client.Transient(err) {
			err = cmp.Or(r.refresh(ctx, &t), err)
		}
		return err
	})
	if r.topics[o.request.Topic] = t; err != nil {
		o.err = inspect.Classify(fmt.Errorf("partition %d of %q: %w", o.request.Partition, o.request.Topic, err))
	}
	return added
}
