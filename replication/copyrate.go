package replication

import (
	"cmp"

	"golang.org/x/time/rate"
)

// SetCopyRate overrides Config.CopyRate, also for the copies that are under way. 0 ends the override.
func (h *Host) SetCopyRate(bytesPerSecond int64) {
	h.peers.copyRate.SetLimit(h.cfg.copyLimit(bytesPerSecond))
}

// ConfiguredCopyRate returns Config.CopyRate.
func (h *Host) ConfiguredCopyRate() int64 { return h.cfg.CopyRate }

func (c Config) copyLimit(override int64) rate.Limit {
	return rate.Limit(cmp.Or(override, max(c.CopyRate, 0), defaultCopyRate))
}
