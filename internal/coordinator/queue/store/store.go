// Package store is the replicated state of one shard of the queues. Every
// command is decided when it is applied, so a shard's leader keeps nothing else.
package store

import (
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// A shard that has reached either limit refuses new partitions, and keeps serving those it has.
const (
	MaxPartitions = 50_000
	maxRuns       = 1_000_000
	maxLargeRuns  = 8_000_000 // takes the place of maxRuns for a Command that is Large
)

// From crowdedRuns on, a shard asks its writers to keep to window.BaseOpen.
const crowdedRuns = 4_000_000

// Partition identifies a partition. One that is deleted and created again is a different one.
type Partition struct {
	Topic [16]byte `json:"topic"`
	Index int32    `json:"index"`
	Raft  uint64   `json:"raft"` // its Raft group, which alone identifies it
}

// State is a group's progress in one partition.
type State struct {
	Partition Partition `json:"partition"`
	// CreationIndex is the index of the command that created the state.
	CreationIndex uint64 `json:"born"`
	// Inherited is zero until a Leap.
	Inherited Inherited `json:"inherited,omitzero"`
	// Token is the fencing token that writes must carry. Its holder leads the partition in the
	// leader epoch Epoch.
	Token  uint64 `json:"token"`
	Epoch  int32  `json:"epoch"`
	Writes uint64 `json:"writes,omitempty"` // made with Token
	// LastUsed is the index of the last Open, Seek or Write, not counting a Write that only marks
	// dead letters as published.
	LastUsed uint64 `json:"used,omitempty"`
	window.Progress
	// Duplicate is set only in the answer to a Take. It has a verdict for each of the first jobs, and
	// stops short at a limit on ids.
	Duplicate []bool `json:"duplicate,omitempty"`
	// Crowded is set only in the answer to a Large Write, which is otherwise nil. See crowdedRuns.
	Crowded bool `json:"crowded,omitempty"`
}

// Inherited describes the dead letters that were numbered before the last Leap. The state may
// already have published them under its former CreationIndex.
type Inherited struct {
	CreationIndex uint64 `json:"born"`
	Through       int64  `json:"through"`
}

// Command has at most one of Open, Write, Take, Seek, Forget, Drop, Import and Leap.
type Command struct {
	// Group is bytes since JSON would change a name that is not UTF-8.
	Group []byte `json:"group"`
	// Incarnation is the group's. A higher one than is stored replaces all the group's state.
	Incarnation int64    `json:"life"`
	Open        *Open    `json:"open,omitempty"`
	Write       *Write   `json:"write,omitempty"`
	Take        *Take    `json:"take,omitempty"`
	Seek        []Seek   `json:"seek,omitempty"`
	Forget      []uint64 `json:"forget,omitempty"` // by Partition.Raft
	Drop        bool     `json:"drop,omitempty"`   // deletes all the group's state
	Import      *Import  `json:"import,omitempty"`
	// Seen makes Seek and Forget conditional: if any state that they name has a LastUsed above it,
	// nothing changes and the error is ErrUsed.
	Seen *uint64 `json:"seen,omitempty"`
	// Leap follows a recovery or a restore, after which the log may lack committed commands. It is
	// the time in Unix nanoseconds, and is added to every later index, so that no fencing token or
	// creation index is used twice. It applies to all groups.
	Leap uint64 `json:"leap,omitempty"`
	// Large is set from feature level 2, which has a higher limit on runs, and stores them packed.
	Large bool `json:"large,omitempty"`
	// Time is when the command's entry was appended, in Unix milliseconds.
	Time int64 `json:"-"`
}

// Seek sets the start offset, and forgets all delivery attempts. Unpublished dead letters stay.
type Seek struct {
	Partition Partition `json:"partition"`
	Start     int64     `json:"start"`
}

// Open issues a new fencing token, which fences earlier writers. It seeks only if there is no
// state yet.
type Open struct {
	Seek
	Epoch int32 `json:"epoch"`
	// IfExists makes no state, and returns nil if there is none.
	IfExists bool `json:"ifExists,omitempty"`
}

// Write is safe to send again: Number counts a token's writes from 1.
type Write struct {
	Raft   uint64 `json:"raft"`
	Token  uint64 `json:"token"`
	Number uint64 `json:"number"`
	window.Change
	// Packed, if it is set, takes the place of Change.Runs.
	Packed window.PackedRuns `json:"packed,omitempty"`
}

// ErrFenced refuses a writer that has been replaced.
var ErrFenced = kafkaerr.New(kerr.FencedStateEpoch, "the queue's state has another writer, or was reset")

// ErrUsed refuses a conditional Seek or Forget whose state has been used since it was read.
var ErrUsed = kafkaerr.New(kerr.NonEmptyGroup, "workers are using the queue")

type group struct {
	Name        []byte            `json:"name"`
	Incarnation int64             `json:"life"`
	States      map[uint64]*State `json:"states"`
	JobIDs      *jobIDs           `json:"jobIds,omitempty"`
}

// Store is safe for concurrent use, and its zero value is the initial state.
type Store struct {
	mu               sync.Mutex
	groups           map[string]*group
	byTopic          map[[16]byte]map[*State]*group // the same states, for Holds
	partitions, runs int
	jobIDs           int
	leap             uint64 // added to each index
}

// Apply carries out the command at an index. For Open it returns the state.
func (s *Store) Apply(index uint64, c Command) (*State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.Leap != 0 {
		s.leapTo(c.Leap, index)
		return nil, nil
	}
	index += s.leap
	name := string(c.Group)
	g := s.groups[name]
	if g != nil && c.Incarnation < g.Incarnation {
		return nil, ErrFenced
	}
	if g != nil && (c.Incarnation > g.Incarnation || c.Drop) {
		s.forget(g, slices.Collect(maps.Keys(g.States)))
	}
	if g == nil {
		if s.groups == nil {
			s.groups = map[string]*group{}
		}
		g = &group{Name: c.Group, States: map[uint64]*State{}}
		s.groups[name] = g
	}
	g.Incarnation = c.Incarnation
	defer func() {
		if len(g.States) == 0 {
			delete(s.groups, name)
		}
	}()
	switch {
	case c.Open != nil:
		return s.open(g, index, *c.Open, c.Large)
	case c.Write != nil:
		if c.Write.Packed != nil {
			unpacked := *c.Write
			unpacked.Runs, c.Write = unpacked.Packed, &unpacked
		}
		if err := s.write(g.States[c.Write.Raft], index, c.Write, c.Large); err != nil {
			return nil, err
		}
		if s.finishJobs(g.JobIDs, c.Time, c.Write); c.Large && s.runs >= crowdedRuns {
			return &State{Crowded: true}, nil
		}
		return nil, nil
	case c.Take != nil:
		return s.take(g, c.Time, c.Take)
	case c.Import != nil:
		return nil, s.load(g, index, c.Import)
	case g.usedSince(c):
		return nil, ErrUsed
	}
	if c.Seen != nil && len(c.Forget) > 0 { // an operator's reset, after which records may be read again
		s.lapse(g.JobIDs, window.Never)
	}
	s.forget(g, c.Forget)
	for _, seek := range c.Seek {
		st, err := s.find(g, index, seek, c.Large)
		if err != nil {
			return nil, err
		}
		s.freeJobIDs(g, seek.Partition.Raft, seek.Start < st.Frontier()) // records that are read again must run again
		s.runs -= st.Runs.Len()
		st.Start, st.Runs, st.Errors, st.Token, st.LastUsed = seek.Start, window.Runs{}, nil, index, index
	}
	return nil, nil
}

// leapTo fences all writers, and gives every state a new creation index. Lost commands may have
// numbered dead letters that were then published. Without a new index, the dead-letter partition
// would drop new letters with those numbers as duplicates.
func (s *Store) leapTo(leap, index uint64) {
	by := max(leap, s.leap+1) - s.leap
	s.leap += by
	for _, g := range s.groups {
		for _, st := range g.States {
			if st.LastUsed >= s.leap-by { // otherwise it has published nothing since the last leap
				st.Inherited = Inherited{st.CreationIndex, st.Published + int64(len(st.Letters))}
			}
			st.CreationIndex, st.Token = st.CreationIndex+by, index+s.leap
		}
	}
}

func (g *group) usedSince(c Command) bool {
	used := func(raft uint64) bool {
		return c.Seen != nil && g.States[raft] != nil && g.States[raft].LastUsed > *c.Seen
	}
	return slices.ContainsFunc(c.Forget, used) || slices.ContainsFunc(c.Seek, func(s Seek) bool { return used(s.Partition.Raft) })
}

func (s *Store) find(g *group, index uint64, orNew Seek, large bool) (*State, error) {
	st := g.States[orNew.Partition.Raft]
	if st != nil {
		return st, nil
	}
	if s.partitions >= MaxPartitions || s.runs >= maxLargeRuns || s.runs >= maxRuns && !large {
		return nil, kafkaerr.New(kerr.PolicyViolation, "the queue's shard is full, with %d partitions and %d runs of offsets", s.partitions, s.runs)
	}
	st = &State{Partition: orNew.Partition, CreationIndex: index, Progress: window.Progress{Start: orNew.Start}}
	g.States[orNew.Partition.Raft] = st
	s.add(g, st)
	return st, nil
}

// add counts and indexes one of g's states.
func (s *Store) add(g *group, st *State) {
	s.partitions, s.runs = s.partitions+1, s.runs+st.Runs.Len()
	if s.byTopic == nil {
		s.byTopic = map[[16]byte]map[*State]*group{}
	}
	if s.byTopic[st.Partition.Topic] == nil {
		s.byTopic[st.Partition.Topic] = map[*State]*group{}
	}
	s.byTopic[st.Partition.Topic][st] = g
}

func (s *Store) open(g *group, index uint64, o Open, large bool) (*State, error) {
	if o.IfExists && g.States[o.Partition.Raft] == nil {
		return nil, nil
	}
	st, err := s.find(g, index, o.Seek, large)
	if err != nil {
		return nil, err
	}
	if o.Epoch < st.Epoch {
		return nil, ErrFenced
	}
	st.Token, st.Epoch, st.Writes, st.LastUsed = index, o.Epoch, 0, index
	opened := *st
	opened.Progress = st.Clone()
	return &opened, nil
}

func (s *Store) write(st *State, index uint64, w *Write, large bool) error {
	if st == nil || st.Token != w.Token || w.Number > st.Writes+1 {
		return ErrFenced
	}
	if w.Number > st.Writes {
		s.runs -= st.Runs.Len()
		if st.Apply(w.Change); large {
			st.Runs.Pack()
		}
		s.runs += st.Runs.Len()
		st.Writes++
		if len(w.Runs) > 0 || w.Published == 0 {
			st.LastUsed = index
		}
	}
	return nil
}

func (s *Store) forget(g *group, partitions []uint64) {
	for _, raft := range partitions {
		if st := g.States[raft]; st != nil {
			s.partitions, s.runs = s.partitions-1, s.runs-st.Runs.Len()
			delete(g.States, raft)
			s.freeJobIDs(g, raft, len(g.States) == 0)
			if delete(s.byTopic[st.Partition.Topic], st); len(s.byTopic[st.Partition.Topic]) == 0 {
				delete(s.byTopic, st.Partition.Topic)
			}
		}
	}
}

// Freeze copies the state, and returns a function that encodes the copy. Equal states give
// equal bytes.
func (s *Store) Freeze() func() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	var groups []*group
	for _, name := range slices.Sorted(maps.Keys(s.groups)) {
		groups = append(groups, s.groups[name].clone())
	}
	var frozen any = groups
	if s.leap != 0 {
		frozen = snapshotWithLeap{s.leap, groups}
	}
	return func() []byte { return Encode(frozen) }
}

func (g group) clone() *group {
	g.States, g.JobIDs = maps.Clone(g.States), g.JobIDs.clone()
	for raft, st := range g.States {
		own := *st
		own.Progress = st.Clone()
		g.States[raft] = &own
	}
	return &g
}

// snapshotWithLeap takes the place of the bare list of groups after a Leap.
type snapshotWithLeap struct {
	Leap   uint64   `json:"leap"`
	Groups []*group `json:"groups"`
}

// Restore replaces the state with a snapshot's; an empty one is the initial
// state. On error nothing changes.
func (s *Store) Restore(snapshot []byte) error {
	var restored snapshotWithLeap
	var into any = &restored.Groups
	if len(snapshot) > 1 && snapshot[1] == '{' {
		into = &restored
	}
	if len(snapshot) > 0 {
		if err := DecodeExactly(snapshot, into); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.groups, s.byTopic, s.partitions, s.runs, s.leap = map[string]*group{}, nil, 0, 0, restored.Leap
	s.jobIDs = 0
	for _, g := range restored.Groups {
		s.jobIDs += g.JobIDs.index()
		s.groups[string(g.Name)] = g
		for _, st := range g.States {
			s.add(g, st)
		}
	}
	return nil
}
