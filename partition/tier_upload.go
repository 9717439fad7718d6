package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/internal/storage/vfs"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/partition/remote"
	"github.com/raftwood/raftwood/replication"
)

// uploadBackoff is the pause of a partition whose uploads fail.
var uploadBackoff = notify.Backoff{Min: 20 * time.Millisecond, Max: 10 * time.Second}

var errLevel = errors.New("tiered storage needs feature level 2: finish the upgrade")

// uploads reports whether a topic copies its records to the store, and may then evict them.
func uploads(s *topic.Settings) bool {
	return s.Tiering.Enabled && !s.Tiering.CopyDisabled && !s.Compact
}

// uploader is the state of a leader's uploads. They have a goroutine only while an object is due.
type uploader struct {
	mu       sync.Mutex
	running  bool
	failures int // in a row
	retryAt  time.Time
	failure  error    // of the last attempt
	obstacle error    // what prevents an attempt
	pending  log.Tail // all that the catalog lacks
}

func (u *uploader) report(status *TierStatus) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if status.PendingBytes, status.Err = u.pending.Bytes, u.obstacle; u.pending.Bytes > 0 {
		status.PendingSince, status.Err = time.Unix(0, u.pending.AppendedAt), cmp.Or(u.obstacle, u.failure)
	}
}

// uploadPlan is what a leader may upload, by its committed state at one moment.
type uploadPlan struct {
	log      *log.Log
	catalog  remote.Catalog
	owner    uint64
	revision int
	// The offsets [from, stable) are not in the catalog, and every transaction in them has ended.
	from, stable int64
}

// planUpload also notes the status. It is false if nothing may be uploaded now.
func (l *leader) planUpload() (plan uploadPlan, ok bool) {
	p := l.p
	if plan.log = p.group.Log(); plan.log == nil || !uploads(p.settings.Load()) {
		return plan, false
	}
	p.mu.Lock()
	s := &p.state
	plan.catalog, plan.revision = s.tier.catalog, p.revision
	plan.from, plan.stable = max(s.start, s.tier.catalog.End()), s.lastStableOffset()
	end := s.highWatermark
	p.mu.Unlock()

	var pending log.Tail
	var err error
	if plan.from < end {
		pending, err = plan.log.TailFrom(plan.from)
	}
	if err = p.cleaningError(err); err == nil {
		plan.owner, err = p.storeOwner()
	}
	ok = err == nil
	if ok && plan.from == plan.stable && pending.Bytes > 0 && p.hasWaited(pending) {
		err = fmt.Errorf("uploads wait for the end of the transaction that began at offset %d", plan.stable)
	}
	u := &l.uploader
	u.mu.Lock()
	defer u.mu.Unlock()
	u.pending, u.obstacle = pending, err
	return plan, ok
}

// storeOwner returns the owner of new objects, or why there must be no upload or eviction now.
func (p *Partition) storeOwner() (uint64, error) {
	switch {
	case p.remote == nil:
		return 0, errNoStore
	case p.host.FeatureLevel() < formats.Level2:
		return 0, errLevel
	}
	return p.remote.Owner()
}

// hasWaited reports whether records have waited long enough for their object to fill. An append
// time far ahead comes from a wrong clock, and must not keep them waiting.
func (p *Partition) hasWaited(pending log.Tail) bool {
	return p.Now().Sub(time.Unix(0, pending.AppendedAt)).Abs() >= p.remote.Config().UploadAfter
}

// dueBytes returns about how large the object from an offset would be, or 0 if it is not due.
func (p *Partition) dueBytes(plan uploadPlan, from int64) (int, error) {
	if from >= plan.stable {
		return 0, nil
	}
	pending, err := plan.log.TailFrom(from)
	if err != nil {
		return 0, err
	}
	unstable, err := plan.log.TailFrom(plan.stable)
	if err != nil {
		return 0, err
	}
	bytes, full := pending.Bytes-unstable.Bytes, int64(p.remote.Config().ObjectBytes)
	if pending.Bytes == 0 || bytes < full && !p.hasWaited(pending) {
		return 0, nil
	}
	return int(max(min(bytes, full), pending.FirstBytes)), nil
}

// startUploads starts the uploader if it has anything to do. It never waits for the store.
func (l *leader) startUploads() error {
	p, u := l.p, &l.uploader
	plan, ok := l.planUpload()
	if !ok {
		return nil
	}
	if bytes, err := p.dueBytes(plan, plan.from); err != nil || bytes == 0 && !p.remote.NeedsPage(plan.catalog) {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.running && !time.Now().Before(u.retryAt) {
		u.running = p.remote.Go(l.session.Done(), l.upload)
	}
	return nil
}

// upload goes on until nothing is due, or something fails.
func (l *leader) upload(ctx context.Context) {
	for l.noteUpload(l.uploadNext(ctx)) {
	}
}

// noteUpload takes the result of uploadNext, and reports whether to go on.
func (l *leader) noteUpload(progress bool, err error) bool {
	p, u := l.p, &l.uploader
	if err = p.cleaningError(err); errors.Is(err, context.Canceled) {
		progress, err = false, nil
	}
	u.mu.Lock()
	before := u.failures
	switch {
	case err != nil:
		u.failures++
		u.failure, u.retryAt = err, time.Now().Add(uploadBackoff.Delay(u.failures))
	case progress:
		u.failures, u.failure = 0, nil
	}
	again := progress && err == nil
	u.running = again
	u.mu.Unlock()
	if err != nil && before == 0 {
		p.logger.Warn("cannot upload to the object store, and will try again", "partition", p.name, "cause", err)
	} else if again && before > 0 {
		p.logger.Info("uploads to the object store work again", "partition", p.name)
	}
	return again
}

// uploadNext stores an index page or some objects of records, and records them in the catalog.
func (l *leader) uploadNext(ctx context.Context) (progress bool, err error) {
	p := l.p
	plan, ok := l.planUpload()
	if !ok || !l.session.Serving() {
		return false, nil
	}
	if p.remote.NeedsPage(plan.catalog) {
		page, err := p.remote.PutPage(ctx, plan.catalog, l.session.Term(), plan.owner)
		if err == nil {
			err = l.commit(ctx, command{kind: recordObject, payload: page.Encode(nil)})
		}
		return err == nil, err
	}

	// Several objects are on their way at once, since one stream to a store may be slower than the
	// producers. Each is recorded after the one before it.
	packing, stopPacking := context.WithCancel(ctx)
	defer stopPacking()
	var last <-chan error
	name := remote.Name{First: plan.from, Serial: plan.catalog.Serial, Term: l.session.Term(), Owner: plan.owner}
	for range l.uploader.pipelined() {
		var object *remote.Upload
		if object, err = p.pack(packing, plan, name); object == nil {
			break
		}
		name.First, name.Serial = object.End(), name.Serial+1
		floor, before, done := p.privateRuns().before(object.End()), last, make(chan error, 1)
		last = done
		go func() {
			item, err := object.Put(ctx, floor)
			if err != nil {
				stopPacking()
			}
			if before != nil {
				err = cmp.Or(<-before, err)
			}
			if err == nil {
				err = l.commit(ctx, command{kind: recordObject, payload: item.Encode(nil)})
			}
			done <- err
		}()
	}
	if last == nil {
		return false, err
	}
	err = cmp.Or(<-last, err)
	return err == nil, err
}

// pipelined returns how many objects to upload at once. A store that has failed gets one.
func (u *uploader) pipelined() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.failures > 0 {
		return 1
	}
	return remote.MaxPipelined
}

// pack returns the object that begins at name.First, or nil if none is due.
func (p *Partition) pack(ctx context.Context, plan uploadPlan, name remote.Name) (*remote.Upload, error) {
	bytes, err := p.dueBytes(plan, name.First)
	if bytes == 0 {
		return nil, err
	}
	object, err := p.remote.Begin(ctx, name, bytes)
	if err != nil {
		return nil, err
	}
	err = p.fillObject(object, plan)
	p.mu.Lock()
	// Retention leaves no trace in a read of the log, and it forgets aborted transactions. That
	// touches only offsets below the log start, which nobody reads from the object.
	if err == nil && p.revision != plan.revision {
		err = replication.ErrBusy
	}
	p.mu.Unlock()
	if err != nil || object.End() == name.First {
		object.Abandon()
		return nil, err
	}
	return object, nil
}

func (p *Partition) fillObject(object *remote.Upload, plan uploadPlan) error {
	view := log.View{Unchecked: true} // the object checks its copy
	defer view.Release()
	for object.End() < plan.stable {
		if err := plan.log.ReadOffset(&view, object.End(), plan.stable, scanBytes); err != nil || len(view.Entries) == 0 {
			return err
		}
		for _, e := range view.Entries {
			if !object.Fits(e) {
				return nil
			}
			retainedFrom := max(e.AppendedAt, newestIn(log.Segment{MaxTime: e.Time, LastAppendedAt: e.AppendedAt}, 0).UnixNano())
			if err := object.Add(e, p.abortedFrom(e.Data), retainedFrom); err != nil {
				return err
			}
		}
	}
	return nil
}

// abortedFrom returns the first offset of the aborted transaction that a batch belongs to, or -1.
// The batch may be unreadable, which the object then finds too.
func (p *Partition) abortedFrom(b batch.Batch) int64 {
	first := int64(-1)
	_ = vfs.SurviveFaults(func() error {
		if !b.IsTransactional() || b.Count() == 0 {
			return nil
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if s, ok := p.state.transactions.abortedSpan(b); ok {
			first = s.first
		}
		return nil
	})
	return first
}
