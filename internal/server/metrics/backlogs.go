package metrics

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group"
	"github.com/raftwood/raftwood/internal/coordinator/group/managed"
)

const (
	// maxBacklogs is how many lags a broker reports, and how many queue depths.
	maxBacklogs = 2000
	// backlogTimeout bounds the part of a scrape that depends on other brokers.
	backlogTimeout = 3 * time.Second
)

type subscription struct{ group, topic string }

func (a subscription) compare(b subscription) int {
	return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.topic, b.topic))
}

// A backlog is what a group has yet to do in a topic. One that is unknown in any
// partition is left out, since a smaller number would reassure falsely.
type backlog struct {
	records, inFlight, dead, lost, held int64
	outstanding, redriven, duplicates   int64
	unknown                             bool
}

type backlogs map[subscription]backlog

// backlogs reports on the groups that this broker coordinates.
func (s scrape) backlogs() {
	ctx, cancel := context.WithTimeout(context.Background(), backlogTimeout)
	defer cancel()
	var consumers, queues []string
	for _, g := range s.Groups.List() {
		if g.Type == string(managed.Share) {
			queues = append(queues, g.Group)
		} else {
			consumers = append(consumers, g.Group)
		}
	}
	var lags backlogs
	var byPartition partitionLags
	var measuring sync.WaitGroup
	measuring.Go(func() { lags = s.lags(ctx, consumers, &byPartition) })
	depths := s.depths(ctx, queues)
	measuring.Wait()

	omitted := lags.report(func(b backlog, labels ...string) { s.put(consumerLag, float64(b.records), labels...) })
	omitted += depths.report(func(b backlog, labels ...string) {
		s.put(queueDepth, float64(b.records), labels...)
		s.put(queueInFlight, float64(b.inFlight), labels...)
		s.put(queueDead, float64(b.dead), labels...)
		s.put(queueOutstanding, float64(b.outstanding), labels...)
		s.put(queueRedriven, float64(b.redriven), labels...)
		s.put(queueLost, float64(b.lost), labels...)
		s.put(queueDuplicates, float64(b.duplicates), labels...)
		s.put(queueHeld, float64(b.held), labels...)
	})
	s.put(omittedBacklogs, float64(omitted))

	byPartition.trim()
	for _, lag := range byPartition.kept {
		s.put(consumerPartitionLag, float64(lag.records), groupLabel(lag.group), lag.topic, strconv.Itoa(lag.partition))
	}
	s.put(omittedPartitionLags, float64(byPartition.omitted))
}

// report passes the largest backlogs that are known to put, and counts the others.
func (all backlogs) report(put func(b backlog, labels ...string)) (omitted int) {
	omitted = len(all)
	for sub, b := range all {
		if b.unknown {
			delete(all, sub)
		}
	}
	shown, _ := largest(all, maxBacklogs, func(b backlog) int64 { return b.records }, subscription.compare)
	for _, sub := range shown {
		put(all[sub], groupLabel(sub.group), sub.topic)
	}
	return omitted - len(shown)
}

// groupLabel quotes an id that is not UTF-8, which would fail the whole scrape,
// and one that could be taken for such a quotation.
func groupLabel(id string) string {
	if !utf8.ValidString(id) || strings.HasPrefix(id, `"`) {
		return strconv.Quote(id)
	}
	return id
}

// lags counts a partition without a commit from its start, if the group has a
// commit elsewhere in the topic. It also adds each partition's lag to byPartition.
func (s scrape) lags(ctx context.Context, groups []string, byPartition *partitionLags) backlogs {
	all := backlogs{}
	if len(groups) == 0 {
		return all
	}
	led := s.bounds(ctx)
	reader := s.Groups.NewReader()
	for _, id := range groups {
		topics, err := reader.Offsets(ctx, group.FetchRequest{Group: id})
		if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			all[subscription{group: id}] = backlog{unknown: true}
		}
		for _, commits := range topics {
			t, exists := s.image.TopicByID(commits.ID)
			if !exists || t.Internal {
				continue
			}
			committed := make(map[int32]int64, len(commits.Offsets))
			for _, o := range commits.Offsets {
				committed[o.Partition] = o.Offset
			}
			var b backlog
			for i, p := range t.Partitions {
				at, known := led[p.Group]
				if !known {
					b.unknown = true
					byPartition.omitted++
					continue
				}
				lag := max(at.End-max(at.Start, committed[int32(i)]), 0)
				b.records += lag
				byPartition.add(partitionLag{subscription{id, t.Name}, i, lag})
			}
			all[subscription{id, t.Name}] = b
		}
	}
	return all
}

func (s scrape) depths(ctx context.Context, groups []string) backlogs {
	all := backlogs{}
	for _, id := range groups {
		partitions, err := s.Queues.Describe(ctx, id, nil)
		if err != nil {
			all[subscription{group: id}] = backlog{unknown: true}
			continue
		}
		for _, p := range partitions {
			if t, exists := s.image.TopicByID(p.Topic); exists {
				b := all[subscription{id, t.Name}]
				all[subscription{id, t.Name}] = backlog{
					b.records + p.Lag, b.inFlight + p.InFlight, b.dead + p.Dead, b.lost + p.Lost, b.held + p.Held,
					b.outstanding + p.Outstanding(), b.redriven + p.Redriven, b.duplicates + p.Duplicates, b.unknown || p.Lag < 0,
				}
			}
		}
	}
	return all
}
