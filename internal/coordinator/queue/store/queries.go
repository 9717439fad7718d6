package store

import (
	"cmp"
	"maps"
	"slices"
)

// Claim is a writer's token for a partition, which is named by Partition.Raft.
type Claim struct{ Raft, Token uint64 }

// Fenced returns the positions of the claims with which a Write would be refused.
func (s *Store) Fenced(name string, claims []Claim) (fenced []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[name]
	for i, c := range claims {
		if g == nil || g.States[c.Raft] == nil || g.States[c.Raft].Token != c.Token {
			fenced = append(fenced, i)
		}
	}
	return fenced
}

// CreationIndex returns that of a group's state in a partition, or 0 if there is no such state.
func (s *Store) CreationIndex(name string, raft uint64) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.groups[name]; g != nil && g.States[raft] != nil {
		return g.States[raft].CreationIndex
	}
	return 0
}

// Summary is a State in numbers.
type Summary struct {
	Partition                               Partition
	Epoch                                   int32
	Start, Done, Retrying, Dead, Owed, Lost int64
	Frontier, Duplicates                    int64  `json:",omitempty"`
	LettersBack                             int64  // how far before Start the first unpublished dead letter lies
	CreationIndex                           uint64 `json:"Born"`
	LastUsed                                uint64 `json:"Used"`
	Dropped                                 int64  `json:",omitempty"` // the dead records that get no letter
	Lineage                                 uint64 `json:",omitempty"` // like CreationIndex, but a Leap does not change it
}

// Groups returns the names of the groups that have state.
func (s *Store) Groups() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.groups))
}

// Incarnation returns that of the group whose state is stored, or 0.
func (s *Store) Incarnation(name string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.groups[name]; g != nil {
		return g.Incarnation
	}
	return 0
}

// Summarize returns a group's incarnation and its partitions. now is in Unix milliseconds.
func (s *Store) Summarize(name string, now int64) (incarnation int64, all []Summary) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.groups[name]
	if g == nil {
		return 0, nil
	}
	for _, st := range g.States {
		done, retrying := st.Count(now)
		all = append(all, Summary{
			Partition: st.Partition, Epoch: st.Epoch, Start: st.Start, Done: done, Retrying: retrying, Dead: st.Dead,
			Owed: int64(len(st.Letters)), Lost: st.Lost, LettersBack: st.Start - st.needed(), CreationIndex: st.CreationIndex, LastUsed: st.LastUsed,
			Frontier: st.Frontier(), Duplicates: st.Duplicates,
			Dropped: st.Dead - st.Published - int64(len(st.Letters)), Lineage: st.CreationIndex - s.leap,
		})
	}
	slices.SortFunc(all, func(a, b Summary) int { return cmp.Compare(a.Partition.Raft, b.Partition.Raft) })
	return g.Incarnation, all
}

// Holds says which records of a topic one group still needs, by partition. A partition in which
// the group has no state yet is left out. The zero Hold is right for it, since the group may need
// every record.
type Holds struct {
	Group      []byte         `json:"group"`
	Partitions map[int32]Hold `json:"partitions"`
}

// Hold is what a group needs of one partition. Start is its first unfinished offset. Needed is
// lower if an earlier record has yet to be published as a dead letter.
type Hold struct {
	Start  int64 `json:"s"`
	Needed int64 `json:"n"`
}

// Holds returns the holds of every group that has state in a topic.
func (s *Store) Holds(topic [16]byte) (all []Holds) {
	s.mu.Lock()
	defer s.mu.Unlock()
	byGroup := map[*group]map[int32]Hold{}
	for st, g := range s.byTopic[topic] {
		if byGroup[g] == nil {
			byGroup[g] = map[int32]Hold{}
			all = append(all, Holds{g.Name, byGroup[g]})
		}
		byGroup[g][st.Partition.Index] = Hold{st.Start, st.needed()}
	}
	return all
}

func (st *State) needed() int64 {
	first := st.Start
	for _, l := range st.Letters {
		first = min(first, l.Offset)
	}
	return first
}
