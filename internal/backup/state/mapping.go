package state

import (
	"math"
	"slices"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
)

// pieceBytes bounds each list in a piece of a group or a queue, so that the piece fits into a request.
const pieceBytes = requestBytes / 8

// mapping turns a backup's groups, queues and ledgers into what to import. It gives them the new
// topics' ids, keeps their offsets within the records, and leaves out the topics that are Done.
type mapping struct {
	targets map[uuid.UUID]Target // by the id in the backup
	end     func(topic string, partition int32) int64
}

func newMapping(s *Snapshot, targets []Target, end func(string, int32) int64) mapping {
	ids := map[string]uuid.UUID{}
	for _, t := range s.Topics {
		ids[t.Name] = t.ID
	}
	m := mapping{map[uuid.UUID]Target{}, end}
	for _, t := range targets {
		m.targets[ids[t.From]] = t
	}
	return m
}

// find returns a partition as it is now called, and its end.
func (m mapping) find(p statemsg.Partition) (_ statemsg.Partition, end int64, ok bool) {
	t, ok := m.targets[p.Topic]
	if !ok || p.Index < 0 || p.Index >= t.Partitions {
		return p, 0, false
	}
	return statemsg.Partition{Topic: t.ID, Index: p.Index}, m.end(t.From, p.Index), true
}

// findMarked is find for a partition that clients cannot use yet.
func (m mapping) findMarked(p statemsg.Partition) (statemsg.Partition, int64, bool) {
	now, end, ok := m.find(p)
	return now, end, ok && !m.targets[p.Topic].Done
}

func (m mapping) groups(groups []statemsg.Group) (pieces []statemsg.Group) {
	for _, g := range groups {
		if g.Share {
			pieces = append(pieces, statemsg.Group{Name: g.Name, Share: true})
		}
		var offsets []statemsg.Offset
		for _, o := range g.Offsets {
			if now, end, ok := m.findMarked(o.Partition); ok {
				offsets = append(offsets, statemsg.Offset{Partition: now, Offset: min(o.Offset, end), Metadata: o.Metadata})
			}
		}
		for _, part := range splitList(offsets) {
			pieces = append(pieces, statemsg.Group{Name: g.Name, Offsets: part})
		}
	}
	return pieces
}

func splitList[T any](list []T) [][]T { return split(list, pieceBytes, math.MaxInt) }

func (m mapping) queues(queues []statemsg.Queue) (pieces []statemsg.Queue) {
	for _, q := range queues {
		var partitions []statemsg.Progress
		for _, p := range m.withUnstarted(q.Partitions) {
			if now, end, ok := m.findMarked(p.Partition); ok {
				p.Partition = now
				partitions = append(partitions, splitProgress(clampProgress(p, end))...)
			}
		}
		if len(partitions) == 0 {
			continue
		}
		for _, part := range splitList(partitions) {
			pieces = append(pieces, statemsg.Queue{Name: q.Name, JobIDWindow: q.JobIDWindow, Partitions: part})
		}
		// A broker takes finished ids only together with a partition that is being restored.
		anchor := []statemsg.Progress{{Partition: partitions[0].Partition, Continues: true}}
		for _, part := range splitList(q.FinishedJobs) {
			pieces = append(pieces, statemsg.Queue{Name: q.Name, JobIDWindow: q.JobIDWindow, Partitions: anchor, FinishedJobs: part})
		}
	}
	return pieces
}

// withUnstarted adds the partitions that a queue has not started in, of the topics that it reads.
// It begins at their first record. A restored topic does not show which of its partitions were added
// later, so the queue would otherwise take those for new to it, and skip their jobs.
func (m mapping) withUnstarted(partitions []statemsg.Progress) []statemsg.Progress {
	started, filled := map[statemsg.Partition]bool{}, map[uuid.UUID]bool{}
	for _, p := range partitions {
		started[p.Partition] = true
	}
	all := slices.Clone(partitions)
	for _, p := range partitions {
		if filled[p.Topic] {
			continue
		}
		filled[p.Topic] = true
		for index := range m.targets[p.Topic].Partitions {
			if other := (statemsg.Partition{Topic: p.Topic, Index: index}); !started[other] {
				all = append(all, statemsg.Progress{Partition: other})
			}
		}
	}
	return all
}

// clampProgress drops all that p says of the offsets from end on, which new records will take.
func clampProgress(p statemsg.Progress, end int64) statemsg.Progress {
	p.Start = min(p.Start, end)
	p.Done = kept(p.Done, func(run *[2]int64) bool { run[1] = min(run[1], end-1); return run[0] < end })
	p.Retries = kept(p.Retries, func(r *statemsg.Retry) bool { r.Last = min(r.Last, end-1); return r.First < end })
	p.Errors = kept(p.Errors, func(f *statemsg.Failure) bool { return f.Offset < end })
	p.Letters = kept(p.Letters, func(l *statemsg.Letter) bool { return l.Offset < end })
	p.OpenJobs = kept(p.OpenJobs, func(j *statemsg.OpenJob) bool { return j.Offset < end })
	return p
}

// kept returns copies of the items that keep accepts, as it has changed them.
func kept[T any](list []T, keep func(*T) bool) (copies []T) {
	for _, item := range list {
		if keep(&item) {
			copies = append(copies, item)
		}
	}
	return copies
}

// splitProgress returns p with the first part of each of its lists, and then pieces with the others.
func splitProgress(p statemsg.Progress) []statemsg.Progress {
	pieces := []statemsg.Progress{p}
	piece := func(i int) *statemsg.Progress {
		if i == len(pieces) {
			pieces = append(pieces, statemsg.Progress{Partition: p.Partition, Continues: true})
		}
		return &pieces[i]
	}
	for i, part := range splitList(p.Done) {
		piece(i).Done = part
	}
	for i, part := range splitList(p.Retries) {
		piece(i).Retries = part
	}
	for i, part := range splitList(p.Errors) {
		piece(i).Errors = part
	}
	for i, part := range splitList(p.Letters) {
		piece(i).Letters = part
	}
	for i, part := range splitList(p.OpenJobs) {
		piece(i).OpenJobs = part
	}
	return pieces
}

// ledgers returns one item for each ledger, and one for each partition that has dead letters.
func (m mapping) ledgers(all []statemsg.Ledgers, queues []statemsg.Queue) (pieces []statemsg.Ledgers) {
	type lineage struct {
		statemsg.Partition
		ledger, lineage uint64
	}
	owners := map[lineage]statemsg.Text{}
	for _, q := range queues {
		for _, p := range q.Partitions {
			owners[lineage{p.Partition, p.Ledger, p.Lineage}] = q.Name
		}
	}
	for _, in := range all {
		now, _, ok := m.findMarked(in.Partition)
		if !ok {
			continue
		}
		if in.DeadLetters {
			pieces = append(pieces, statemsg.Ledgers{Partition: now, DeadLetters: true})
		}
		for _, l := range in.Redrives {
			l.Queue, l.Mailboxes = owners[lineage{in.Partition, l.ID, l.Lineage}], kept(l.Mailboxes, m.mapMailbox)
			pieces = append(pieces, statemsg.Ledgers{Partition: now, Redrives: []statemsg.Ledger{l}})
		}
	}
	return pieces
}

// mapMailbox forgets what was sent from beyond a mailbox's end, or new letters there would pass for sent.
func (m mapping) mapMailbox(box *statemsg.Mailbox) (ok bool) {
	var end int64
	box.Partition, end, ok = m.find(box.Partition)
	box.Sent = kept(box.Sent, func(sent *[2]int64) bool { sent[1] = min(sent[1], end); return sent[0] < end })
	return ok
}
