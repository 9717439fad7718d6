package tiering

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/partition/remote"
)

const (
	// maxDeletedTopics limits the topics that one round removes.
	maxDeletedTopics = 4096
	// skipAfter is how many keys of a topic a scan passes over before it starts a new listing after
	// that topic. S3 lists 1,000 keys for each request.
	skipAfter = 1000
)

// topicScan is the last search for the objects of deleted topics.
type topicScan struct {
	cause  scanCause
	rescan time.Time
	// left counts the jobs of that search that have not succeeded.
	left *atomic.Int32
}

// scanCause changes whenever the store may hold a deleted topic that the last scan did not find.
type scanCause struct {
	term, claim uint64
	deleted     int64
}

// planTopics finds the deleted topics that still have objects, if this broker leads the controller.
// It goes by the store's keys, so it needs no record of deletions.
func (s *sweeper) planTopics(ctx context.Context) (jobs []job, err error) {
	cause := scanCause{s.leads(s.cfg.Controller.Image().Quorum().Group), s.owners.Version, s.deletedTopics.Load()}
	if last := s.topics; cause.term == 0 || cause == last.cause && last.left.Load() == 0 && time.Now().Before(last.rescan) {
		return nil, nil
	}
	unknown, err := s.unknownTopics(ctx)
	if err == nil && len(unknown) > 0 {
		err = s.confirm(ctx, s.owners)
	}
	if err != nil {
		return nil, fmt.Errorf("looking for deleted topics: %w", err)
	}
	left := new(atomic.Int32)
	if len(unknown) == maxDeletedTopics {
		left.Add(1)
	}
	for _, id := range slices.DeleteFunc(unknown, s.exists) {
		left.Add(1)
		jobs = append(jobs, func(ctx context.Context) error {
			if err := s.sweepTopic(ctx, id); err != nil {
				return fmt.Errorf("deleted topic %s: %w", id, err)
			}
			left.Add(-1)
			return nil
		})
	}
	s.topics = topicScan{cause, s.nextRescan(), left}
	return jobs, nil
}

func (s *sweeper) exists(id uuid.UUID) bool {
	_, ok := s.cfg.Controller.Image().TopicByID(id)
	return ok
}

// unknownTopics lists the topics that this broker's image lacks, and of which the cluster owns an object.
func (s *sweeper) unknownTopics(ctx context.Context) (unknown []uuid.UUID, err error) {
	var current uuid.UUID
	var decided bool // current needs no further look
	var passed int
	for after := ""; ; {
		from := after
		for object, err := range s.list(ctx, s.root, from) {
			if err != nil {
				return nil, err
			}
			key, ok := remote.ParseKey(object.Key)
			if !ok {
				continue
			}
			if key.Topic != current {
				current, decided, passed = key.Topic, s.exists(key.Topic), 0
			}
			if !decided && s.owns(key) {
				if decided, unknown = true, append(unknown, current); len(unknown) == maxDeletedTopics {
					return unknown, nil
				}
			}
			if passed++; decided && passed >= skipAfter {
				after = remote.TopicPrefix(key.Cluster, current) + "z" // partitions are numbers
				break
			}
		}
		if after == from {
			return unknown, nil
		}
	}
}

func (s *sweeper) sweepTopic(ctx context.Context, id uuid.UUID) error {
	bin := s.newBin()
	for object, err := range s.list(ctx, remote.TopicPrefix(s.cfg.Host.ClusterID(), id), "") {
		if key, ok := remote.ParseKey(object.Key); err == nil && ok && s.owns(key) {
			err = bin.add(ctx, object)
		}
		if err != nil {
			return err
		}
	}
	return bin.empty(ctx)
}
