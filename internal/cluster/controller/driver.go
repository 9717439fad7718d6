package controller

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"time"
	"weak"

	"github.com/google/uuid"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/replication"
)

const (
	// minRoundInterval is the least pause between two rounds of the balancer.
	minRoundInterval = 50 * time.Millisecond
	// livenessInterval is how often an idle balancer checks which brokers are up.
	livenessInterval = 500 * time.Millisecond
)

// driver runs the balancer while this broker leads the controller. Every decision is in the image,
// so a new leader continues where the last one stopped.
type driver struct {
	*Controller
	livenessTracker
	logger *slog.Logger
	// idleImage is the last image that needed no changes and had no moves, and idleDown the brokers
	// that were down then. While neither changes, rounds are skipped.
	idleImage *Image
	idleDown  map[int32]time.Time
}

func (d *driver) run(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		img, newer := d.Watch()
		d.noteBrokers(img, began)
		session := d.machine.session.Load()
		if session == nil || !session.Serving() || img == d.idleImage && maps.Equal(d.downSince, d.idleDown) {
			d.leaderlessSince = nil // it goes stale while no rounds run
			notify.Sleep(ctx, livenessInterval, newer)
			continue
		}
		if err := d.round(ctx, session); err != nil {
			d.logger.Debug("a round of balancing failed", "error", err)
		}
		// A round blocks other requests, so pause for four times as long as it took.
		notify.Sleep(ctx, min(max(minRoundInterval, 4*time.Since(began)), attemptTimeout), nil)
	}
}

func (d *driver) round(ctx context.Context, session *replication.LeaderSession) error {
	wasIdle := d.idleImage
	d.idleImage = nil
	ctx, cancel := context.WithTimeout(ctx, d.host.Timeout(attemptTimeout, attemptRoundTrips))
	defer cancel()
	if err := d.deciding.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.deciding.Release(1)

	img := d.Image()
	if added, ok := img.addedTo(wasIdle); ok && len(balance(added, d.view(added, time.Now()))) == 0 &&
		!added.moving() && maps.Equal(d.downSince, d.idleDown) {
		d.idleImage = img
		return nil
	}
	changes := balance(img, d.view(img, time.Now()))
	if len(changes) == 0 {
		if !img.moving() {
			d.idleImage, d.idleDown = img, d.downSince
		}
		return nil
	}
	if err := commit(ctx, session, command{Version: formatVersion, Base: img.index, Changes: changes}); err != nil {
		return err
	}
	d.report(img, changes)
	return nil
}

// addedTo returns img with only the topics that older lacks. It is false if anything else that the
// balancer reads has changed, or if the cluster is unbalanced. Otherwise new topics give the old
// ones no reason to move, so the balancer can look at the new ones alone.
func (img *Image) addedTo(older *Image) (added *Image, ok bool) {
	if older == nil || img.membership.Unbalanced || !maps.Equal(img.brokers, older.brokers) || !reflect.DeepEqual(img.membership, older.membership) {
		return nil, false
	}
	added = new(*img)
	added.topics, added.names, added.touched = map[string]*Topic{}, map[uuid.UUID]string{}, map[string]bool{}
	added.parent, added.load = weak.Pointer[Image]{}, nil
	for was, is := range img.Changed(older) {
		if was != nil {
			return nil, false
		}
		added.put(*is)
	}
	return added, true
}

// report logs the moves, drains and balancing that the changes complete.
func (d *driver) report(before *Image, changes []change) {
	for _, c := range changes {
		switch {
		case c.Kind == removeBroker:
			d.logger.Info("a broker is decommissioned", "id", c.Broker.ID)
		case c.Kind == markBalanced:
			d.logger.Info("replicas and leaders are balanced")
		case c.Placed == nil || c.Placed.Moving():
		case c.Kind == placeQuorum && before.Quorum().Moving():
			d.logger.Info("the controller has other voters", "voters", c.Placed.Replicas)
		case c.Kind == placePartition:
			d.logger.Info("a move has ended", "topic", c.Topic, "partition", c.Placed.Index,
				"from", before.partition(c.Topic, c.Placed.Index).Replicas, "to", c.Placed.Replicas)
		}
	}
}

// moving reports whether any move is recorded.
func (img *Image) moving() bool {
	for _, t := range img.topics {
		for _, p := range t.Partitions {
			if p.Moving() {
				return true
			}
		}
	}
	return img.Quorum().Moving()
}
