package checker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
)

const (
	sessionTimeout = 3 * time.Second
	maxMemberLife  = 20 * time.Second
)

// group is a consumer group whose members come and go, and a watcher of its
// committed offsets. Commits bypass kgo, whose retries would hide attempts.
type group struct {
	id            string
	addrs         []string
	ledgers       []*ledger
	progress      []*progress
	brokerAssigns bool
}

func newGroup(addrs []string, ledgers []*ledger, brokerAssigns bool) *group {
	g := &group{id: ledgers[0].topic + "-readers", addrs: addrs, ledgers: ledgers, brokerAssigns: brokerAssigns}
	for _, l := range ledgers {
		g.progress = append(g.progress, newProgress(l.name))
	}
	return g
}

func (g *group) run(ctx context.Context, members int) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for range members {
		clients.Go(func() {
			for notify.Sleep(ctx, pace, nil) {
				life, end := context.WithTimeout(ctx, rand.N(maxMemberLife))
				id := g.member(life)
				end()
				g.dismiss(ctx, id)
			}
		})
	}
	link := NewLink(g.addrs...)
	defer link.Close()
	for notify.Sleep(ctx, pace, nil) {
		_, _ = g.committed(link, rand.IntN(len(g.ledgers))) // an error is no observation
	}
}

// member consumes and commits until ctx ends, and returns its last id.
func (g *group) member(ctx context.Context) (id string) {
	options := append(client.ConsumeOptions(),
		kgo.ConsumerGroup(g.id), kgo.ConsumeTopics(g.ledgers[0].topic), kgo.DisableAutoCommit(),
		kgo.SessionTimeout(sessionTimeout), kgo.RebalanceTimeout(sessionTimeout), kgo.HeartbeatInterval(sessionTimeout/10),
		kgo.RequestTimeoutOverhead(replyTimeout), kgo.RetryTimeout(replyTimeout))
	if g.brokerAssigns {
		options = append(options, kgo.ServerSideBalancer())
	}
	cl, err := client.Connect(ctx, client.Config{Brokers: g.addrs}, options...)
	if err != nil {
		return ""
	}
	defer cl.Close()
	link := NewLink(g.addrs...)
	defer link.Close()
	uncommitted := map[int32]int64{}
	for notify.Sleep(ctx, 2*pace, nil) {
		poll, cancel := context.WithTimeout(ctx, 2*pace)
		fetches := cl.PollFetches(poll)
		cancel()
		fetches.EachError(func(_ string, partition int32, err error) {
			if loss, ok := errors.AsType[*kgo.ErrDataLoss](err); ok {
				g.ledgers[partition].flag(Lost, "a member was told of a truncation: %v", loss)
			}
		})
		for r := range fetches.RecordsAll() {
			g.ledgers[r.Partition].observe("a member", recordOf(r))
			g.progress[r.Partition].consume(r.Offset)
			uncommitted[r.Partition] = r.Offset + 1
		}
		for partition, offset := range uncommitted {
			if g.commit(link, cl, partition, offset) == nil {
				delete(uncommitted, partition)
			}
		}
	}
	id, _ = cl.GroupMetadata()
	return id
}

// dismiss makes sure that a member of the consumer protocol has left. Its session lasts
// 45 s, through which its partitions would meet every fault unread.
func (g *group) dismiss(ctx context.Context, member string) {
	const leaving = -1
	if !g.brokerAssigns || member == "" {
		return
	}
	req := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	req.Group, req.MemberID, req.MemberEpoch = g.id, member, leaving
	link := NewLink(g.addrs...)
	defer link.Close()
	_ = Persist(ctx, func() error { // its session ends in any case
		resp, err := call[*kmsg.ConsumerGroupHeartbeatResponse](link, req)
		if err != nil || resp.ErrorCode == kerr.UnknownMemberID.Code || resp.ErrorCode == kerr.GroupIDNotFound.Code {
			return err
		}
		return link.failFor(resp.ErrorCode)
	})
}

func (g *group) commit(link *Link, member *kgo.Client, partition int32, offset int64) error {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = g.id
	req.MemberID, req.Generation = member.GroupMetadata()
	at := kmsg.NewOffsetCommitRequestTopicPartition()
	at.Partition, at.Offset = partition, offset
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: g.ledgers[0].topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{at}}}
	return g.progress[partition].commit(offset, func() error {
		resp, err := call[*kmsg.OffsetCommitResponse](link, req)
		if err != nil {
			return err
		}
		return link.failFor(resp.Topics[0].Partitions[0].ErrorCode)
	})
}

func (g *group) committed(link *Link, partition int) (int64, error) {
	return g.progress[partition].look(func() (int64, error) {
		return link.committedOffset(g.id, g.ledgers[0].topic, int32(partition), false)
	})
}

// finish has a new member take the group to the given ends.
func (g *group) finish(ctx context.Context, ends []int64) error {
	life, end := context.WithCancel(ctx)
	var member sync.WaitGroup
	defer member.Wait()
	defer end()
	member.Go(func() {
		for notify.Sleep(life, pace, nil) {
			g.member(life)
		}
	})
	link := NewLink(g.addrs...)
	defer link.Close()
	for partition, end := range ends {
		if err := Persist(ctx, func() error {
			offset, err := g.committed(link, partition)
			if err == nil && offset < end {
				err = fmt.Errorf("it is at %d of %d", offset, end)
			}
			return err
		}); err != nil {
			return fmt.Errorf("group %s did not finish %s: %w", g.id, g.ledgers[partition].name, err)
		}
	}
	return nil
}

func (g *group) judge() (v Verdict) {
	for i, p := range g.progress {
		v.Add(p.judge(g.ledgers[i].seen))
	}
	return v
}
