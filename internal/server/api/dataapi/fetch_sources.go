package dataapi

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/partition"
)

// sourceBytes is about what a source takes in a sourceList, without its topic's name.
const sourceBytes = 320

var noOffsets = partition.Offsets{Start: -1, HighWatermark: -1, LastStable: -1}

// source is one partition of a fetch.
type source struct {
	ref   topicRef
	asked terms
	// reported is what a session last told its client. It is noOffsets at first and
	// after an error, so that the next answer is sent whatever it says.
	reported partition.Offsets
	reading
}

// terms is what a client asks of a partition.
type terms struct {
	Partition, CurrentLeaderEpoch, PartitionMaxBytes int32
	FetchOffset                                      int64
}

// reading is the part of a source that lasts for one request.
type reading struct {
	topic     string               // empty for an unknown id
	committed bool                 // it is read only to the last stable offset
	follower  bool                 // a follower may serve it
	partition *partition.Partition // nil, without an error, if its records are hidden
	countFrom int64                // the first offset that is not in fetch.counted

	err      error
	leader   *Leader // nil unless err points to one
	readFrom *int32  // another broker to read from, in place of records
	loading  bool    // its records are on their way from the object store
	offsets  partition.Offsets
	records  *partition.Records // nil if there are none
}

type partitionRef struct {
	topicRef
	index int32
}

// sourceList is the partitions of a request or a session, in the order of reading.
type sourceList struct {
	order []*source
	byRef map[partitionRef]*source
	bytes int
	peak  int // the most bytes that it has had room for, since neither order nor byRef shrinks
}

// add takes in a request's partitions. As in Kafka, one that is named twice
// keeps its first place and its last terms.
func (l *sourceList) add(req *kmsg.FetchRequest) {
	if l.byRef == nil {
		count := 0
		for _, t := range req.Topics {
			count += len(t.Partitions)
		}
		l.order, l.byRef = make([]*source, 0, count), make(map[partitionRef]*source, count)
		l.peak = count * sourceBytes
	}
	for _, t := range req.Topics {
		ref := topicRef{t.Topic, t.TopicID, req.Version >= fetchTopicIDs}
		for _, p := range t.Partitions {
			key := partitionRef{ref, p.Partition}
			s := l.byRef[key]
			if s == nil {
				s = &source{ref: ref, reported: noOffsets}
				l.order, l.byRef[key] = append(l.order, s), s
				l.bytes += sourceBytes + len(ref.name)
			}
			s.asked = terms{p.Partition, p.CurrentLeaderEpoch, p.PartitionMaxBytes, p.FetchOffset}
		}
	}
	l.peak = max(l.peak, l.bytes)
}

// forget drops the partitions that a request no longer wants.
func (l *sourceList) forget(req *kmsg.FetchRequest) {
	for _, t := range req.ForgottenTopics {
		for _, index := range t.Partitions {
			delete(l.byRef, partitionRef{topicRef{t.Topic, t.TopicID, req.Version >= fetchTopicIDs}, index})
		}
	}
	if len(l.byRef) == len(l.order) {
		return
	}
	l.order = slices.DeleteFunc(l.order, func(s *source) bool {
		forgotten := l.byRef[partitionRef{s.ref, s.asked.Partition}] == nil
		if forgotten {
			l.bytes -= sourceBytes + len(s.ref.name)
		}
		return forgotten
	})
}

// takeChanges ends an incremental fetch. It returns the partitions that have records, an error or
// changed offsets. Those that gave records go to the back of the list, so that all get their turn
// when a response cannot hold a batch from each.
func (l *sourceList) takeChanges() (news []*source) {
	var served []*source
	waiting := l.order[:0]
	for _, s := range l.order {
		now := partition.Offsets{Start: s.offsets.Start, HighWatermark: s.offsets.HighWatermark, LastStable: s.offsets.LastStable}
		if s.err != nil {
			now = noOffsets
		}
		if s.err != nil || s.records != nil || s.readFrom != nil || now != s.reported {
			news = append(news, new(*s))
		}
		if s.records != nil {
			served = append(served, s)
		} else {
			waiting = append(waiting, s)
		}
		s.reported, s.reading = now, reading{}
	}
	copy(l.order[len(waiting):], served)
	return news
}
