package partition

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
)

// maxTimeAhead is how far a timestamp may lie after its append and still count
// for retention. Otherwise one wrong clock would keep a log for ever.
const maxTimeAhead = time.Hour

// DeleteRecords raises the log start offset to before, or to the high watermark if before is -1,
// and returns the new start. Retain frees the disk space later.
func (p *Partition) DeleteRecords(ctx context.Context, before int64) (start int64, err error) {
	l, err := p.serving(-1)
	if err != nil {
		return -1, err
	}
	if settings := p.settings.Load(); settings.Compact && !settings.Delete {
		return -1, kafkaerr.New(kerr.PolicyViolation, "records of %s cannot be deleted, since its cleanup.policy is compact alone", p.name)
	}
	if p.extension != nil {
		return -1, kafkaerr.New(kerr.PolicyViolation, "records of %s cannot be deleted: the broker removes each when it is done with it", p.name)
	}
	start, end := p.bounds()
	end = max(start, p.privateRuns().before(l.delayedHighWatermark(start, end)))
	if before == -1 {
		before = end
	}
	if before < 0 || before > end {
		return -1, kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is outside %s, which ends at %d", before, p.name, end)
	}
	if before > start {
		if err := l.commit(ctx, command{kind: moveStart, offset: before}); err != nil {
			return -1, p.writeError(err)
		}
		start, _ = p.bounds()
	}
	return start, nil
}

// Retain moves the start offset past expired records if this replica leads, and
// on any replica deletes the segments below the start. It also starts uploads and
// evicts what has been uploaded, but never waits for the object store. And it frees
// memory that an idle partition does not need. Call it every few seconds.
func (p *Partition) Retain(ctx context.Context) error {
	return p.RetainUnless(ctx, func(expired int64) int64 { return expired }, nil)
}

// RetainUnless is Retain for a partition whose readers may still need old records. Before it
// deletes by age, it calls hold with the offset up to which records have expired, and keeps all
// from the offset that hold returns. If hold returns its argument, the start reaches that offset.
// Deletion by size does not call hold. Unless keep is nil, the segments from the offset that it
// returns stay on disk even below the start, for ReadDeleted.
func (p *Partition) RetainUnless(ctx context.Context, hold func(expired int64) int64, keep func() int64) error {
	p.watchers.freeIdle()
	p.refusals.freeIdle()
	l := p.leader.Load()
	if l != nil {
		l.freeIdle()
	}
	lg := p.group.Log()
	if lg == nil {
		return nil
	}
	// Each step may free a full disk, so none depends on another's success.
	var err error
	if l != nil && l.session.Serving() {
		err = cmp.Or(p.cleaningError(l.expire(ctx, lg, hold)), p.cleaningError(l.tier(ctx, lg)))
	}
	return cmp.Or(err, p.cleaningError(p.dropSegments(lg, keep)))
}

// Expired returns the offset at which the partition would start if nothing held
// retention by age back.
func (p *Partition) Expired() (int64, error) {
	lg := p.group.Log()
	if lg == nil {
		return -1, p.notLeader()
	}
	start, end := p.bounds()
	expired, err := p.expiredByAge(lg, p.settings.Load())
	if err != nil {
		return -1, p.readError(err)
	}
	return max(start, p.privateRuns().before(min(expired, end))), nil
}

func (l *leader) expire(ctx context.Context, lg *log.Log, hold func(expired int64) int64) error {
	settings := l.p.settings.Load()
	start, end := l.p.bounds()
	if !settings.Delete || start == end {
		return nil
	}
	end = l.delayedHighWatermark(start, end)
	oversize, err := l.p.oversize(lg, settings.RetentionBytes)
	if err != nil {
		return err
	}
	if oversize = min(oversize, end); settings.DefaultSize && oversize > start {
		oversize = l.p.unspared(ctx, oversize)
	}
	expired, err := l.p.expiredByAge(lg, settings)
	if err != nil {
		return err
	}
	// A prepared transaction may stay open for any time, and must then commit with all its records.
	l.p.mu.Lock()
	stable, private := l.p.state.lastStableOffset(), l.p.state.private
	l.p.mu.Unlock()
	// A consumer that has read everything stands before a private batch, and must not find itself
	// out of range. So such a batch goes only together with the next public one.
	if expired = private.before(min(expired, end, stable)); expired > max(start, oversize) {
		expired = min(expired, hold(expired))
	}
	expired = private.before(l.p.unpinned(max(expired, oversize)))
	// hold may take long, and the settings may have been changed to keep more.
	if expired <= start || !l.p.isCurrent(ctx, settings) {
		return nil
	}
	return l.commit(ctx, command{kind: moveStart, offset: expired})
}

// oversizeSegments returns the offset after the oldest segments that exceed retention.bytes. As in
// Kafka, the log never shrinks below that limit.
func oversizeSegments(segments []log.Segment, start, limit int64) int64 {
	var remaining int64
	for _, s := range segments {
		remaining += s.Bytes
	}
	for _, s := range segments {
		if remaining -= s.Bytes; limit < 0 || remaining < limit {
			break
		}
		start = max(start, s.NextOffset)
	}
	return start
}

// expiredByAge returns the offset after the oldest records whose timestamps and
// appends both lie before the retention period.
func expiredByAge(lg *log.Log, start int64, settings *topic.Settings, now time.Time) (int64, error) {
	if !settings.Delete || settings.Retention < 0 {
		return start, nil
	}
	expired := expiredSegments(lg.Segments(), start, settings, now)
	if expired > start {
		// Check the records' own append times. A segment's last append time is no guide, since
		// every election appends an entry.
		recent, err := appendedAfter(lg, now.Add(-settings.Retention))
		if err != nil {
			return start, err
		}
		expired = max(start, min(expired, recent))
	}
	if !settings.Compact {
		return expired, nil
	}
	// Compaction keeps merging old records into segments with new ones, so a compacted log expires
	// batch by batch.
	offset, err := expiredBatches(lg, start, settings, now)
	return max(expired, offset), err
}

// expiredSegments returns the offset after the oldest segments that are past the
// retention period by newestIn.
func expiredSegments(segments []log.Segment, start int64, settings *topic.Settings, now time.Time) int64 {
	for _, s := range segments {
		if s.NextOffset > start && now.Sub(newestIn(s, settings.Delay)) <= settings.Retention {
			break
		}
		start = max(start, s.NextOffset)
	}
	return start
}

// newestIn returns the time from which a segment's retention counts. That is its greatest
// timestamp, or its last append time if it has no timestamp or one too far ahead. With a delay, it
// is when the last record became visible.
func newestIn(s log.Segment, delay time.Duration) time.Time {
	appended := time.Unix(0, s.LastAppendedAt)
	if delay > 0 {
		return appended.Add(delay)
	}
	if s.MaxTime < 0 || s.MaxTime > appended.Add(maxTimeAhead).UnixMilli() {
		return appended
	}
	return time.UnixMilli(s.MaxTime)
}

// expiredBatches returns the offset after the oldest batches that became visible before the
// retention period and have no timestamp within it. Timestamps more than maxTimeAhead after the
// append do not count.
func expiredBatches(lg *log.Log, start int64, settings *topic.Settings, now time.Time) (int64, error) {
	cutoff := now.Add(-settings.Retention)
	if settings.Delay > 0 {
		return appendedAfter(lg, cutoff.Add(-settings.Delay))
	}
	appended, err := appendedAfter(lg, cutoff)
	if err != nil || appended <= start {
		return start, err
	}
	recent, ok, err := lg.FindTime(cutoff.UnixMilli(), start)
	if err != nil || !ok || recent >= appended {
		return appended, err
	}
	longAgo, err := appendedAfter(lg, cutoff.Add(-maxTimeAhead))
	return max(recent, longAgo), err
}

// appendedAfter returns the offset of the first entry appended after t.
func appendedAfter(lg *log.Log, t time.Time) (int64, error) {
	if t.Unix() < 0 { // a setting of centuries, which UnixNano cannot express
		return lg.Bounds().FirstOffset, nil
	}
	return lg.FindAppendedAt(t.UnixNano())
}

func (p *Partition) dropSegments(lg *log.Log, keep func() int64) error {
	_, start, below := p.tiered()
	first, evicted := lg.Bounds().FirstOffset, below > start
	if first >= below {
		return nil
	}
	// Only deleted records are kept for their readers, who find the evicted ones in the store.
	if first < start {
		kept := p.unpinned(start)
		if keep != nil {
			kept = min(kept, keep())
		}
		if kept < start {
			below = kept
		}
	}
	var before uint64
	segments := lg.Segments()
	for _, s := range segments {
		if s.NextOffset > below {
			break
		}
		before = s.NextIndex
	}
	if before > 0 {
		if err := p.group.DropHead(before); err != nil {
			return err
		}
	}
	// The local start falls on the leader's boundaries, and this replica's last segment may be far longer.
	if active := segments[len(segments)-1]; evicted && active.FirstOffset < below && below < active.NextOffset {
		return p.group.Roll()
	}
	return nil
}
