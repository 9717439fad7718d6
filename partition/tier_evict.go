package partition

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/log"
)

// tier does a leader's round of tiered storage. It never waits for the store.
func (l *leader) tier(ctx context.Context, lg *log.Log) error {
	settings := l.p.settings.Load()
	switch {
	case settings.Tiering.Discard:
		return l.disableTiering(ctx, settings)
	case !uploads(settings):
		return nil
	}
	return cmp.Or(l.startUploads(), l.evict(ctx, lg, settings))
}

// disableTiering gives up the objects, and with them the records that only they hold.
func (l *leader) disableTiering(ctx context.Context, settings *topic.Settings) error {
	if catalog, _, _ := l.p.tiered(); catalog.Empty() || !l.p.isCurrent(ctx, settings) {
		return nil
	}
	return l.commit(ctx, command{kind: clearCatalog})
}

// evict raises the local start past the records that local retention no longer keeps, as far as the
// catalog covers them.
func (l *leader) evict(ctx context.Context, lg *log.Log, settings *topic.Settings) error {
	p := l.p
	catalog, _, localStart := p.tiered()
	if localStart >= catalog.End() {
		return nil
	}
	if _, err := p.storeOwner(); err != nil {
		return nil // which the status shows
	}
	local := topic.Settings{Delete: true, Retention: settings.Tiering.LocalRetention, Delay: settings.Delay}
	expired, err := expiredByAge(lg, localStart, &local, p.Now())
	if err != nil {
		return err
	}
	start, end := p.bounds()
	var rollErr error // on a full disk, which is no reason to evict less
	if limit := settings.Tiering.LocalRetentionBytes; limit >= 0 {
		segments := lg.Segments()
		expired = oversizeSegments(segments, expired, limit)
		// Segments may be far larger than the limit. Such a one takes no more records, and once the
		// partition has gone quiet it does not wait for later ones to make up the limit.
		for _, s := range segments {
			if s.Bytes > limit && catalog.End() == end {
				expired = max(expired, s.NextOffset)
			}
		}
		if active := segments[len(segments)-1]; active.Bytes > limit && active.FirstOffset < catalog.End() {
			rollErr = p.group.Roll()
		}
	}
	if settings.Restoring && (local.Retention >= 0 || settings.Tiering.LocalRetentionBytes >= 0) {
		expired = catalog.End() // a restored history counts as just appended, and may not fit the disk
	}
	// A delay is reckoned from the local log, so what it hides must stay there.
	expired = min(expired, catalog.End(), l.delayedHighWatermark(start, end))
	if expired <= localStart || !p.isCurrent(ctx, settings) {
		return rollErr
	}
	return cmp.Or(l.commit(ctx, command{kind: moveLocalStart, offset: expired}), rollErr)
}

// segmentAge ends a tiered partition's segments within its local retention, so that a steady
// trickle does not keep old records on disk. Records are not uploaded sooner than UploadAfter anyway.
func (p *Partition) segmentAge(s *topic.Settings) time.Duration {
	if !uploads(s) || p.remote == nil || s.Tiering.LocalRetention < 0 {
		return s.SegmentAge
	}
	return min(s.SegmentAge, max(s.Tiering.LocalRetention, p.remote.Config().UploadAfter, time.Second))
}

// expiredByAge is the function of that name for the store and the local log together.
func (p *Partition) expiredByAge(lg *log.Log, settings *topic.Settings) (int64, error) {
	catalog, start, _ := p.tiered()
	now := p.Now()
	if settings.RestoredAt != 0 && now.Sub(time.UnixMilli(settings.RestoredAt)) <= settings.Retention {
		return start, nil
	}
	if catalog.Empty() || !settings.Delete || settings.Retention < 0 {
		return expiredByAge(lg, start, settings, now)
	}
	cutoff := int64(math.MinInt64)
	if at := now.Add(-plus(settings.Retention, settings.Delay)); at.Unix() >= 0 {
		cutoff = at.UnixNano()
	}
	expired, all := p.remote.Expired(catalog, start, cutoff)
	if !all {
		return expired, nil
	}
	return expiredByAge(lg, catalog.End(), settings, now)
}

// oversize returns the offset after the oldest objects and segments that exceed retention.bytes.
// A record that is both in the store and on disk counts once.
func (p *Partition) oversize(lg *log.Log, limit int64) (int64, error) {
	catalog, start, _ := p.tiered()
	oversize := oversizeSegments(lg.Segments(), start, limit)
	if catalog.Empty() || limit < 0 {
		return oversize, nil
	}
	if _, end := p.bounds(); catalog.End() < end {
		pending, err := lg.TailFrom(catalog.End())
		if err != nil {
			return start, err
		}
		limit -= pending.Bytes
	}
	return max(oversize, p.remote.Oversize(catalog, start, limit)), nil
}
