package store

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
)

// At either limit no new job id is taken until an old one has lapsed.
const (
	MaxQueueJobIDs = 500_000
	MaxShardJobIDs = 1_000_000
)

// JobID is the digest of a job's id.
type JobID [16]byte

// JobIDOf returns the digest of an id.
func JobIDOf(id []byte) JobID {
	sum := sha256.Sum256(id)
	return JobID(sum[:])
}

// MarshalText is shorter than JSON's form of an array.
func (id JobID) MarshalText() ([]byte, error) {
	return base64.RawStdEncoding.AppendEncode(nil, id[:]), nil
}

// UnmarshalText reads what MarshalText wrote.
func (id *JobID) UnmarshalText(text []byte) error {
	raw, err := base64.RawStdEncoding.AppendDecode(nil, text)
	if err != nil || len(raw) != len(id) {
		return errors.New("a job id is malformed")
	}
	*id = JobID(raw)
	return nil
}

// Take asks which of some records may run, and reserves their ids. It is safe to send again. The
// answer is a State with only Duplicate set.
type Take struct {
	Raft   uint64 `json:"raft"`
	Token  uint64 `json:"token"`
	Window int64  `json:"window"` // in milliseconds; it holds for the ids taken before, too
	Jobs   []Job  `json:"jobs"`
}

// Job is a record that has an id.
type Job struct {
	Offset int64 `json:"o"`
	ID     JobID `json:"i"`
}

// jobIDs are the ids that a group has taken, in all its partitions. An id is kept while its record
// is unfinished and for Window after that, so two runs of it are at least Window apart.
type jobIDs struct {
	Window int64                      `json:"window"`
	Open   map[uint64]map[int64]JobID `json:"open"` // by Partition.Raft and offset
	// Finished has each id and the time when it finished, oldest first. Its bytes are never changed,
	// so a snapshot can share them.
	Finished []byte `json:"finished,omitempty"`

	known map[JobID]struct{} // those in Open and in Finished
}

const finishedBytes = len(JobID{}) + 8

func (s *Store) take(g *group, now int64, t *Take) (*State, error) {
	st := g.States[t.Raft]
	if st == nil || st.Token != t.Token {
		return nil, ErrFenced
	}
	if g.JobIDs == nil {
		g.JobIDs = &jobIDs{Open: map[uint64]map[int64]JobID{}, known: map[JobID]struct{}{}}
	}
	ids := g.JobIDs
	ids.Window = t.Window
	s.lapse(ids, now)
	if s.jobIDs+len(t.Jobs) > MaxShardJobIDs {
		for _, other := range s.groups {
			s.lapse(other.JobIDs, now)
		}
	}
	if ids.Open[t.Raft] == nil {
		ids.Open[t.Raft] = map[int64]JobID{}
	}
	answer, open, frontier := new(State), ids.Open[t.Raft], st.Frontier()
	for _, job := range t.Jobs {
		_, known := ids.known[job.ID]
		// A record below the frontier may have finished already, and would then keep its id for ever.
		_, taken := open[job.Offset]
		taken = taken || job.Offset < frontier
		if !known && !taken {
			if len(ids.known) >= MaxQueueJobIDs || s.jobIDs >= MaxShardJobIDs {
				break
			}
			open[job.Offset], ids.known[job.ID] = job.ID, struct{}{}
			s.jobIDs++
		}
		answer.Duplicate = append(answer.Duplicate, known && !taken)
	}
	return answer, nil
}

// finishJobs starts the window of the ids whose records a write has finished.
func (s *Store) finishJobs(ids *jobIDs, now int64, w *Write) {
	if ids == nil {
		return
	}
	open := ids.Open[w.Raft]
	for _, r := range w.Runs {
		if !r.Done {
			continue
		}
		for _, offset := range within(open, r.Span) {
			id := open[offset]
			ids.Finished = binary.BigEndian.AppendUint64(append(ids.Finished, id[:]...), uint64(now))
			delete(open, offset)
		}
	}
	s.lapse(ids, now)
}

// within returns the keys of open that lie in a span, in order. It walks whichever is shorter.
func within(open map[int64]JobID, span window.Span) (offsets []int64) {
	if span.Len() <= int64(len(open)) {
		for offset := span.First; offset <= span.Last; offset++ {
			if _, ok := open[offset]; ok {
				offsets = append(offsets, offset)
			}
		}
		return offsets
	}
	for offset := range open {
		if span.First <= offset && offset <= span.Last {
			offsets = append(offsets, offset)
		}
	}
	slices.Sort(offsets)
	return offsets
}

// lapse drops the ids whose window is over.
func (s *Store) lapse(ids *jobIDs, now int64) {
	for ids != nil && len(ids.Finished) >= finishedBytes && int64(binary.BigEndian.Uint64(ids.Finished[len(JobID{}):]))+ids.Window <= now {
		delete(ids.known, JobID(ids.Finished))
		ids.Finished = ids.Finished[finishedBytes:]
		s.jobIDs--
	}
}

// freeJobIDs frees the ids of a partition's unfinished records, when its state is reset or deleted.
// With finishedToo, it also frees the ids that have finished, in whichever partition.
func (s *Store) freeJobIDs(g *group, raft uint64, finishedToo bool) {
	ids := g.JobIDs
	if ids == nil {
		return
	}
	for _, id := range ids.Open[raft] {
		delete(ids.known, id)
		s.jobIDs--
	}
	if delete(ids.Open, raft); finishedToo {
		s.lapse(ids, window.Never)
	}
	if len(ids.known) == 0 {
		g.JobIDs = nil
	}
}

func (ids *jobIDs) clone() *jobIDs {
	if ids == nil {
		return nil
	}
	own := &jobIDs{Window: ids.Window, Open: maps.Clone(ids.Open), Finished: ids.Finished}
	for raft, open := range own.Open {
		own.Open[raft] = maps.Clone(open)
	}
	return own
}

// index rebuilds known after a Restore, and returns its size.
func (ids *jobIDs) index() int {
	if ids == nil {
		return 0
	}
	ids.known = map[JobID]struct{}{}
	for _, open := range ids.Open {
		for _, id := range open {
			ids.known[id] = struct{}{}
		}
	}
	for rest := ids.Finished; len(rest) >= finishedBytes; rest = rest[finishedBytes:] {
		ids.known[JobID(rest)] = struct{}{}
	}
	return len(ids.known)
}
