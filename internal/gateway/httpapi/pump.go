package httpapi

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

const (
	// pollWait only delays a partition that a broker begins to lead during a poll.
	pollWait = 500 * time.Millisecond
	// reroutePause is the least time between two looks for leaders.
	reroutePause = 50 * time.Millisecond
	listTimeout  = 2 * time.Second
)

// A pump fills a feed. Having no rights of its own, it logs in as one of the readers, the
// lender. Another takes over when that one leaves, loses its rights, or has less room in its quota.
type pump struct {
	*feed
	lender *caller
	client *kgo.Client
	stale  chan struct{} // asks for a look for leaders
	routed notify.Broadcast
}

func startFeed(lender *caller, topic layout) *feed {
	ctx, stop := context.WithCancel(lender.api.open)
	f := &feed{topic: topic, stop: stop, stopped: make(chan struct{}), readers: map[*caller]bool{}}
	go func() {
		defer close(f.stopped)
		for live := true; live; live = notify.Sleep(ctx, failurePause, nil) {
			(&pump{feed: f, lender: lender, stale: make(chan struct{}, 1)}).run(ctx)
			if other, _ := f.otherLender(lender); other != nil {
				lender = other
			}
		}
	}()
	return f
}

// otherLender returns a reader of another account, the one with the most room, and whether
// the lender's account still reads. If the lender has lost its rights, its own account will do.
func (f *feed) otherLender(lender *caller) (other *caller, present bool) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	fit, most := f.admits(lender), -1.0
	for c := range f.readers {
		if c.account == lender.account && fit {
			present = true
		} else if room := c.room(); room > most && f.admits(c) {
			other, most = c, room
		}
	}
	return other, present
}

// room is the rate at which a caller may fetch, or 0 while it owes more than a burst.
func (c *caller) room() float64 {
	ledger := c.api.cfg.Quotas
	if ledger.Delay(c.payer(), quota.Fetch) > quota.Burst {
		return 0
	}
	return cmp.Or(ledger.Rate(c.payer(), quota.Fetch), math.Inf(1))
}

func (f *feed) admits(c *caller) bool {
	return c.check() == nil && c.rights.Allows(access.Read, access.Topic, f.topic.name)
}

// run returns when another lender should be tried. Its errors are not the readers' concern.
func (p *pump) run(ctx context.Context) {
	voucher, err := p.lender.voucher()
	if err != nil || !p.admits(p.lender) {
		return
	}
	if p.client, err = p.lender.account.clients.Dedicated(ctx, voucher); err != nil {
		return
	}
	defer p.client.Close()
	var polling sync.WaitGroup
	defer polling.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for polled := map[int32]bool{}; ; {
		leaders, err := p.route(ctx)
		if client.Denied(err) {
			return
		}
		for _, leader := range leaders {
			if leader >= 0 && !polled[leader] {
				polled[leader] = true
				polling.Go(func() { p.poll(ctx, leader) })
			}
		}
		if err != nil || slices.Min(leaders) < 0 {
			notify.Poke(p.stale)
		}
		if !notify.Sleep(ctx, reroutePause, nil) || !notify.Sleep(ctx, metadataAge, p.stale) {
			return
		}
		other, present := p.otherLender(p.lender)
		if now, _ := p.lender.voucher(); now != voucher || !p.admits(p.lender) || other != nil && (!present || other.room() > p.lender.room()) {
			return
		}
	}
}

// route gives each tail its leader.
func (p *pump) route(ctx context.Context) (leaders []int32, err error) {
	l, err := describe(ctx, p.client, p.topic.name, fresh)
	deleted := false
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && l.id != p.topic.id {
		deleted, _ = client.Deleted(ctx, p.client, p.topic.id)
		l, err = layout{}, kerr.UnknownTopicID
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for n, leader := range l.leaders {
		if n == len(p.tails) {
			p.tails = append(p.tails, tail{from: -1, next: -1, astray: true})
		}
		p.tails[n].leader = leader
	}
	if p.routed.Fire(); deleted {
		p.deleted = true
		p.changed.Fire()
	}
	return l.leaders, err
}

// poll reads the partitions that one broker leads.
func (p *pump) poll(ctx context.Context, leader int32) {
	broker := p.client.Broker(int(leader))
	for turn, failures := 0, 0; ctx.Err() == nil; turn++ {
		routed := p.routed.Next()
		var err error
		switch places, astray := p.ledBy(leader, turn); {
		case len(astray) > 0:
			err = p.findEnds(ctx, broker, astray)
		case len(places) > 0:
			err = p.advance(ctx, broker, places)
		default:
			notify.Sleep(ctx, metadataAge, routed)
		}
		if failures++; err == nil {
			failures = 0
		} else {
			notify.Poke(p.stale)
			notify.Sleep(ctx, client.Backoff(failures), nil)
		}
	}
}

// ledBy starts with another partition each turn, since the first can fill a response.
func (p *pump) ledBy(leader int32, turn int) (places []place, astray []int32) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for i := range p.tails {
		n := int32((turn + i) % len(p.tails))
		if t := p.tails[n]; t.leader == leader && t.astray {
			astray = append(astray, n)
		} else if t.leader == leader {
			places = append(places, place{n, t.next})
		}
	}
	return places, astray
}

func (p *pump) findEnds(ctx context.Context, broker *kgo.Broker, partitions []int32) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	ends, err := client.Logs{To: broker}.Offsets(ctx, client.ListEnd, map[string][]int32{p.topic.name: partitions})
	defer p.changed.Fire()
	p.mu.Lock()
	defer p.mu.Unlock()
	for partition, end := range ends[p.topic.name] {
		p.restart(partition, end)
	}
	return err
}

func (p *pump) advance(ctx context.Context, broker *kgo.Broker, places []place) (failure error) {
	answers, throttled, err := fetch(ctx, broker, p.topic, places, pollWait)
	if err != nil {
		return err
	} else if throttled {
		notify.Poke(p.stale)
	}
	room, moved := feedBytes/2, false
	for i, at := range places {
		var entries []*entry
		next, err := at.next, kerr.ErrorForCode(answers[i].ErrorCode)
		if err == nil && room > 0 {
			next, err = client.EachCommitted(&answers[i], at.next, math.MaxInt64, func(r batch.Record) bool {
				e := newEntry(p.topic.name, at.partition, r)
				entries, room = append(entries, e), room-e.heapBytes()
				return room > 0
			})
		}
		p.mu.Lock()
		p.extend(at, entries, next)
		if t := &p.tails[at.partition]; errors.Is(err, kerr.OffsetOutOfRange) {
			t.astray = true
		} else if err != nil {
			t.leader, failure = -1, err
		}
		p.mu.Unlock()
		moved = moved || next > at.next
	}
	if moved {
		p.changed.Fire()
	}
	return failure
}
