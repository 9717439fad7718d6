package cli

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client/inspect"
)

// recheckAfter is how long --until-end waits for records before it checks whether any are left.
const recheckAfter = time.Second

// backlog tracks the offsets that --until-end has yet to read: those below the end offsets
// at the start of the command. A nil backlog is never cleared.
type backlog struct {
	topic, group string
	unread       map[int32]*inspect.Span // only partitions with something left
}

func (b *backlog) cleared() bool { return b != nil && len(b.unread) == 0 }

func (b *backlog) includes(partition int32) bool { return b == nil || b.unread[partition] != nil }

// advance notes that nothing before next remains to be read.
func (b *backlog) advance(partition int32, next int64) {
	if b == nil || b.unread[partition] == nil {
		return
	}
	s := b.unread[partition]
	if s.At = max(s.At, next); s.At >= s.End {
		delete(b.unread, partition)
	}
}

func (b *backlog) measure(ctx context.Context, a conn, partitions []int32, from position) error {
	spans, err := inspect.Locate(ctx, a.kadm, b.topic, partitions, from.Position)
	if err != nil {
		return err
	}
	committed, err := b.committed(ctx, a)
	if err != nil {
		return err
	}
	b.unread = map[int32]*inspect.Span{}
	for _, s := range spans {
		if o, ok := committed[s.Partition]; ok && o.At >= 0 {
			s.At = o.At
		}
		b.unread[s.Partition] = &s
		b.advance(s.Partition, s.Start)
	}
	return nil
}

func (b *backlog) committed(ctx context.Context, a conn) (map[int32]kadm.OffsetResponse, error) {
	if b.group == "" {
		return nil, nil
	}
	offsets, err := a.kadm.FetchOffsets(ctx, b.group)
	return offsets[b.topic], err
}

// recheck drops what will never arrive: records that other members of the group
// have read, and offsets at the end that compaction has emptied.
func (b *backlog) recheck(ctx context.Context, a conn) error {
	committed, err := b.committed(ctx, a)
	if err != nil {
		return err
	}
	for partition, o := range committed {
		b.advance(partition, o.At)
	}
	detail, err := inspect.Topic(ctx, a.kadm, b.topic)
	if err != nil {
		return err
	}
	for partition, s := range b.unread {
		b.advance(partition, a.nextRecord(ctx, detail, partition, s.At))
	}
	return nil
}

// nextRecord skips the offsets without a record that one fetch finds from offset
// on. If the fetch fails it skips none, and the next check tries again.
func (a conn) nextRecord(ctx context.Context, topic kadm.TopicDetail, partition int32, offset int64) int64 {
	got, err := inspect.Fetch(ctx, a.raw, topic, partition, offset, 64<<10, false)
	if err != nil {
		return offset
	}
	opts := kgo.ProcessFetchPartitionOpts{Offset: offset, Topic: topic.Topic, Partition: partition}
	fetched, next := kgo.ProcessFetchPartition(opts, got, kgo.DefaultDecompressor(), nil)
	if len(fetched.Records) > 0 {
		return fetched.Records[0].Offset
	}
	return next
}
