package controller

import (
	"context"
	"slices"
	"sync"
	"time"
)

// awaitService is the call that returns once a broker knows of a change.
const awaitService = "controller.await"

// peerPatience is how long a slow broker may hold up the answer to a change.
const peerPatience = time.Second

// awaited is what a broker should know before a client hears that its change
// is made: an image as new as Index, and the leaders of Topics.
type awaited struct {
	Version int      `json:"version"`
	Index   uint64   `json:"index"`
	Topics  []string `json:"topics,omitempty"`
}

// awaitEverywhere lets a client make a change through one broker and see it at
// once through another. Changes are rare, so they pay for this rather than
// every metadata request. The change stands however the wait ends.
func (c *Controller) awaitEverywhere(ctx context.Context, news awaited) {
	c.AwaitLeaders(ctx, news.Topics)

	ctx, cancel := context.WithTimeout(ctx, c.host.Timeout(peerPatience, 3))
	defer cancel()
	data := encode(news)
	var calls sync.WaitGroup
	for _, b := range c.LiveBrokers() {
		if b.ID != c.host.ID() {
			calls.Go(func() { _, _ = c.host.Call(ctx, b.ID, awaitService, data) })
		}
	}
	calls.Wait()
}

func (c *Controller) serveAwait(ctx context.Context, _ int32, data []byte) ([]byte, error) {
	var news awaited
	if err := decode("request", data, &news); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.host.Timeout(peerPatience, 2))
	defer cancel()
	if err := c.machine.reach(ctx, news.Index); err != nil {
		return nil, err
	}
	c.AwaitLeaders(ctx, news.Topics)
	return nil, nil
}

// AwaitLeaders waits, while ctx lasts, until this broker knows a leader for
// each partition of the topics that has a majority of its replicas up.
func (c *Controller) AwaitLeaders(ctx context.Context, topics []string) {
	poll(ctx, func() bool {
		for img := c.Image(); len(topics) > 0; topics = topics[1:] {
			if t, ok := img.Topic(topics[0]); ok && slices.ContainsFunc(t.Partitions, c.electing) {
				return false
			}
		}
		return true
	})
}

// electing reports whether p has no leader but can get one.
func (c *Controller) electing(p Partition) bool {
	if _, ok := c.host.Leader(p.Group); ok {
		return false
	}
	live := 0
	for _, id := range p.Replicas {
		if c.host.Alive(id) {
			live++
		}
	}
	return live > len(p.Replicas)/2
}
