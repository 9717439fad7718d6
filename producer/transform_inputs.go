package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/client"
)

// topicMark begins the metadata of Transform's offsets, and the topic's id follows.
// A transaction commits offsets by name, so an old topic's can land on a new one.
const topicMark = "topic-id:"

// inputs keeps a Transform's place in its topics, as they are deleted, made again,
// or lose records.
type inputs struct {
	topics      *client.Subscription
	beyondSince map[consumer.TopicPartition]time.Time // see client.Logs.Relocate

	mu      sync.Mutex
	foreign []consumer.TopicPartition // whose offsets, as last fetched, are another topic's
}

func newInputs(names []string) *inputs {
	return &inputs{topics: client.NewSubscription(names), beyondSince: map[consumer.TopicPartition]time.Time{}}
}

func recreatedInput(name string) error {
	return fmt.Errorf("read %q: %w; the next run begins at the new one's first record", name, ErrTopicRecreated)
}

// subscribe starts reading those of the topics that exist.
func (in *inputs) subscribe(ctx context.Context, cl *kgo.Client, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	topics, recreated, err := in.topics.Refresh(ctx, cl)
	if len(recreated) > 0 {
		return recreatedInput(recreated[0])
	}
	client.AddTopics(cl, topics)
	return err
}

// follow subscribes to topics as they appear, until ctx ends or one is replaced.
func (in *inputs) follow(ctx context.Context, cl *kgo.Client, timeout time.Duration) error {
	for in.topics.Due(ctx, false) {
		if err := in.subscribe(ctx, cl, timeout); errors.Is(err, ErrTopicRecreated) || client.Denied(err) {
			return err
		}
	}
	return nil
}

func (in *inputs) mark(req *kmsg.TxnOffsetCommitRequest) error {
	for _, t := range req.Topics {
		mark := topicMark + client.FormatTopicID(in.topics.ID(t.Topic))
		for i := range t.Partitions {
			t.Partitions[i].Metadata = &mark
		}
	}
	return nil
}

func (in *inputs) checkMarks(_ context.Context, _ *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.foreign = nil
	for _, g := range resp.Groups {
		for _, t := range g.Topics {
			name := cmp.Or(t.Topic, in.topics.Name(t.TopicID))
			id := client.FormatTopicID(in.topics.ID(name))
			for _, p := range t.Partitions {
				if p.Metadata == nil {
					continue
				}
				if marked, ok := strings.CutPrefix(*p.Metadata, topicMark); ok && marked != "" && id != "" && marked != id {
					in.foreign = append(in.foreign, consumer.TopicPartition{Topic: name, Partition: p.Partition})
				}
			}
		}
	}
	return nil
}

func (in *inputs) dropForeign(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, tp := range in.foreign {
		if _, ok := offsets[tp.Topic][tp.Partition]; ok {
			offsets[tp.Topic][tp.Partition] = kgo.NewOffset().AtStart()
		}
	}
	return offsets, nil
}

// check returns the partitions whose positions are in question, or the first error
// that kgo does not get over by itself.
func (in *inputs) check(fetches kgo.Fetches) (stranded []consumer.TopicPartition, err error) {
	for _, f := range fetches {
		for _, t := range f.Topics {
			if in.topics.Contradicts(t.Topic, t.TopicID) {
				return nil, recreatedInput(t.Topic)
			}
			for _, p := range t.Partitions {
				tp := consumer.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				_, rejoining := errors.AsType[*kgo.ErrGroupSession](p.Err)
				switch unknownID := errors.Is(p.Err, kerr.UnknownTopicID); {
				case p.Err == nil:
					delete(in.beyondSince, tp)
				case client.Stranded(p.Err):
					stranded = append(stranded, tp)
				case unknownID && t.TopicID != client.TopicID{}: // from a fetch, which kgo repeats
					in.topics.Doubt()
				case client.Transient(p.Err) && !unknownID, errors.Is(p.Err, kerr.RebalanceInProgress):
				case rejoining && (errors.Is(p.Err, kerr.IllegalGeneration) || errors.Is(p.Err, kerr.UnknownMemberID)):
				case t.Topic == "":
					return nil, p.Err
				default:
					return nil, fmt.Errorf("read %v: %w", tp, p.Err)
				}
			}
		}
	}
	return stranded, nil
}

// A relocation says where partitions go on, whatever a poll holds of them.
type relocation struct {
	offsets client.ByPartition[kgo.EpochOffset]
	causes  []error // one for each partition that goes on elsewhere than it was
}

// relocate checks the stranded partitions against their logs. It adds all others
// that retention has passed, so that one run reports them together. Between
// transactions, a partition's position is its committed offset.
func (in *inputs) relocate(ctx context.Context, cl *kgo.Client, stranded []consumer.TopicPartition, fetches kgo.Fetches) (r relocation, err error) {
	logs, at := client.Logs{To: cl}, cl.CommittedOffsets()
	asked := map[string][]int32{}
	for topic, offsets := range at {
		asked[topic] = slices.Sorted(maps.Keys(offsets))
	}
	for _, tp := range stranded {
		if !slices.Contains(asked[tp.Topic], tp.Partition) {
			asked[tp.Topic] = append(asked[tp.Topic], tp.Partition)
		}
	}
	oldest, err := logs.Offsets(ctx, client.ListOldest, asked)
	if err != nil {
		return r, err
	}
	served := map[consumer.TopicPartition]bool{}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		served[consumer.TopicPartition{Topic: p.Topic, Partition: p.Partition}] = len(p.Records) > 0
	})
	r.offsets = client.ByPartition[kgo.EpochOffset]{}
	for _, topic := range slices.Sorted(maps.Keys(asked)) {
		for _, number := range asked[topic] {
			tp := consumer.TopicPartition{Topic: topic, Partition: number}
			from, committed := at[topic][number]
			to := kgo.EpochOffset{Epoch: client.NoEpoch, Offset: oldest[topic][number]}
			switch inQuestion := slices.Contains(stranded, tp); {
			case !committed:
				from = to // a new group has missed nothing
			case !inQuestion && (served[tp] || from.Offset >= to.Offset):
				continue
			case from.Offset >= to.Offset:
				since := in.beyondSince[tp]
				if to, err = logs.Relocate(ctx, topic, number, from, &since); err != nil {
					return r, err
				}
				in.beyondSince[tp] = since
			}
			r.offsets.Set(topic, number, to)
			if to.Offset > from.Offset {
				r.causes = append(r.causes, &consumer.MissedError{Topic: topic, Partition: number, From: from.Offset, To: to.Offset})
			} else if to.Offset < from.Offset {
				r.causes = append(r.causes, &consumer.TruncatedError{Topic: topic, Partition: number, From: from.Offset, To: to.Offset})
			}
		}
	}
	return r, nil
}
