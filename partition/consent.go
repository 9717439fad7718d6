package partition

import (
	"context"

	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// consent is what a leader asks before its settings remove records: Config.Refresh and Config.Spare.
type consent struct {
	refresh func(context.Context) bool
	spare   func(context.Context, *Partition, int64) int64
}

// isCurrent reports whether settings, by which records are about to be removed, are the newest.
func (p *Partition) isCurrent(ctx context.Context, settings *topic.Settings) bool {
	return (p.consent.refresh == nil || p.consent.refresh(ctx)) && p.settings.Load() == settings
}

// unspared returns the offset, at most end, below which the cluster's defaults may remove records.
func (p *Partition) unspared(ctx context.Context, end int64) int64 {
	if p.consent.spare == nil {
		return end
	}
	return min(end, p.consent.spare(ctx, p, end))
}
