package store

import (
	"maps"
	"slices"
)

// staged is an offset in a transaction that has not ended.
type staged struct {
	producer int64
	began    int64
	Offset
}

// stagedTopic holds each partition's staged offsets in log order, at most one per producer. An
// offset that takes effect drops those staged before it, so the offset sent last wins, in
// whichever order the transactions end.
type stagedTopic struct {
	id      [16]byte
	offsets map[int32][]staged
}

// Stage holds a Commit back until its producer's transaction ends.
type Stage struct {
	Producer int64
	// Began is above the decision of the producer's earlier transactions, and
	// below this one's.
	Began int64
	Commit
}

func (*Stage) kind() kind { return kindStage }

func (r *Stage) fields(c *coder) {
	integer(c, &r.Producer)
	integer(c, &r.Began)
	r.Commit.fields(c)
}

func (r *Stage) apply(s *state) {
	s.metadataVersion = max(s.metadataVersion, r.MetadataVersion)
	g := s.create(r.Group)
	for _, t := range r.Topics {
		s.unstageOlderTopic(g, t.Topic)
		for _, o := range t.Offsets {
			s.unstage(g, t.Name, o.Partition, func(old staged) bool { return old.producer == r.Producer })
			if g.staged[t.Name].offsets == nil {
				g.staged[t.Name] = stagedTopic{t.ID, map[int32][]staged{}}
				s.offsetBytes += topicOverhead + len(t.Name)
			}
			offsets := g.staged[t.Name].offsets
			offsets[o.Partition] = append(offsets[o.Partition], staged{r.Producer, r.Began, o})
			s.offsetBytes += o.size()
			s.countStaged(r.Producer, g, 1)
		}
	}
}

// EndTransaction commits or drops the offsets that a producer staged before the given decision. So
// a late or repeated marker does not affect the producer's next transaction.
type EndTransaction struct {
	Producer int64
	Decision int64
	Commit   bool
}

func (*EndTransaction) kind() kind { return kindEndTransaction }

func (r *EndTransaction) fields(c *coder) {
	integer(c, &r.Producer)
	integer(c, &r.Decision)
	c.bool(&r.Commit)
}

func (r *EndTransaction) apply(s *state) {
	ends := func(o staged) bool { return o.producer == r.Producer && o.began < r.Decision }
	for g := range s.staging[r.Producer] {
		for name, t := range g.staged {
			for partition, offsets := range t.offsets {
				last := slices.IndexFunc(offsets, ends)
				if last < 0 || !r.Commit {
					s.unstage(g, name, partition, ends)
					continue
				}
				s.putOffset(g, Topic{name, t.id}, offsets[last].Offset)
				s.unstage(g, name, partition, func(staged) bool { last--; return last >= -1 })
			}
		}
	}
}

func everyStaged(staged) bool { return true }

// unstage calls drop once for each of a partition's staged offsets, in order, and removes those
// for which it returns true.
func (s *state) unstage(g *groupState, topic string, partition int32, drop func(staged) bool) {
	offsets := g.staged[topic].offsets
	if offsets[partition] == nil {
		return
	}
	var kept []staged
	for _, o := range offsets[partition] {
		if drop(o) {
			s.offsetBytes -= o.size()
			s.countStaged(o.producer, g, -1)
		} else {
			kept = append(kept, o)
		}
	}
	if offsets[partition] = kept; kept == nil {
		delete(offsets, partition)
	}
	if len(offsets) == 0 {
		delete(g.staged, topic)
		s.offsetBytes -= topicOverhead + len(topic)
	}
}

func (s *state) unstageTopic(g *groupState, topic string) {
	for partition := range g.staged[topic].offsets {
		s.unstage(g, topic, partition, everyStaged)
	}
}

// unstageOlderTopic drops what was staged for an earlier topic of the same name.
func (s *state) unstageOlderTopic(g *groupState, topic Topic) {
	if g.staged[topic.Name].id != topic.ID {
		s.unstageTopic(g, topic.Name)
	}
}

func (s *state) countStaged(producer int64, g *groupState, change int) {
	if s.staging == nil {
		s.staging = map[int64]map[*groupState]int{}
	}
	if s.staging[producer] == nil {
		s.staging[producer] = map[*groupState]int{}
	}
	groups := s.staging[producer]
	if groups[g] += change; groups[g] == 0 {
		delete(groups, g)
	}
	if len(groups) == 0 {
		delete(s.staging, producer)
	}
}

// stages returns the records that rebuild a group's staged offsets.
func (g *groupState) stages(group string) (records []*Stage) {
	for _, name := range slices.Sorted(maps.Keys(g.staged)) {
		t := g.staged[name]
		var run *Stage
		for _, partition := range slices.Sorted(maps.Keys(t.offsets)) {
			for _, o := range t.offsets[partition] {
				if run == nil || run.Producer != o.producer || run.Began != o.began {
					run = &Stage{o.producer, o.began, Commit{Group: group, Topics: []TopicOffsets{{Topic: Topic{name, t.id}}}}}
					records = append(records, run)
				}
				run.Topics[0].Offsets = append(run.Topics[0].Offsets, o.Offset)
			}
		}
	}
	return records
}

// Unstable returns the partitions in which an open transaction may yet move a
// group's offset, sorted.
func (s *Store) Unstable(group string) map[Topic][]int32 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	unstable := map[Topic][]int32{}
	if g := s.groups[group]; g != nil {
		for name, t := range g.staged {
			unstable[Topic{name, t.id}] = slices.Sorted(maps.Keys(t.offsets))
		}
	}
	return unstable
}

// FitsStaged is Fits for a Stage. Offsets that only replace a group's existing ones may be staged
// up to twice the limit, so that a full shard does not stop a running pipeline.
func (s *Store) FitsStaged(c *Commit, limit int) bool {
	growth := 0
	for _, t := range c.Topics {
		growth += topicOverhead + len(t.Name)
		for _, o := range t.Offsets {
			growth += o.size()
		}
	}
	fits := s.Fits(c, limit)
	s.mu.RLock()
	defer s.mu.RUnlock()
	return fits && s.offsetBytes+growth <= 2*limit
}
