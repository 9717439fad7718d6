package zeromq

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

const (
	// surveyInterval is how soon a new topic or partition is noticed.
	surveyInterval = 500 * time.Millisecond

	// surveyGap keeps a flood of subscriptions from becoming one of requests.
	surveyGap = 20 * time.Millisecond
)

// A tail reads the new records of every topic that someone wants. It uses kgo
// directly, because an SDK consumer's topics are fixed when it is made.
type tail struct {
	g       *Gateway
	reader  *kgo.Client
	changed chan struct{} // to be poked when more is wanted
	stop    context.CancelFunc
	running sync.WaitGroup

	// fetching has, by topic, the id in the last answer to the reader. kgo keeps the
	// first that it learns, which a broker that lags may have given.
	fetching sync.Map

	// These belong to the goroutine that surveys.
	followed map[string]client.Topic
	surveyed prefixes // what was wanted at the last survey
}

func startTail(ctx context.Context, g *Gateway, wanted func() prefixes, deliver func(string, []*kgo.Record)) (*tail, error) {
	// An offset goes out of range when retention overtakes it.
	opts := append(client.ConsumeOptions(), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
	reader, err := client.Connect(ctx, g.cfg.client(), opts...)
	if err != nil {
		return nil, err
	}
	lifetime, stop := context.WithCancel(context.Background())
	t := &tail{g: g, reader: reader, changed: make(chan struct{}, 1), stop: stop, followed: map[string]client.Topic{}}
	t.running.Go(func() { t.watch(lifetime, wanted) })
	t.running.Go(func() { t.read(lifetime, deliver) })
	return t, nil
}

func (t *tail) close() {
	t.stop()
	t.running.Wait()
	t.reader.Close()
}

func (t *tail) read(ctx context.Context, deliver func(string, []*kgo.Record)) {
	for ctx.Err() == nil {
		t.reader.PollFetches(ctx).EachTopic(func(fetched kgo.FetchTopic) {
			if fetched.TopicID != (client.TopicID{}) {
				t.fetching.Store(fetched.Topic, fetched.TopicID)
			}
			for _, p := range fetched.Partitions {
				if len(p.Records) > 0 {
					deliver(fetched.Topic, p.Records)
				}
				if p.Err != nil && ctx.Err() == nil && !client.Transient(p.Err) {
					t.g.tally.unreadable.add(1, "endpoint", "publish", "topic", fetched.Topic, "cause", p.Err)
				}
			}
		})
	}
}

func (t *tail) watch(ctx context.Context, wanted func() prefixes) {
	for notify.Sleep(ctx, surveyGap, nil) {
		if !notify.Sleep(ctx, surveyInterval, t.changed) {
			return
		}
		if err := t.survey(ctx, wanted()); err != nil && ctx.Err() == nil {
			t.g.tally.unreadable.add(1, "endpoint", "publish", "cause", err)
		}
	}
}

// survey makes the followed partitions those that are wanted.
func (t *tail) survey(ctx context.Context, wanted prefixes) error {
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	listed, err := t.list(ctx, wanted)
	if err != nil {
		return err
	}
	return t.follow(ctx, wanted, listed)
}

func (t *tail) follow(ctx context.Context, wanted prefixes, listed map[string]client.Topic) error {
	err := t.forget(ctx, wanted, listed)
	added := map[string]map[int32]kgo.Offset{}
	for name, now := range listed {
		before, known := t.followed[name]
		if known && before.ID != now.ID || before.Partitions >= now.Partitions {
			continue
		}
		start := kgo.NewOffset().AtEnd()
		if t.surveyed.match(name) {
			// It was made after the subscription, so all its records are live.
			start = kgo.NewOffset().AtStart()
		}
		added[name], t.followed[name] = map[int32]kgo.Offset{}, now
		for partition := before.Partitions; partition < now.Partitions; partition++ {
			added[name][partition] = start
		}
	}
	t.reader.AddConsumePartitions(added)
	t.surveyed = wanted
	return err
}

// forget stops following the topics that are unwanted or deleted. A listing does not
// prove that, since a broker that lags leaves a topic out or gives an earlier id, and
// a topic that is forgotten by mistake is sent again from its start.
func (t *tail) forget(ctx context.Context, wanted prefixes, listed map[string]client.Topic) (failure error) {
	var left []string
	for name, followed := range t.followed {
		leave, id := !wanted.match(name), followed.ID
		if fetching, known := t.fetching.Load(name); known && listed[name].ID == id {
			id = fetching.(client.TopicID)
		}
		if !leave && listed[name].ID != id {
			var err error
			if leave, err = client.Deleted(ctx, t.g.cluster.raw, id); err != nil {
				failure = fmt.Errorf("topic %q: %w", name, err)
			}
		}
		if leave {
			left = append(left, name)
			delete(t.followed, name)
		}
	}
	t.reader.PurgeTopicsFromConsuming(left...)
	for _, name := range left {
		t.fetching.Delete(name)
	}
	return failure
}

// list returns the wanted topics, without internal ones.
func (t *tail) list(ctx context.Context, wanted prefixes) (map[string]client.Topic, error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	topics, err := t.g.cluster.ListTopics(ctx)
	listed := map[string]client.Topic{}
	for name, detail := range topics {
		if wanted.match(name) && topic.CheckNewName(name) == nil {
			listed[name] = client.Topic{ID: detail.ID, Partitions: int32(len(detail.Partitions))}
		}
	}
	return listed, err
}
