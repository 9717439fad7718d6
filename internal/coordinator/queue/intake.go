package queue

import (
	"errors"
	"hash/maphash"
	"sync/atomic"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/routing"
	"github.com/raftwood/raftwood/partition"
)

const (
	// boundStep is admitStep for a queue with bindings, where each record that is admitted may add
	// a run to the stored state.
	boundStep = 1000
	// passInterval is how often a queue that finds no match stores how far it has read, in
	// milliseconds. Otherwise every append would cost a write for each queue that does not want it.
	passInterval = 1000
)

// selection is how a group reads the headers of one topic's records.
type selection struct {
	bindings string
	filter   *routing.Filter // nil if the group takes every record
	jobs     bool            // job headers count
}

func selectionOf(img *controller.Image, bindings string, topicID [16]byte) selection {
	s := selection{bindings: bindings}
	if t, ok := img.TopicByID(topicID); ok && img.FeatureLevel() >= formats.Level2 {
		parsed, _ := routing.Parse(bindings) // it has passed the setting's check
		s.filter, s.jobs = routing.For(t.Name, parsed), t.AskedSettings().Admission.Jobs
	}
	return s
}

// filterFor returns nil for redriven records, which are their queue's whatever its bindings.
func (s selection) filterFor(b batch.Batch) *routing.Filter {
	if b.IsPrivate() {
		return nil
	}
	return s.filter
}

// plain reports whether no header in a batch can matter.
func (s selection) plain(b batch.Batch) bool {
	return s.filterFor(b) == nil && (!s.jobs || !b.HasJobs())
}

// job takes a malformed header for a missing one.
func (s selection) job(b batch.Batch, r batch.Record) (routing.Job, error) {
	if !s.jobs || !b.HasJobs() {
		return routing.Job{}, nil
	}
	return routing.JobOf(r)
}

func expired(job routing.Job, now int64) bool { return job.Expires != 0 && job.Expires <= now }

// intake is the part of a queue that decides which records enter its window. The queue's mu guards
// all but skimTo.
type intake struct {
	selection
	// Records below frontier have been admitted before, here or by an earlier leader.
	frontier int64
	// Records below rebound were admitted under other bindings.
	rebound int64
	// No record from the window's Next up to passed is the queue's. passedAt is when the window was last told.
	passed, passedAt int64
	// skimTo is the offset up to which retention waits for the queue.
	skimTo atomic.Int64

	// duplicate has the shard's verdicts on the job ids ahead, by offset. While asking is set, more
	// are awaited.
	duplicate map[int64]bool
	asking    bool
}

// configureIntake applies new settings. The caller holds mu, as for all that follows.
func (q *queue) configureIntake() {
	in := &q.intake
	if q.settings.Bindings != in.bindings {
		q.window.SkipTo(in.passed)
		in.rebound = q.window.Next()
	}
	in.selection = selectionOf(q.image, q.settings.Bindings, q.at.Topic)
}

// unread is the offset from which the log is to be read.
func (q *queue) unread() int64 { return max(q.window.Next(), q.intake.passed) }

// pass moves on to an offset, over records that are not the queue's.
func (q *queue) pass(to int64) {
	if q.intake.passed = max(q.intake.passed, to); q.intake.filter == nil {
		q.window.SkipTo(to)
	}
}

// storePassed tells the window of what was passed, at most once in passInterval while there are workers.
func (q *queue) storePassed() {
	in := &q.intake
	if in.passed <= q.window.Next() {
		return
	}
	if now := q.window.Now(); now-in.passedAt >= passInterval || len(q.sessions) == 0 {
		q.window.SkipTo(in.passed)
		in.passedAt = now
	}
}

// admitRecords adds a step of the queue's own records in a batch to the window. It stops at a job
// id that has no verdict yet, and reports that. With onlyExpired it stops at any live job instead.
func (q *queue) admitRecords(b batch.Batch, onlyExpired bool) (stopped bool, err error) {
	in, w, now := &q.intake, q.window, q.window.Now()
	from, end, step := q.unread(), b.LastOffset()+1, admitStep
	if in.filter != nil {
		step = boundStep
	}
	err = b.Each(func(r batch.Record) bool {
		if r.Offset < from || !in.filterFor(b).MatchRecord(r) {
			return true
		}
		if w.SkipTo(r.Offset); r.Offset < w.Next() { // it was finished under an earlier leader
			return true
		}
		job, malformed := in.job(b, r)
		duplicate, judged := in.duplicate[r.Offset]
		stopped = !judged && q.needsVerdict(r.Offset, job, now) || onlyExpired && !expired(job, now)
		if step--; stopped || step < 0 {
			end = r.Offset
			return false
		}
		if malformed != nil {
			q.m.warn("a job runs as if it lacked a malformed header", "group", q.group, "partition", q.at, "offset", r.Offset, "error", malformed)
		}
		in.frontier = max(in.frontier, r.Offset+1)
		if duplicate {
			w.SkipDuplicate(r.Offset)
			return true
		}
		entry := window.Entry{Offset: r.Offset, Expires: job.Expires}
		if q.settings.OrderByKey && r.Key != nil {
			entry.Key = maphash.Bytes(keySeed, r.Key) | 1 // keys that collide only wait for each other
		}
		w.Admit(entry)
		return true
	})
	if err == nil {
		q.pass(end)
	}
	return stopped, err
}

var keySeed = maphash.MakeSeed()

// catchUp does the reading that retention needs and no worker asks for. start is the log start
// offset. It reports whether more remains, for which it wakes the clock, or the end of a load will.
func (q *queue) catchUp(start int64) (busy bool) {
	loading := false
	if busy = q.trim(start); !busy {
		busy, loading = q.skim()
	}
	if busy {
		notify.Poke(q.wakeClock)
	}
	q.storePassed()
	return busy || loading
}

// trim is Window.Trim, but counts only the queue's own records as lost, if it can still read the
// deleted ones. It reports whether more remain to be read.
func (q *queue) trim(start int64) (busy bool) {
	in, w := &q.intake, q.window
	if in.filter == nil || start <= w.Next() {
		w.Trim(start)
		return false
	}
	w.SkipTo(in.passed)
	w.Trim(min(start, max(in.frontier, w.Next())))
	var read partition.Records
	defer read.Release()
	for reads := 0; w.Next() < start; reads++ {
		if reads == admitReads {
			return true
		}
		if q.replica.ReadDeleted(w.Next(), readBytes, &read) != nil || len(read.Batches) == 0 {
			break
		}
		w.Trim(min(start, read.Start))
		s, err := countMatches(in.filter, readerID(q.group, q.at.key), &read, w.Next(), start)
		if err != nil {
			break
		}
		// Trim counts offsets, and it does not matter which.
		w.SkipTo(s.end - s.matches)
		w.Trim(s.end)
	}
	w.Trim(start)
	return false
}

// skim finishes the records before skimTo that no worker will ever get: those that do not match or
// have expired. It stops at the first job, since retention keeps all from there on anyway. It
// reports whether more remain to be read, now or once the object store has sent them.
func (q *queue) skim() (busy, loading bool) {
	to := q.intake.skimTo.Load()
	if to <= q.window.Next() || q.halted != nil {
		return false, false
	}
	var read partition.Records
	defer read.Release()
	stopped := false
	busy, err := q.scan(to, &read, func() bool { return !stopped }, func(i int) (err error) {
		stopped, err = q.admitRecords(read.Batches[i], true)
		return err
	})
	loading = errors.Is(err, errLoading)
	if q.window.SkipTo(q.intake.passed); !busy && !loading { // after an error, retention asks again
		q.intake.skimTo.CompareAndSwap(to, 0)
	}
	return busy, loading
}
