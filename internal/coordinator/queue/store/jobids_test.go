package store_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
)

// jobShard drives a store as the leaders of groups' partitions would.
type jobShard struct {
	rapid.TB
	*store.Store
	index uint64
	now   int64
}

type jobLeader struct {
	*jobShard
	group               string
	raft, token, writes uint64
}

func (s *jobShard) apply(group string, c store.Command) *store.State {
	s.index++
	c.Group, c.Incarnation = []byte(group), 1
	var logged store.Command
	if err := store.DecodeExactly(store.Encode(c), &logged); err != nil {
		s.Fatal(err)
	}
	logged.Time = s.now
	state, err := s.Apply(s.index, logged)
	if err != nil {
		s.Fatal(err)
	}
	return state
}

func (s *jobShard) lead(group string, raft uint64) *jobLeader {
	state := s.apply(group, store.Command{Open: &store.Open{Seek: store.Seek{Partition: store.Partition{Raft: raft}}}})
	return &jobLeader{jobShard: s, group: group, raft: raft, token: state.Token}
}

const jobWindow = 10

func (l *jobLeader) take(jobs ...store.Job) []bool {
	return l.apply(l.group, store.Command{Take: &store.Take{Raft: l.raft, Token: l.token, Window: jobWindow, Jobs: jobs}}).Duplicate
}

func (l *jobLeader) finish(first, last int64) {
	l.writes++
	run := window.Run{Span: window.Span{First: first, Last: last}, Outcome: window.Outcome{Done: true}}
	l.apply(l.group, store.Command{Write: &store.Write{Raft: l.raft, Token: l.token, Number: l.writes, Change: window.Change{Runs: []window.Run{run}}}})
}

func TestJobIDsAgreeWithAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &jobShard{TB: t, Store: new(store.Store)}
		leaders := []*jobLeader{s.lead("g", 0), s.lead("g", 1)}
		next, open := []int64{0, 0}, []map[int64]string{{}, {}}
		freeAt := map[string]int64{}
		partition := rapid.IntRange(0, 1)
		t.Repeat(map[string]func(*rapid.T){
			"wait": func(t *rapid.T) { s.now += rapid.Int64Range(1, jobWindow).Draw(t, "ms") },
			"take": func(t *rapid.T) {
				p, id := partition.Draw(t, "partition"), strconv.Itoa(rapid.IntRange(0, 3).Draw(t, "id"))
				job, want := store.Job{Offset: next[p], ID: store.JobIDOf([]byte(id))}, freeAt[id] > s.now
				for range 2 { // as when the first answer is lost
					if got := leaders[p].take(job); !slices.Equal(got, []bool{want}) {
						t.Fatalf("duplicate: %v, want %v", got, want)
					}
				}
				if next[p]++; want {
					leaders[p].finish(job.Offset, job.Offset)
				} else {
					freeAt[id], open[p][job.Offset] = window.Never, id
				}
			},
			"finish": func(t *rapid.T) {
				p := partition.Draw(t, "partition")
				if next[p] == 0 {
					t.Skip()
				}
				first := rapid.Int64Range(0, next[p]-1).Draw(t, "first")
				last := rapid.Int64Range(first, next[p]-1).Draw(t, "last")
				leaders[p].finish(first, last)
				for offset, id := range open[p] {
					if first <= offset && offset <= last {
						freeAt[id] = s.now + jobWindow
						delete(open[p], offset)
					}
				}
			},
			"fail over": func(t *rapid.T) {
				p := partition.Draw(t, "partition")
				leaders[p] = s.lead("g", uint64(p))
				for offset, id := range open[p] {
					if leaders[p].take(store.Job{Offset: offset, ID: store.JobIDOf([]byte(id))})[0] {
						t.Fatalf("offset %d is its own duplicate", offset)
					}
				}
			},
			"seek back": func(t *rapid.T) {
				p := partition.Draw(t, "partition")
				if next[p] == 0 || len(open[p]) > 0 {
					t.Skip()
				}
				s.apply("g", store.Command{Seek: []store.Seek{{Partition: store.Partition{Raft: uint64(p)}}}})
				leaders[p], next[p] = s.lead("g", uint64(p)), 0
				maps.DeleteFunc(freeAt, func(_ string, at int64) bool { return at != window.Never })
			},
			"restart": func(t *rapid.T) {
				snapshot := s.Freeze()()
				s.Store = new(store.Store)
				if err := s.Restore(snapshot); err != nil || !bytes.Equal(s.Freeze()(), snapshot) {
					t.Fatalf("%s came back as %s, %v", snapshot, s.Freeze()(), err)
				}
			},
		})
	})
}

func TestAtItsLimitAShardTakesNoNewJobID(t *testing.T) {
	s := &jobShard{TB: t, Store: new(store.Store)}
	jobs := make([]store.Job, store.MaxQueueJobIDs+1)
	for i := range jobs {
		jobs[i] = store.Job{Offset: int64(i), ID: store.JobID{byte(i), byte(i >> 8), byte(i >> 16)}}
	}
	var leaders []*jobLeader
	for i := range store.MaxShardJobIDs / store.MaxQueueJobIDs {
		l := s.lead(fmt.Sprint(i), 0)
		s.index++
		// Not through JSON, which would take seconds.
		answer, err := s.Apply(s.index, store.Command{Group: []byte(l.group), Incarnation: 1, Take: &store.Take{Token: l.token, Window: jobWindow, Jobs: jobs}})
		if err != nil || len(answer.Duplicate) != store.MaxQueueJobIDs {
			t.Fatalf("a queue took %d ids, %v", len(answer.Duplicate), err)
		}
		leaders = append(leaders, l)
	}
	if got := leaders[0].take(store.Job{Offset: 1 << 30, ID: jobs[0].ID}); !slices.Equal(got, []bool{true}) {
		t.Errorf("a full queue says %v of a duplicate", got)
	}
	late := s.lead("late", 0)
	leaders[0].finish(0, 0)
	for now, want := range []int{0, 1} {
		if s.now = jobWindow - 1 + int64(now); len(late.take(jobs[:2]...)) != want {
			t.Errorf("at %d, the shard did not have room for %d ids", s.now, want)
		}
	}
	s.apply(leaders[1].group, store.Command{Drop: true})
	if got := late.take(jobs[:2]...); len(got) != 2 {
		t.Errorf("a deleted queue's ids left room for %d", len(got))
	}
}
