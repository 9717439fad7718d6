package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
)

const (
	heartbeatTimeout = 5 * time.Second
	leaveTimeout     = 2 * time.Second
	// reroutePause is the least time between two looks for leaders.
	reroutePause = 50 * time.Millisecond
	leaveEpoch   = -1
)

type partition struct {
	topic [16]byte
	index int32
}

// membership is the worker's place in its share group.
type membership struct {
	*worker
	coordinator *kgo.Broker // nil after any failure
	epoch       int32
	assigned    []partition
	routed      bool // every assigned partition is with its leader's session
}

// heartbeatLoop keeps the worker in its group, and its sessions on the right
// partitions, until ctx ends or the group refuses it.
func (w *worker) heartbeatLoop(ctx context.Context) error {
	m := membership{worker: w, routed: true}
	defer m.leave(ctx)
	beat := time.NewTimer(0)
	defer beat.Stop()
	for {
		var reroute <-chan time.Time
		stale := w.stale
		if !m.routed {
			reroute, stale = time.After(reroutePause), nil
		}
		select {
		case <-beat.C:
			next, err := m.heartbeat(ctx)
			if _, coded := errors.AsType[*kerr.Error](err); coded && !kerr.IsRetriable(err) {
				return err
			}
			if beat.Reset(next); err != nil {
				m.coordinator = nil
			}
		case <-stale:
			m.routed = false
			continue
		case <-reroute:
		case <-ctx.Done():
			return nil
		}
		if !m.routed {
			m.routed = m.route(ctx)
		}
	}
}

func (m *membership) heartbeat(ctx context.Context) (next time.Duration, err error) {
	const retry = 200 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	if m.coordinator == nil {
		if m.coordinator, err = client.Coordinator(ctx, m.client, m.Queue); err != nil {
			return retry, err
		}
	}
	// Naming the topics each time also has the assignment sent again, should a reply be lost.
	req := kmsg.ShareGroupHeartbeatRequest{GroupID: m.Queue, MemberID: m.member, MemberEpoch: m.epoch, SubscribedTopicNames: m.Topics}
	resp, err := req.RequestWith(ctx, m.coordinator)
	if err != nil {
		return retry, err
	}
	err = client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	if m.epoch > 0 && (errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedMemberEpoch) || errors.Is(err, kerr.GroupIDNotFound)) {
		m.epoch = 0
		return 0, nil
	}
	if err != nil {
		return retry, err
	}
	if m.epoch = resp.MemberEpoch; resp.Assignment != nil {
		var assigned []partition
		for _, t := range resp.Assignment.TopicPartitions {
			for _, index := range t.Partitions {
				assigned = append(assigned, partition{t.TopicID, index})
			}
		}
		m.assigned, m.routed = assigned, m.routed && slices.Equal(assigned, m.assigned)
	}
	return max(time.Duration(resp.HeartbeatIntervalMillis)*time.Millisecond, reroutePause), nil
}

// leave only spares the group a wait, so its failure is ignored.
func (m *membership) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_, _ = (&kmsg.ShareGroupHeartbeatRequest{GroupID: m.Queue, MemberID: m.member, MemberEpoch: leaveEpoch}).RequestWith(ctx, m.client)
}

// route gives each assigned partition to its leader's session, and reports
// whether all have one.
func (m *membership) route(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	for _, name := range m.Topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	resp, err := req.RequestWith(ctx, m.client)
	if err != nil {
		return false
	}
	missing := map[partition]bool{}
	for _, p := range m.assigned {
		missing[p] = true
	}
	byLeader := map[int32]map[partition]string{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if part := (partition{t.TopicID, p.Partition}); missing[part] && p.Leader >= 0 && t.Topic != nil {
				if byLeader[p.Leader] == nil {
					byLeader[p.Leader] = map[partition]string{}
				}
				byLeader[p.Leader][part] = *t.Topic
				delete(missing, part)
			}
		}
	}
	m.update(func() {
		for broker := range byLeader {
			if m.sessions[broker] == nil && !m.draining {
				m.sessions[broker] = newSession(m.worker, broker)
				m.running.Go(m.sessions[broker].run)
			}
		}
		for broker, s := range m.sessions {
			s.want(byLeader[broker])
		}
	})
	return len(missing) == 0
}
