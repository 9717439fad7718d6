package tiering

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/replication"
)

// progress is how far this broker has swept a partition. Keys sort by their last offset, and garbage
// appears at the two ends of the log, so a sweep lists only what the ends have passed since the last.
type progress struct {
	swept  outline
	start  int64
	rescan time.Time
	// head is the last key that was found to end by the log start, and tail by the catalog's end.
	head, tail string
}

// outline changes whenever a partition may have new garbage. While it stays, a sweep costs no request.
type outline struct {
	term                     uint64
	tiered                   bool
	localStart, end, objects int64
}

// planPartitions takes a census of each partition that this broker leads, unless it is unchanged.
func (s *sweeper) planPartitions(ctx context.Context) (jobs []job) {
	ctx, cancel := context.WithTimeout(ctx, max(callTimeout, s.cfg.Grace))
	defer cancel()
	held := map[replication.GroupID]*progress{}
	for _, t := range s.cfg.Controller.Image().Topics() {
		for i, placed := range t.Partitions {
			if !mayHaveObjects(t) || !placed.Holds(s.cfg.Host.ID()) {
				continue
			}
			at := s.partitions[placed.Group]
			if at == nil || time.Now().After(at.rescan) {
				at = &progress{rescan: s.nextRescan()}
			}
			held[placed.Group] = at
			if job := s.planPartition(ctx, t, int32(i), at); job != nil {
				jobs = append(jobs, job)
			}
		}
	}
	s.partitions = held
	return jobs
}

func (s *sweeper) planPartition(ctx context.Context, t *controller.Topic, index int32, at *progress) job {
	term := s.leads(t.Partitions[index].Group)
	p, err := s.find(t.Name, index)
	if term == 0 || err != nil {
		return nil
	}
	// find goes by name, so it may have returned a partition of a newer topic.
	if found, ok := s.cfg.Controller.Image().Topic(t.Name); !ok || found.ID != t.ID {
		return nil
	}
	status := p.TierStatus()
	now := outline{term: term, tiered: t.Tiered, end: status.End, objects: status.Objects}
	if t.Tiered { // an object may have come and gone since the last round
		now.localStart = status.LocalStart
	}
	if now == at.swept {
		return nil
	}
	census, err := p.Census(ctx)
	if err != nil { // the next leader sweeps it
		return nil
	}
	prefix := remote.Prefix(s.cfg.Host.ClusterID(), t.ID, index)
	return func(ctx context.Context) error {
		next := *at
		if now.end < at.swept.end || now.tiered != at.swept.tiered {
			next.tail = "" // turning tiering off also drops the objects between the two ends
		}
		if err := s.sweepPartition(ctx, prefix, census, &next); err != nil {
			return fmt.Errorf("partition %s-%d: %w", t.Name, index, err)
		}
		next.swept, next.start = now, census.Start
		*at = next
		return nil
	}
}

func (s *sweeper) sweepPartition(ctx context.Context, prefix string, census *remote.Census, at *progress) error {
	bin := s.newBin()
	// sweep goes through the keys after one. With headOnly it stops at the first above the log start.
	sweep := func(after string, headOnly bool) error {
		for object, err := range s.list(ctx, prefix, after) {
			if err != nil {
				return err
			}
			key, ok := remote.ParseKey(object.Key)
			if !ok {
				continue
			}
			if key.Name.End <= census.Start {
				at.head = object.Key
			} else if headOnly {
				break
			}
			if key.Name.End <= census.End {
				at.tail = max(at.tail, object.Key)
			}
			if !s.owns(key) {
				continue
			}
			garbage, err := census.Garbage(ctx, key.Name)
			if garbage && err == nil {
				err = bin.add(ctx, object)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	var err error
	if census.Start > at.start && at.tail > at.head {
		err = sweep(at.head, true)
	}
	if err == nil {
		err = sweep(max(at.head, at.tail), false)
	}
	// An index page that cannot be read must not keep the garbage before it for ever.
	return cmp.Or(bin.empty(ctx), err)
}
