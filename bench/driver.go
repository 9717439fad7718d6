// Package bench measures a cluster that speaks Kafka's protocol, and checks
// that every record sent to it comes back once, whole and in order.
//
// The driver, [Run], takes a [Scenario] and has an agent put its load on the
// cluster. A collector measures and audits the traffic, and its [Result] is
// reported.
package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/client"
)

// Config says what to run, and where.
type Config struct {
	Brokers  []string // default 127.0.0.1:9092
	Scenario Scenario

	// Progress, if set, is called from time to time with the share of the
	// scenario's time that has passed, from 0 to 1.
	Progress func(done float64)
}

const (
	progressInterval = 100 * time.Millisecond
	drainInterval    = 10 * time.Millisecond

	// drainPatience is how long nothing may arrive before the rest counts as lost.
	drainPatience = 15 * time.Second
)

// Run runs a scenario on a new topic, which it deletes however the run ends.
// A run that went to its end has a Result, even if it also has an error; any
// fault in the Result is one.
func Run(ctx context.Context, cfg Config) (result *Result, err error) {
	if err := cfg.Scenario.Validate(); err != nil {
		return nil, err
	}
	cluster := client.Config{Brokers: cfg.Brokers, ID: "logbench"}
	admin, err := client.Connect(ctx, cluster)
	if err != nil {
		return nil, err
	}
	defer admin.Close()

	topic := kafkaTopic{kadm.NewClient(admin), "logbench-" + strings.ToLower(rand.Text()[:12])}
	defer func() { err = errors.Join(err, topic.delete(ctx)) }()
	if err := topic.create(ctx, &cfg.Scenario); err != nil {
		return nil, err
	}
	agent, err := connectKafkaAgent(ctx, cluster, topic.name, cfg.Scenario)
	if err != nil {
		return nil, err
	}
	defer agent.close()

	if result, err = measure(ctx, cfg, topic, agent); err != nil {
		return nil, err
	}
	return result, result.err()
}

func measure(ctx context.Context, cfg Config, topic kafkaTopic, agent *kafkaAgent) (*Result, error) {
	c := newCollector(cfg.Scenario)
	plan := &schedule{scenario: cfg.Scenario, start: time.Now()}
	group, ctx := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(ctx)
	defer stop()
	group.Go(func() error { return agent.receive(running, plan, c) })
	group.Go(func() error {
		defer stop()
		if err := agent.send(ctx, plan, c); err != nil {
			return err
		}
		return drain(ctx, topic, agent, c)
	})
	if cfg.Progress != nil {
		group.Go(func() error {
			for pause(running, progressInterval) {
				cfg.Progress(min(plan.elapsed().Seconds()/cfg.Scenario.end().Seconds(), 1))
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return c.result(), nil
}

// drain waits until every acknowledged record is back, and then until the topic
// is read to its end, where duplicates may lie.
func drain(ctx context.Context, topic kafkaTopic, agent *kafkaAgent, c *collector) error {
	countDown(ctx, c.missing)
	lookup, cancel := context.WithTimeout(ctx, drainPatience)
	defer cancel()
	ends, err := topic.ends(lookup, c.scenario.Partitions)
	if err != nil {
		return err
	}
	if unread := countDown(ctx, func() int64 { return agent.unread(ends) }); unread > 0 && ctx.Err() == nil {
		return fmt.Errorf("the last %d records could not be read within %v", unread, drainPatience)
	}
	return ctx.Err()
}

// countDown waits until left gives 0 or stops falling, and returns its last value.
func countDown(ctx context.Context, left func() int64) int64 {
	last, since := left(), time.Now()
	for last > 0 && time.Since(since) < drainPatience && pause(ctx, drainInterval) {
		if now := left(); now < last {
			last, since = now, time.Now()
		}
	}
	return last
}

// pause reports whether ctx lasted for d.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
