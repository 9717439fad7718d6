package gateway

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/topic"
)

const (
	// surveyInterval is how soon a new topic or partition is noticed.
	surveyInterval = 500 * time.Millisecond

	// surveyGap keeps a flood of subscriptions from becoming one of requests.
	surveyGap = 20 * time.Millisecond

	// goneAfter is how long a partition must be missing to count as deleted. If
	// a broker is merely behind, forgetting it would replay all its records.
	goneAfter = time.Minute
)

// A tail reads the new records of every topic that someone wants. It uses kgo
// directly, because an SDK consumer's topics are fixed when it is made.
type tail struct {
	g       *Gateway
	reader  *kgo.Client
	changed chan struct{} // to be poked when more is wanted
	stop    context.CancelFunc
	running sync.WaitGroup

	// These belong to the goroutine that surveys.
	followed map[place]sighting
	surveyed prefixes // what was wanted at the last survey
}

// A sighting is the last time that a survey saw a partition.
type sighting struct {
	topic kadm.TopicID
	when  time.Time
}

func startTail(ctx context.Context, g *Gateway, wanted func() prefixes, deliver func(string, []*kgo.Record)) (*tail, error) {
	// An offset goes out of range when retention overtakes it.
	opts := append(client.ConsumeOptions(), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()))
	reader, err := client.Connect(ctx, g.cfg.client(), opts...)
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	t := &tail{g: g, reader: reader, changed: make(chan struct{}, 1), stop: stop, followed: map[place]sighting{}}
	t.running.Go(func() { t.watch(life, wanted) })
	t.running.Go(func() { t.read(life, deliver) })
	return t, nil
}

func (t *tail) close() {
	t.stop()
	t.running.Wait()
	t.reader.Close()
}

func (t *tail) read(ctx context.Context, deliver func(string, []*kgo.Record)) {
	for ctx.Err() == nil {
		t.reader.PollFetches(ctx).EachPartition(func(p kgo.FetchTopicPartition) {
			if len(p.Records) > 0 {
				deliver(p.Topic, p.Records)
			}
			if p.Err != nil && ctx.Err() == nil && !client.Transient(p.Err) {
				t.g.tally.unreadable.add(1, "endpoint", "publish", "topic", p.Topic, "cause", p.Err)
			}
		})
	}
}

func (t *tail) watch(ctx context.Context, wanted func() prefixes) {
	for pause(ctx, surveyGap) {
		select {
		case <-ctx.Done():
			return
		case <-t.changed:
		case <-time.After(surveyInterval):
		}
		if err := t.survey(ctx, wanted()); err != nil && ctx.Err() == nil {
			t.g.tally.unreadable.add(1, "endpoint", "publish", "cause", err)
		}
	}
}

// survey makes the followed partitions those that are wanted.
func (t *tail) survey(ctx context.Context, wanted prefixes) error {
	existing, err := t.list(ctx, wanted)
	if err != nil {
		return err
	}
	t.forget(wanted, existing)
	added := map[string]map[int32]kgo.Offset{}
	for at, id := range existing {
		if _, ok := t.followed[at]; ok {
			continue
		}
		start := kgo.NewOffset().AtEnd()
		if t.surveyed.match(at.topic) {
			// It was made after the subscription, so all its records are live.
			start = kgo.NewOffset().AtStart()
		}
		if added[at.topic] == nil {
			added[at.topic] = map[int32]kgo.Offset{}
		}
		added[at.topic][at.partition], t.followed[at] = start, sighting{id, time.Now()}
	}
	t.reader.AddConsumePartitions(added)
	t.surveyed = wanted
	return nil
}

// forget stops following the topics that are unwanted, gone or made again.
func (t *tail) forget(wanted prefixes, existing map[place]kadm.TopicID) {
	left, now := map[string]bool{}, time.Now()
	for at, seen := range t.followed {
		id, exists := existing[at]
		switch {
		case !wanted.match(at.topic), exists && id != seen.topic, !exists && now.Sub(seen.when) > goneAfter:
			left[at.topic] = true
		case exists:
			t.followed[at] = sighting{id, now}
		}
	}
	maps.DeleteFunc(t.followed, func(at place, _ sighting) bool { return left[at.topic] })
	t.reader.PurgeTopicsFromConsuming(slices.Collect(maps.Keys(left))...)
}

// list returns the partitions of the wanted topics, without internal ones, and the
// id of each one's topic.
func (t *tail) list(ctx context.Context, wanted prefixes) (map[place]kadm.TopicID, error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	topics, err := t.g.cluster.ListTopics(ctx)
	existing := map[place]kadm.TopicID{}
	for name, detail := range topics {
		if wanted.match(name) && topic.CheckNewName(name) == nil {
			for partition := range detail.Partitions {
				existing[place{name, partition}] = detail.ID
			}
		}
	}
	return existing, err
}
