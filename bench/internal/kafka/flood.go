package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/internal/base/notify"
	records "github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

const (
	// floodFactor is how many times its quota the flooding tenant offers.
	floodFactor      = 10
	floodConnections = 4
)

// A flood is a second tenant, which writes to one partition of a topic of its own, and so under
// one broker's quota. It pipelines, and ignores throttle times. Its client id is its topic's name.
type flood struct {
	*topic
	request []byte
	written atomic.Int64 // bytes of the requests that were acknowledged
}

// RunBesideFlood is [load.Run] while another tenant floods at ten times spec.FloodQuota.
func (c Cluster) RunBesideFlood(ctx context.Context, spec load.Spec, hooks load.Hooks) (outcome *load.Outcome, err error) {
	own := spec
	own.Partitions = 1
	t, err := c.open(ctx, &own)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, load.Discard(ctx, t)) }()
	f := &flood{topic: t}
	if err := f.build(); err != nil {
		return nil, err
	}
	if err := f.setQuota(ctx, spec.FloodQuota); err != nil {
		return nil, fmt.Errorf("set a quota: %w", err)
	}
	defer func() {
		if failed := f.setQuota(context.WithoutCancel(ctx), 0); failed != nil {
			err = errors.Join(err, fmt.Errorf("the quota of client id %s is left behind: %w", t.name, failed))
		}
	}()

	var rate float64
	watch := hooks.Watch
	hooks.Watch = func() func() load.Usage {
		end := func() load.Usage { return load.Usage{} }
		if watch != nil {
			end = watch()
		}
		began, before := time.Now(), f.written.Load()
		return func() load.Usage {
			rate = float64(f.written.Load()-before) / time.Since(began).Seconds()
			return end()
		}
	}
	group, whole := errgroup.WithContext(ctx)
	flooding, stop := context.WithCancel(whole)
	for range floodConnections {
		group.Go(func() error {
			if err := f.send(flooding); flooding.Err() == nil {
				return fmt.Errorf("the flood: %w", err)
			}
			return nil
		})
	}
	group.Go(func() (err error) {
		defer stop()
		if outcome, err = load.Run(whole, c, spec, hooks); err == nil {
			outcome.FloodRate = rate
		}
		return err
	})
	err = group.Wait()
	return outcome, err
}

// build makes the one request that is sent over and over, with a full batch.
func (f *flood) build() error {
	value := make([]byte, f.spec.Size)
	_, _ = rand.Read(value) // it never fails
	full := slices.Repeat([]records.Record{{Time: time.Now().UnixMilli(), Value: value}}, max(f.spec.Batch/(f.spec.Size+16), 1))
	b, err := records.Build(records.None, records.Producer{ID: -1, Epoch: -1, Sequence: -1}, full...)
	f.request = kmsg.NewRequestFormatter(kmsg.FormatterClientID(f.name)).AppendRequest(nil, &kmsg.ProduceRequest{
		Version: produceVersion, Acks: -1, TimeoutMillis: int32(brokerTimeout.Milliseconds()),
		Topics: []kmsg.ProduceRequestTopic{{Topic: f.name, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b}}}},
	}, 0)
	return err
}

func (f *flood) setQuota(ctx context.Context, rate int64) error {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	resp, err := quota.AlterRequest(quota.Entity{ClientID: f.name}, map[quota.Kind]float64{quota.Produce: float64(rate)}).RequestWith(ctx, f.client)
	if err != nil {
		return err
	}
	for _, entry := range resp.Entries {
		err = cmp.Or(err, kerr.ErrorForCode(entry.ErrorCode))
	}
	return err
}

// send offers one connection's share until it fails or ctx ends.
func (f *flood) send(ctx context.Context) error {
	interval := time.Duration(float64(len(f.request)*floodConnections) / float64(floodFactor*f.spec.FloodQuota) * float64(time.Second))
	partitions := []int32{0}
	links, err := f.dial(ctx, partitions)
	if err != nil {
		return err
	}
	return f.stayLinked(ctx, partitions, links, func(ctx context.Context, l *link) error {
		go func() {
			for due := time.Now(); notify.Sleep(ctx, time.Until(due), nil); due = due.Add(interval) {
				if _, err := l.Write(f.request); err != nil {
					return // the reader fails too
				}
			}
		}()
		for buffer := new([]byte); ; f.written.Add(int64(len(f.request))) {
			resp := kmsg.ProduceResponse{Version: produceVersion}
			if err := l.read(buffer, &resp); err != nil {
				return err
			}
			for _, t := range resp.Topics {
				for _, p := range t.Partitions {
					if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
						return err
					}
				}
			}
		}
	})
}
