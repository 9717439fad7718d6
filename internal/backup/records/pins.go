package records

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// unpinTimeout is how long Close tries to remove pins, which lapse anyway.
const unpinTimeout = 2 * time.Second

// Cut is where a partition's part of a backup ends.
type Cut struct {
	view      backupmsg.View
	delivered []byte // for a staging partition, its target's cursor
}

// Start returns the offset at which the backup of the partition starts.
func (c Cut) Start() int64 { return c.view.Start }

// End returns the offset at which it ends.
func (c Cut) End() int64 { return c.view.End }

// Pin keeps retention and compaction from taking what Copy has yet to read, until a Copy up to a cut has
// succeeded. Call it before each attempt at a cut reads the state of groups and queues, so that the backup
// has the records which that state needs. It skips topics that have been deleted.
func (s *Session) Pin(ctx context.Context, ids []ID) error {
	views, err := s.pin(ctx, s.keep(ids), false)
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, v := range views {
		s.starts[id] = v.Start
	}
	return err
}

// Cut returns where the partitions end. Each end covers all that was acknowledged before the call. A
// staging partition must come with its target. If a topic has been deleted, the error is ErrCutLost.
func (s *Session) Cut(ctx context.Context, ids []ID) (map[ID]Cut, error) {
	// Staging partitions go first, so that a record which is released meanwhile is in its target.
	var staging, others []ID
	for _, id := range ids {
		if _, ok := delaymsg.Target(id.Topic); ok {
			staging = append(staging, id)
		} else {
			others = append(others, id)
		}
	}
	cuts, byName := make(map[ID]Cut, len(ids)), map[ID]backupmsg.View{}
	for _, turn := range [][]ID{staging, others} {
		views, err := s.pin(ctx, s.keep(turn), true)
		if err != nil {
			return nil, err
		}
		for _, id := range turn {
			v, ok := views[id]
			if !ok {
				return nil, fmt.Errorf("%s: %w: %w", id, ErrCutLost, ErrTopicDeleted)
			}
			byName[ID{Topic: id.Topic, Partition: id.Partition}] = v
			v.Delivered = nil
			s.mu.Lock()
			if start, pinned := s.starts[id]; pinned && v.Snapshot == nil {
				v.Start = min(v.Start, start)
			}
			s.mu.Unlock()
			cuts[id] = Cut{view: v}
		}
	}
	for _, id := range staging {
		if c := cuts[id]; c.view.Snapshot != nil {
			target, _ := delaymsg.Target(id.Topic)
			c.delivered = byName[ID{Topic: target, Partition: id.Partition}].Delivered[c.view.Snapshot.Source]
			cuts[id] = c
		}
	}
	return cuts, nil
}

// keep notes pins that hold what has not been copied, and returns them.
func (s *Session) keep(ids []ID) map[ID]int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	pins := make(map[ID]int64, len(ids))
	for _, id := range ids {
		pins[id] = 0
		// A compacted partition may have to be read again from its start.
		if p := s.copied[id]; len(p.Chunks) > 0 && p.Compaction == "" {
			pins[id] = p.Chunks[len(p.Chunks)-1].Last.Offset
		}
		s.pins[id] = pins[id]
		delete(s.unpin, id)
	}
	return pins
}

// release has a partition's pin removed soon.
func (s *Session) release(id ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.pins, id)
	s.unpin[id] = backupmsg.KeepNothing
}

// pin sets pins, trying through elections. The views lack the partitions whose topics have been deleted.
func (s *Session) pin(ctx context.Context, pins map[ID]int64, cut bool) (map[ID]backupmsg.View, error) {
	views, left := make(map[ID]backupmsg.View, len(pins)), maps.Clone(pins)
	err := retry(ctx, func(ctx context.Context) (worst error) {
		for id, answer := range s.sendPins(ctx, left, pinLife, cut) {
			if answer.err == nil {
				views[id] = answer.view
				delete(left, id)
			} else if worst == nil || severity(answer.err) > severity(worst) {
				worst = fmt.Errorf("%s: %w", id, answer.err)
			}
		}
		return worst
	})
	if errors.Is(err, ErrTopicDeleted) {
		for id := range left {
			s.release(id)
		}
		return views, nil
	}
	return views, err
}

// severity orders errors, so that topics count as deleted only once nothing else is wrong.
func severity(err error) int {
	switch {
	case isUnknownTopic(err):
		return 0
	case client.Transient(err):
		return 1
	}
	return 2
}

type pinAnswer struct {
	view backupmsg.View
	err  error
}

// sendPins asks all the leaders at the same time, once each.
func (s *Session) sendPins(ctx context.Context, pins map[ID]int64, life time.Duration, cut bool) map[ID]pinAnswer {
	answers, byLeader := make(map[ID]pinAnswer, len(pins)), map[int32][]ID{}
	unknown := map[[16]byte]error{} // spares a lookup for each partition of a deleted topic
	for id := range pins {
		node, err := int32(-1), unknown[id.TopicID]
		if err == nil {
			node, err = s.leader(ctx, id)
		}
		if err == nil {
			byLeader[node] = append(byLeader[node], id)
		} else if answers[id] = (pinAnswer{err: err}); isUnknownTopic(err) {
			unknown[id.TopicID] = err
		}
	}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for node, ids := range byLeader {
		for some := range slices.Chunk(ids, backupmsg.MaxPins) {
			req := &backupmsg.PinRequest{Owner: s.owner, LifeMillis: life.Milliseconds(), Cut: cut}
			for _, id := range some {
				req.Pins = append(req.Pins, backupmsg.Pin{PartitionID: id.onWire(), Keep: pins[id]})
			}
			asking.Go(func() {
				pinned, err := s.askPins(ctx, node, req)
				mu.Lock()
				defer mu.Unlock()
				for i, id := range some {
					if answers[id] = (pinAnswer{err: err}); err == nil {
						answers[id] = pinAnswer{pinned[i].View, refusal(pinned[i].Result)}
					}
					if answers[id].err != nil {
						s.forgetLeader(id)
					}
				}
			})
		}
	}
	asking.Wait()
	return answers
}

func (s *Session) askPins(ctx context.Context, node int32, req *backupmsg.PinRequest) ([]backupmsg.Pinned, error) {
	answer, err := s.cl.Broker(int(node)).Request(ctx, req)
	if err != nil {
		return nil, err
	}
	resp := answer.(*backupmsg.PinResponse)
	if err = refusal(resp.Result); err == nil && len(resp.Partitions) != len(req.Pins) {
		err = fmt.Errorf("broker %d answered for %d of %d partitions", node, len(resp.Partitions), len(req.Pins))
	}
	return resp.Partitions, err
}

// renewPins also brings the pins to new leaders. It ignores failures, since a read finds out whether
// anything was lost.
func (s *Session) renewPins(ctx context.Context) {
	for notify.Sleep(ctx, pinLife/6, nil) {
		s.mu.Lock()
		unpin := s.unpin
		s.unpin = map[ID]int64{}
		s.mu.Unlock()
		round, cancel := context.WithTimeout(ctx, pinLife/3)
		s.sendPins(round, unpin, 0, false)
		s.mu.Lock()
		pins := maps.Clone(s.pins) // with any that were set again meanwhile
		s.mu.Unlock()
		s.sendPins(round, pins, pinLife, false)
		cancel()
	}
}

// Close removes the session's pins. Call it before closing the client.
func (s *Session) Close() {
	s.stop()
	s.renewing.Wait()
	s.mu.Lock()
	unpin := maps.Clone(s.unpin)
	maps.Copy(unpin, s.pins)
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), unpinTimeout)
	defer cancel()
	s.sendPins(ctx, unpin, 0, false)
}
