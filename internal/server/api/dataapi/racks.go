package dataapi

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

const (
	// maxReferrals is how many partitions one fetch sends to followers. The next fetch sends more.
	maxReferrals = 1024
	// catchUpWait is how long an invited follower may take to reach the consumer's offset.
	catchUpWait = 200 * time.Millisecond
	// followerRecheck is how often a fetch that waits at a follower checks that it is still in sync.
	followerRecheck = 250 * time.Millisecond
)

var racksBackoff = notify.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}

// Racks lets a consumer read from a follower in its rack (KIP-392).
//
// A leader names a follower only once that has accepted an invitation and tried the very read, so
// the two cannot pass a consumer back and forth without serving it.
type Racks struct {
	Host       *replication.Host
	Controller *controller.Controller
}

// invite is an invitation for one partition.
type invite struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	partition.Invitation
	// Offset is where a consumer will read. It is nil if the invitation only raises the start.
	Offset *int64 `json:"offset,omitempty"`
}

// inviteRPC returns, for each invite, whether the follower can serve its offset.
var inviteRPC = func() rpc.Method[[]invite, []bool] {
	m := rpc.JSON[[]invite, []bool]("fetch.invite")
	m.Timeout, m.RoundTrips = 2*catchUpWait, 2
	return m
}()

func (b Backend) serveInvites(ctx context.Context, invites []invite) ([]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	records := recordsPool.Get().(*partition.Records)
	defer recycle(records)
	serves := make([]bool, len(invites))
	for i, in := range invites {
		part, err := b.Partition(in.Topic, in.Partition)
		if err != nil {
			continue
		}
		if part.Accept(in.Invitation); in.Offset == nil || !b.Racks.informed() || ctx.Err() != nil {
			continue
		}
		racksBackoff.Until(ctx, func() bool {
			err := part.Read(partition.ReadRequest{Epoch: in.Epoch, Offset: *in.Offset, AtLeastOne: true, Follower: true, NoWait: true}, records)
			serves[i] = err == nil
			return !errors.Is(err, kerr.OffsetNotAvailable)
		})
	}
	return serves, nil
}

// informed is false while this broker may be missing a change of settings, such as a new delay.ms.
// It then serves nothing as a follower.
func (r *Racks) informed() bool { return r.Controller.HasLeader() }

// within lists the brokers of a client's rack that have its listener, and says whether this is one of them.
func (r *Racks) within(rack, listener string) (staying []int32, local bool) {
	for _, b := range r.Controller.Image().Brokers() {
		if _, reached := b.On(listener); !reached || b.Rack == "" || !strings.EqualFold(b.Rack, strings.TrimSpace(rack)) {
			continue
		}
		if local = local || b.ID == r.Host.ID(); !b.Draining {
			staying = append(staying, b.ID)
		}
	}
	return staying, local
}

// refer names a follower among some brokers for each partition that it can serve, and reports whether there is any.
func (r *Racks) refer(ctx context.Context, sources []*source, among []int32) (referred bool) {
	if len(among) == 0 || r.Host.FeatureLevel() < formats.Level2 {
		return false
	}
	invites, invited, count := map[int32][]invite{}, map[int32][]*source{}, 0
	for _, s := range sources {
		if s.partition == nil || count == maxReferrals {
			continue
		}
		if node, in, ok := s.partition.Invite(s.readRequest(s.asked.FetchOffset, 0), among); ok {
			invites[node] = append(invites[node], invite{s.topic, s.asked.Partition, in, &s.asked.FetchOffset})
			invited[node] = append(invited[node], s)
			count++
		}
	}
	var calls sync.WaitGroup
	for node, sources := range invited {
		calls.Go(func() {
			serves, _ := inviteRPC.Call(ctx, r.Host, node, invites[node]) // no answer declines them all
			for i, s := range sources {
				if i < len(serves) && serves[i] {
					s.readFrom = &node
				} else if ctx.Err() == nil {
					s.partition.Declined()
				}
			}
		})
	}
	calls.Wait()
	return slices.ContainsFunc(sources, func(s *source) bool { return s.readFrom != nil })
}

// sendBack answers for a follower that cannot serve a source, by naming the leader as the replica to
// read from. No error would do: franz-go leaves a follower only on OFFSET_OUT_OF_RANGE, on which
// other clients may reset their offset.
//
// A client with an old leader epoch keeps its error, so that it looks for the new leader. So does
// one that gives no epoch, unless this broker is in its rack.
func (b Backend) sendBack(s *source, local bool) {
	if !errors.Is(s.err, kerr.NotLeaderForPartition) && !errors.Is(s.err, kerr.OffsetNotAvailable) {
		return
	}
	leader, known := b.Leader(s.topic, s.asked.Partition)
	if !known && s.partition != nil {
		if in := s.partition.Accepted(); in != nil { // a follower that is cut off sees no leader
			leader.ID, leader.Epoch, known = in.Leader, in.Epoch, true
		}
	}
	if epoch := s.asked.CurrentLeaderEpoch; known && leader.ID != b.Racks.Host.ID() && (epoch == leader.Epoch || epoch < 0 && local) {
		s.err, s.offsets, s.readFrom = nil, noOffsets, &leader.ID
	}
}

// spreadStart returns once no in-sync follower serves a record that the leader has deleted.
func (r *Racks) spreadStart(ctx context.Context, part *partition.Partition, key topicPartition) (err error) {
	told := racksBackoff.Until(ctx, func() bool {
		var followers []int32
		var in partition.Invitation
		followers, in, err = part.Invited()
		return !slices.ContainsFunc(followers, func(node int32) bool {
			_, err := inviteRPC.Call(ctx, r.Host, node, []invite{{Topic: key.topic, Partition: key.partition, Invitation: in}})
			return err != nil
		})
	})
	if !told {
		return kafkaerr.New(kerr.RequestTimedOut, "the records are deleted, but a follower may still serve them")
	}
	return err
}
