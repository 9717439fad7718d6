package queue

import (
	"context"
	"math"
	"time"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue/window"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/partition"
)

// Records that a queue will never deliver must neither hold retention back nor count as lost, even
// if no worker makes the queue read them. So retention has such a queue skim, and keeps deleted
// segments until the queue has counted its own records in them.

// countTimeout is the longest that a leader keeps deleted segments for that.
const countTimeout = 20 * time.Second

// expiryInterval is how often a partition with job headers looks for expired jobs in its queues.
const expiryInterval = 5 * time.Second

// expireJobs has the queues whose first record has expired skim up to end. So jobs die on time
// while no worker runs, and not only when retention wants them.
func (m *Manager) expireJobs(ctx context.Context, at Partition, p *partition.Partition, end int64) {
	r, seen := m.lockRetention(at)
	defer r.mu.Unlock()
	if time.Since(seen.jobsChecked) >= expiryInterval && m.refresh(ctx, at.Topic, r, time.Time{}) {
		seen.jobsChecked = time.Now()
		m.firstHeld(at, p, r, end)
	}
}

// head is what retention has found at a queue's start offset: a record that is a job until then.
type head struct {
	offset   int64
	bindings string
	until    int64 // Unix milliseconds
}

// skimIfStuck has a queue skim up to an offset, unless its first record is a job. last is what the
// previous round returned, and saves reading that record again.
func (m *Manager) skimIfStuck(group string, at Partition, p *partition.Partition, start, to int64, last head) head {
	img, now := m.Controller.Image(), m.Host.Now().UnixMilli()
	h := head{offset: start, bindings: img.GroupOverrides(group)[queuemsg.Bindings]}
	if h.offset == last.offset && h.bindings == last.bindings && now < last.until {
		return last
	}
	var read partition.Records
	defer read.Release()
	err := readNow(p, partition.ReadRequest{
		Epoch: -1, Offset: start, AtLeastOne: true, Committed: m.settings(group).ReadCommitted, Copy: true, Private: true,
	}, &read)
	named, gone := m.locate(at)
	if err != nil || gone != nil || len(read.Batches) == 0 {
		return h
	}
	if h.until = selectionOf(img, h.bindings, at.Topic).jobUntil(&read, start, readerID(group, named.key)); h.until <= now {
		if q, err := m.attach(group, at, nil); err == nil {
			q.intake.skimTo.Store(to)
			notify.Poke(q.wakeClock)
		}
	}
	return h
}

// jobUntil returns when the record at an offset of a read's first batch stops being one to deliver.
// reader is the queue's readerID.
func (s selection) jobUntil(read *partition.Records, offset, reader int64) (until int64) {
	b := batch.Batch(read.Batches[0])
	switch {
	case b.IsControl() && (!b.IsPrivate() || b.Producer().ID != reader), b.BaseOffset() > offset, aborted(read, 0):
		return 0
	case s.plain(b):
		return window.Never
	}
	_ = b.Each(func(r batch.Record) bool { // the queue meets any error again
		if r.Offset == offset && s.filter.MatchRecord(r) {
			job, _ := s.job(b, r)
			if until = job.Expires; until == 0 {
				until = window.Never
			}
		}
		return r.Offset < offset
	})
	return until
}

// firstUncounted returns the offset from which a partition's deleted records may still be needed,
// to count a queue's losses.
func (m *Manager) firstUncounted(at Partition, p *partition.Partition) int64 {
	offsets, err := p.Offsets(-1)
	if err != nil || offsets.Start == 0 || !m.hasBindings() {
		return math.MaxInt64
	}
	r, seen := m.lockRetention(at)
	defer r.mu.Unlock()
	if !seen.noteStart(offsets.Start) || time.Since(seen.start.at) > countTimeout {
		return math.MaxInt64
	}
	return seen.counted
}

// boundGroups says whether any group in an image has bindings.
type boundGroups struct {
	image *controller.Image
	any   bool
}

func (m *Manager) hasBindings() bool {
	img, known := m.Controller.Image(), m.bound.Load()
	if known == nil || known.image != img {
		known = &boundGroups{image: img}
		for _, group := range img.ConfiguredGroups() {
			known.any = known.any || img.GroupOverrides(group)[queuemsg.Bindings] != ""
		}
		m.bound.Store(known)
	}
	return known.any
}
