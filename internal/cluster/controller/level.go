package controller

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/replication"
)

// FeatureLevel returns the newest level that every broker supports. No broker writes anything of a
// higher level.
func (img *Image) FeatureLevel() formats.Level { return max(img.level, formats.Level1) }

// raise applies a raiseLevel to a draft.
func (img *Image) raise(level formats.Level) error {
	if level > formats.NewestLevel {
		return fmt.Errorf("the cluster is at feature level %d, and this release supports only level %d: upgrade this broker", level, formats.NewestLevel)
	}
	img.level = max(img.level, level)
	return nil
}

// raiseLevels raises the feature level whenever this broker leads and all brokers
// support a higher one. It returns at the newest that this build knows.
func (c *Controller) raiseLevels(ctx context.Context, logger *slog.Logger) {
	var reported []int32
	for ctx.Err() == nil {
		img, newer := c.Watch()
		if img.FeatureLevel() == formats.NewestLevel {
			return
		}
		if session := c.machine.session.Load(); session != nil && session.Serving() {
			level, behind := c.commonLevel(ctx, img)
			if level > img.FeatureLevel() {
				if c.commitLevel(ctx, session, img, level) == nil {
					logger.Info("raised the cluster's feature level", "level", level)
				}
			} else if !slices.Equal(behind, reported) {
				logger.Info("the feature level waits for brokers that are down or not upgraded", "level", level, "brokers", behind)
				reported = behind
			}
		}
		notify.Sleep(ctx, livenessInterval, newer)
	}
}

// commonLevel returns the newest level that all of img's brokers are known to support, and the
// brokers that have not reported a level above img's.
func (c *Controller) commonLevel(ctx context.Context, img *Image) (common formats.Level, behind []int32) {
	// The founders agreed on the host's level before there was a controller.
	if founded := c.host.FeatureLevel(); founded > img.FeatureLevel() {
		return founded, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.host.Timeout(attemptTimeout, attemptRoundTrips))
	defer cancel()
	common = formats.NewestLevel
	for _, b := range img.Brokers() {
		level, err := c.host.SupportedLevel(ctx, b.ID)
		if err != nil || level <= img.FeatureLevel() {
			level, behind = img.FeatureLevel(), append(behind, b.ID)
		}
		common = min(common, level)
	}
	return common, behind
}

// commitLevel raises the level. asked is the image whose brokers were found to support it, so it
// fails if a broker has joined or left since.
func (c *Controller) commitLevel(ctx context.Context, session *replication.LeaderSession, asked *Image, level formats.Level) error {
	ctx, cancel := context.WithTimeout(ctx, c.host.Timeout(attemptTimeout, attemptRoundTrips))
	defer cancel()
	if err := c.deciding.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.deciding.Release(1)
	img := c.Image()
	if img.membership.Changed != asked.membership.Changed {
		return errStaleBase
	}
	return commit(ctx, session, command{Version: formatVersion, Base: img.index, Changes: []change{{Kind: raiseLevel, Level: level}}})
}

// awaitFoundingLevel waits until the image has recorded the host's feature level. A new cluster
// then serves its first client at the level that its founders agreed on.
func (c *Controller) awaitFoundingLevel(ctx context.Context) error {
	for {
		img, newer := c.Watch()
		if img.FeatureLevel() >= c.host.FeatureLevel() {
			_ = c.host.SetFeatureLevel(img.FeatureLevel()) // syncHost tries again, and a lower level is safe
			return nil
		}
		select {
		case <-newer:
		case <-ctx.Done():
			return fmt.Errorf("the controller has not recorded feature level %d", c.host.FeatureLevel())
		}
	}
}
