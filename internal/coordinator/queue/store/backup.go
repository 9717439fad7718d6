package store

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// Exported is all of a group's state at one moment.
type Exported struct {
	Name        string
	Incarnation int64
	States      []ExportedState // by Partition.Raft
	JobIDWindow int64
	Finished    []FinishedJob // oldest first
}

// ExportedState is a group's state in one partition.
type ExportedState struct {
	Partition Partition
	window.Progress
	Lineage uint64 // as in Summary
	Open    []Job  // ascending
}

// FinishedJob is an id whose record finished at Time, in Unix milliseconds.
type FinishedJob struct {
	ID   JobID `json:"i"`
	Time int64 `json:"t"`
}

// Import loads a part of a backup. It needs feature level 2, and is safe to send again.
type Import struct {
	States      []ImportedState `json:"states"`
	JobIDWindow int64           `json:"window,omitempty"`
	Finished    []FinishedJob   `json:"finished,omitempty"`
}

// ImportedState adds to a group's state in a partition. With Reset it first replaces that state.
type ImportedState struct {
	Partition Partition           `json:"partition"`
	Reset     *window.Progress    `json:"reset,omitempty"` // only its numbers count
	Runs      window.PackedRuns   `json:"runs,omitempty"`
	Errors    map[int64][]byte    `json:"errors,omitempty"`
	Letters   []window.DeadLetter `json:"letters,omitempty"`
	Open      []Job               `json:"open,omitempty"`
}

// Export returns every group, by name. It holds the lock only to copy them.
func (s *Store) Export() (all []Exported) {
	s.mu.Lock()
	leap, groups := s.leap, make([]*group, 0, len(s.groups))
	for _, name := range slices.Sorted(maps.Keys(s.groups)) {
		groups = append(groups, s.groups[name].clone())
	}
	s.mu.Unlock()
	for _, g := range groups {
		ids := cmp.Or(g.JobIDs, new(jobIDs))
		out := Exported{Name: string(g.Name), Incarnation: g.Incarnation, JobIDWindow: ids.Window}
		for entry := range slices.Chunk(ids.Finished, finishedBytes) {
			out.Finished = append(out.Finished, FinishedJob{JobID(entry), int64(binary.BigEndian.Uint64(entry[len(JobID{}):]))})
		}
		for _, raft := range slices.Sorted(maps.Keys(g.States)) {
			st := g.States[raft]
			state := ExportedState{Partition: st.Partition, Progress: st.Progress, Lineage: st.CreationIndex - leap}
			for _, offset := range slices.Sorted(maps.Keys(ids.Open[raft])) {
				state.Open = append(state.Open, Job{offset, ids.Open[raft][offset]})
			}
			out.States = append(out.States, state)
		}
		all = append(all, out)
	}
	return all
}

func (s *Store) load(g *group, index uint64, in *Import) error {
	for _, part := range in.States {
		if part.Reset == nil && g.States[part.Partition.Raft] == nil {
			return kafkaerr.New(kerr.InvalidRequest, "the queue's state was deleted during its restore")
		}
		st, err := s.find(g, index, Seek{Partition: part.Partition}, true)
		if err != nil {
			return err
		}
		s.runs -= st.Runs.Len()
		if p := part.Reset; p != nil {
			s.freeJobIDs(g, part.Partition.Raft, false)
			st.Progress = window.Progress{Start: p.Start, Dead: p.Dead, Lost: p.Lost, Duplicates: p.Duplicates, Published: p.Published}
		}
		st.Apply(window.Change{Runs: part.Runs, Errors: part.Errors, Letters: newLetters(st.Letters, part.Letters)})
		st.Runs.Pack()
		s.runs += st.Runs.Len()
		st.Token, st.LastUsed = index, index
		for _, job := range part.Open {
			if g.JobIDs != nil && g.JobIDs.isOpen(part.Partition.Raft, job.Offset) || !s.admitJobID(g, job.ID, in.JobIDWindow) {
				continue
			}
			if g.JobIDs.Open[part.Partition.Raft] == nil {
				g.JobIDs.Open[part.Partition.Raft] = map[int64]JobID{}
			}
			g.JobIDs.Open[part.Partition.Raft][job.Offset] = job.ID
		}
	}
	for _, job := range in.Finished {
		if s.admitJobID(g, job.ID, in.JobIDWindow) {
			g.JobIDs.Finished = binary.BigEndian.AppendUint64(append(g.JobIDs.Finished, job.ID[:]...), uint64(job.Time))
		}
	}
	return nil
}

// newLetters leaves out those that an earlier try of the same command has added.
func newLetters(have, letters []window.DeadLetter) []window.DeadLetter {
	known := make(map[int64]bool, len(have))
	for _, l := range have {
		known[l.Offset] = true
	}
	return slices.DeleteFunc(slices.Clone(letters), func(l window.DeadLetter) bool { return known[l.Offset] })
}

func (ids *jobIDs) isOpen(raft uint64, offset int64) bool {
	_, open := ids.Open[raft][offset]
	return open
}

// admitJobID counts an id that the caller then stores. It is false if the id is known, or at a limit,
// where leaving it out can only let a job run again.
func (s *Store) admitJobID(g *group, id JobID, window int64) bool {
	if g.JobIDs == nil {
		g.JobIDs = &jobIDs{Window: window, Open: map[uint64]map[int64]JobID{}, known: map[JobID]struct{}{}}
	}
	if _, known := g.JobIDs.known[id]; known || len(g.JobIDs.known) >= MaxQueueJobIDs || s.jobIDs >= MaxShardJobIDs {
		return false
	}
	g.JobIDs.known[id] = struct{}{}
	s.jobIDs++
	return true
}
