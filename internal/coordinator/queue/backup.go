package queue

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// maxImportedOffset keeps sums of offsets from overflowing.
const maxImportedOffset = 1 << 62

// Export returns a shard's queues at one moment, with every acknowledgement from before the call.
func (m *Manager) Export(ctx context.Context, index int32) (queues []statemsg.Queue, err error) {
	l, err := m.shards.Confirm(ctx, index)
	if err != nil {
		return nil, err
	}
	groups := l.store.Export()
	// After this, a partition that the image lacks has been deleted.
	if err := m.Controller.Sync(ctx); err != nil {
		return nil, err
	}
	for _, g := range groups {
		q := statemsg.Queue{Name: statemsg.Text(g.Name), Incarnation: g.Incarnation, JobIDWindow: g.JobIDWindow}
		for _, job := range g.Finished {
			q.FinishedJobs = append(q.FinishedJobs, statemsg.FinishedJob{ID: job.ID[:], Time: job.Time})
		}
		for _, st := range g.States {
			if at, err := m.locate(Partition{st.Partition.Topic, st.Partition.Index}); err == nil {
				p := exportProgress(st)
				p.Ledger = uint64(ledgerSource(g.Name, at.key))
				q.Partitions = append(q.Partitions, p)
			}
		}
		queues = append(queues, q)
	}
	return queues, nil
}

func exportProgress(st store.ExportedState) statemsg.Progress {
	p := statemsg.Progress{
		Partition: statemsg.Partition{Topic: st.Partition.Topic, Index: st.Partition.Index}, Lineage: st.Lineage,
		Start: st.Start, Dead: st.Dead, Published: st.Published, Lost: st.Lost, Duplicates: st.Duplicates,
	}
	for r := range st.Runs.All() {
		if r.Done {
			p.Done = append(p.Done, [2]int64{r.First, r.Last})
		} else {
			p.Retries = append(p.Retries, statemsg.Retry{First: r.First, Last: r.Last, Attempts: r.Attempts, Crashes: int16(r.Crashes), Due: r.Due, Expires: r.Expires})
		}
	}
	for _, offset := range slices.Sorted(maps.Keys(st.Errors)) {
		p.Errors = append(p.Errors, statemsg.Failure{Offset: offset, Error: statemsg.Text(st.Errors[offset])})
	}
	for _, l := range st.Letters {
		p.Letters = append(p.Letters, statemsg.Letter{
			Offset: l.Offset, Attempts: l.Attempts, Rejected: l.Rejected, Expired: l.Expired, Error: statemsg.Text(l.Error),
			Topic: l.To.Topic, Partition: l.To.Partition,
		})
	}
	for _, job := range st.Open {
		p.OpenJobs = append(p.OpenJobs, statemsg.OpenJob{Offset: job.Offset, ID: job.ID[:]})
	}
	return p
}

// Import loads a queue's progress in partitions that are being restored. Its share group must exist.
func (m *Manager) Import(ctx context.Context, q statemsg.Queue) error {
	in := &store.Import{JobIDWindow: q.JobIDWindow}
	if len(q.Partitions) == 0 {
		return errMalformed("no partition")
	}
	for _, p := range q.Partitions {
		at, err := m.locateRestoring(p.Partition)
		if err != nil {
			return err
		}
		state, err := importProgress(at.Partition, p)
		if err != nil {
			return err
		}
		in.States = append(in.States, state)
	}
	for _, job := range q.FinishedJobs {
		if len(job.ID) != statemsg.JobIDBytes {
			return errMalformed("a job id of the wrong size")
		}
		in.Finished = append(in.Finished, store.FinishedJob{ID: store.JobID(job.ID), Time: job.Time})
	}
	incarnation, err := m.incarnation(ctx, string(q.Name))
	if err == nil {
		_, err = m.command(ctx, store.Command{Group: []byte(q.Name), Incarnation: incarnation, Import: in})
	}
	return err
}

func (m *Manager) locateRestoring(p statemsg.Partition) (namedPartition, error) {
	if t, ok := m.Controller.Image().TopicByID(p.Topic); !ok || !t.Restoring || p.Index < 0 || int(p.Index) >= len(t.Partitions) {
		return namedPartition{}, kafkaerr.New(kerr.PolicyViolation, "partition %d of the topic with the id %s is not being restored", p.Index, p.Topic)
	}
	return m.locate(Partition{p.Topic, p.Index})
}

func errMalformed(what string) error {
	return kafkaerr.New(kerr.InvalidRequest, "the queue's state has %s", what)
}

func importProgress(at store.Partition, p statemsg.Progress) (store.ImportedState, error) {
	state, valid := store.ImportedState{Partition: at, Errors: map[int64][]byte{}}, true
	require := func(numbers ...int64) {
		valid = valid && slices.Min(numbers) >= 0 && slices.Max(numbers) <= maxImportedOffset
	}
	if !p.Continues {
		require(p.Start, p.Dead, p.Published, p.Lost, p.Duplicates)
		state.Reset = &window.Progress{Start: p.Start, Dead: p.Dead, Published: p.Published, Lost: p.Lost, Duplicates: p.Duplicates}
	}
	for _, run := range p.Done {
		require(run[0], run[1], run[1]-run[0])
		state.Runs = append(state.Runs, window.Run{Span: window.Span{First: run[0], Last: run[1]}, Outcome: window.Outcome{Done: true}})
	}
	for _, r := range p.Retries {
		require(r.First, r.Last, r.Last-r.First, int64(r.Attempts))
		outcome := window.Outcome{Attempts: r.Attempts, Crashes: queuemsg.Crashes(r.Crashes), Due: r.Due, Expires: r.Expires}
		state.Runs = append(state.Runs, window.Run{Span: window.Span{First: r.First, Last: r.Last}, Outcome: outcome})
	}
	for _, f := range p.Errors {
		require(f.Offset, int64(queuemsg.MaxErrorBytes-len(f.Error)))
		state.Errors[f.Offset] = []byte(f.Error)
	}
	for _, l := range p.Letters {
		require(l.Offset, int64(l.Partition), int64(l.Attempts), int64(queuemsg.MaxErrorBytes-len(l.Error)))
		if err := topic.CheckNewName(l.Topic); err != nil {
			return state, err
		}
		state.Letters = append(state.Letters, window.DeadLetter{
			Offset: l.Offset, Attempts: l.Attempts, Cause: window.Cause{Rejected: l.Rejected, Expired: l.Expired}, Error: []byte(l.Error),
			To: window.Address{Topic: l.Topic, Partition: l.Partition},
		})
	}
	for _, job := range p.OpenJobs {
		if require(job.Offset); len(job.ID) != statemsg.JobIDBytes {
			return state, errMalformed("a job id of the wrong size")
		}
		state.Open = append(state.Open, store.Job{Offset: job.Offset, ID: store.JobID(job.ID)})
	}
	if !valid {
		return state, errMalformed("an offset, a count or a length that is out of range")
	}
	return state, nil
}
