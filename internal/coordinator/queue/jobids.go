package queue

import (
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/routing"
	"github.com/raftwood/raftwood/partition"
)

// Records with one job id can be in any of a group's partitions, so the group's shard decides which
// of them runs. A record with an id is admitted only once the shard has committed its verdict.

const (
	// maxTake is the most ids in one call to the shard.
	maxTake = 2000
	// fullPause is the wait before a shard that has no room for ids is asked again.
	fullPause = time.Second
)

// needsVerdict reports whether a record may be a duplicate. An expired one is not, and so takes no
// id from a copy that can still run. The caller holds mu.
func (q *queue) needsVerdict(offset int64, job routing.Job, now int64) bool {
	return job.ID != nil && q.settings.JobIDWindow > 0 && offset >= q.intake.frontier && !expired(job, now)
}

// takeJobIDs starts to ask the shard about the unread jobs in a read, from batch i on. The caller
// holds mu, which the call does not wait under.
func (q *queue) takeJobIDs(read *partition.Records, i int) error {
	in, from, now := &q.intake, q.unread(), q.window.Now()
	take := &store.Take{Raft: q.at.Raft, Token: q.token, Window: q.settings.JobIDWindow.Milliseconds()}
	for ; i < len(read.Batches) && len(take.Jobs) < maxTake; i++ {
		b := batch.Batch(read.Batches[i])
		if !b.HasJobs() || aborted(read, i) {
			continue
		}
		err := b.Each(func(r batch.Record) bool {
			if r.Offset >= from && in.filter.MatchRecord(r) {
				if job, _ := in.job(b, r); q.needsVerdict(r.Offset, job, now) {
					take.Jobs = append(take.Jobs, store.Job{Offset: r.Offset, ID: store.JobIDOf(job.ID)})
				}
			}
			return len(take.Jobs) < maxTake
		})
		if err != nil {
			return err
		}
	}
	if in.asking = len(take.Jobs) > 0; in.asking {
		q.m.tasks.Go(func() { q.awaitVerdicts(take) }) // the queue's own task lasts while it has a window
	}
	return nil
}

func (q *queue) awaitVerdicts(take *store.Take) {
	answer, err := q.command(store.Command{Take: take})
	if err != nil {
		q.end(err)
		return
	}
	verdicts := make(map[int64]bool, len(answer.Duplicate))
	for i, duplicate := range answer.Duplicate {
		verdicts[take.Jobs[i].Offset] = duplicate
	}
	if len(verdicts) == 0 {
		q.m.warn("jobs wait, since their queue or its shard holds as many job ids as it may; a shorter queue.job.id.window.ms frees them sooner",
			"group", q.group, "queue_limit", store.MaxQueueJobIDs, "shard_limit", store.MaxShardJobIDs)
		notify.Sleep(q.ctx, fullPause, nil)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.intake.duplicate, q.intake.asking = verdicts, false
	q.wakeSessions()
}
