package client

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// ErrTopicRecreated says that a name has passed to a topic with another id.
var ErrTopicRecreated = errors.New("the topic was deleted and made again")

// UnknownTopicTries, with their back-off, give a new topic the moment that it
// takes to reach every broker.
const UnknownTopicTries = 8

// discoverInterval is how soon a Subscription finds what it is waiting for.
const discoverInterval = time.Second

// TopicID tells a topic from earlier and later ones of the same name. It is zero
// where the broker or the request has no ids.
type TopicID = [16]byte

// FormatTopicID writes an id as Kafka's tools do, or "" for none.
func FormatTopicID(id TopicID) string {
	if id == (TopicID{}) {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// Topic is what the metadata says of a topic that exists.
type Topic struct {
	ID         TopicID
	Partitions int32
}

// UntilKnown returns a test for Retry that is transient, except that it soon
// gives up on a topic that the brokers do not know. It serves one call of Retry.
func UntilKnown(transient func(error) bool) func(error) bool {
	unknown := 0
	return func(err error) bool {
		if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID) {
			unknown++
			return unknown < UnknownTopicTries
		}
		return transient(err)
	}
}

// DescribeTopics returns those of the topics that exist, or with create can be made.
func DescribeTopics(ctx context.Context, to kmsg.Requestor, create bool, names ...string) (topics map[string]Topic, err error) {
	req := kmsg.MetadataRequest{AllowAutoTopicCreation: create}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	err = Retry(ctx, Transient, func() error {
		resp, err := new(req).RequestWith(ctx, to)
		if err != nil {
			return err
		}
		topics = map[string]Topic{}
		for _, t := range resp.Topics {
			switch err := kerr.ErrorForCode(t.ErrorCode); {
			case t.Topic == nil, errors.Is(err, kerr.UnknownTopicOrPartition):
			case err != nil:
				return fmt.Errorf("topic %q: %w", *t.Topic, err)
			default:
				topics[*t.Topic] = Topic{t.TopicID, int32(len(t.Partitions))}
			}
		}
		return nil
	})
	return topics, err
}

// Deleted reports whether the topic with an id is gone. Another id under its name
// does not prove that, since a broker that lags gives an earlier one. But a broker
// calls an id unknown only once it has caught up with the controller.
func Deleted(ctx context.Context, to kmsg.Requestor, id TopicID) (deleted bool, err error) {
	errExists, tries := errors.New("the topic exists"), 0
	again := func(err error) bool {
		if errors.Is(err, errExists) { // or this broker has yet to hear
			tries++
			return tries < UnknownTopicTries
		}
		return Transient(err)
	}
	err = Retry(ctx, again, func() error {
		resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}).RequestWith(ctx, to)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			switch err := kerr.ErrorForCode(t.ErrorCode); {
			case err == nil:
				return errExists
			case Denied(err), Transient(err) && !errors.Is(err, kerr.UnknownTopicID):
				return err
			}
		}
		return nil // also for a Kafka that cannot look an id up
	})
	if errors.Is(err, errExists) && ctx.Err() == nil {
		return false, nil
	}
	return err == nil, err
}

// AddTopics has a group's member subscribe to those of the topics that it lacks.
func AddTopics(cl *kgo.Client, topics map[string]Topic) {
	added := maps.Clone(topics)
	for _, name := range cl.GetConsumeTopics() {
		delete(added, name)
	}
	cl.AddConsumeTopics(slices.Collect(maps.Keys(added))...)
}

// A Subscription follows which topics hold the names that a client reads. kgo
// keeps to the first id that it learns for a name, and does not say when that is
// out of date. So a reader gives kgo a name only once Refresh has found it.
type Subscription struct {
	names   []string
	doubted chan struct{}

	mu      sync.Mutex
	ids     map[string]TopicID // the latest that each name has had
	missing bool
}

// NewSubscription knows no id until its first Refresh.
func NewSubscription(names []string) *Subscription {
	return &Subscription{names: slices.Compact(slices.Sorted(slices.Values(names))), doubted: make(chan struct{}, 1), ids: map[string]TopicID{}}
}

// Refresh returns the topics that exist, and the names that have changed ids. It
// leaves out a topic for which a lagging broker has given an earlier id. Calls must
// not overlap.
func (s *Subscription) Refresh(ctx context.Context, to kmsg.Requestor) (topics map[string]Topic, recreated []string, err error) {
	if topics, err = DescribeTopics(ctx, to, false, s.names...); err != nil {
		return nil, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		if !s.Contradicts(name, topics[name].ID) {
			continue
		}
		switch deleted, err := Deleted(ctx, to, s.ID(name)); {
		case err != nil:
			return nil, nil, fmt.Errorf("topic %q: %w", name, err)
		case deleted:
			recreated = append(recreated, name)
		default:
			delete(topics, name)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, t := range topics {
		s.ids[name] = cmp.Or(t.ID, s.ids[name])
	}
	s.missing = len(topics) < len(s.names)
	return topics, recreated, nil
}

// Contradicts reports whether id belongs to another topic than the one that
// Refresh last found under the name.
func (s *Subscription) Contradicts(name string, id TopicID) bool {
	known := s.ID(name)
	return id != known && id != TopicID{} && known != TopicID{}
}

// ID returns the id that Refresh last found for the name.
func (s *Subscription) ID(name string) TopicID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ids[name]
}

// Name is the inverse of ID.
func (s *Subscription) Name(id TopicID) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, known := range s.ids {
		if known == id {
			return name
		}
	}
	return ""
}

// Doubt makes the next Refresh due at once.
func (s *Subscription) Doubt() { notify.Poke(s.doubted) }

// Due waits until it is time to refresh, and is false if ctx ends first. The wait
// is short if eager is set or a topic is missing.
func (s *Subscription) Due(ctx context.Context, eager bool) bool {
	interval := metadataMaxAge
	s.mu.Lock()
	if eager || s.missing {
		interval = discoverInterval
	}
	s.mu.Unlock()
	return notify.Sleep(ctx, interval, s.doubted)
}
