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
	// livenessInterval is how often a balancer with nothing to do sees who is up.
	livenessInterval = 500 * time.Millisecond
)

// driver runs the balancer while this broker leads the controller. All that it
// has decided is in the image, so the next leader simply goes on.
type driver struct {
	*Controller
	livenessTracker
	logger *slog.Logger
	// idleImage is the last image that called for nothing and had nothing moving, and
	// idleDown who was down then.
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
			d.leaderlessSince = nil // only rounds keep it true
			notify.Sleep(ctx, livenessInterval, newer)
			continue
		}
		if err := d.round(ctx, session); err != nil {
			d.logger.Debug("a round of balancing came to nothing", "error", err)
		}
		// However large the cluster, rounds leave most of the time to requests.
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

// addedTo returns img with only the topics that an older image lacks, if nothing else
// that the balancer reads has changed. While no evening out is due, new topics give the
// others no cause to move, so they can be looked at alone.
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
		added.put(is)
	}
	return added, true
}

// report logs what changes have completed.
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
