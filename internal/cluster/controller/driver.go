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
	// steerEvery is the least pause between two rounds of the balancer.
	steerEvery = 50 * time.Millisecond
	// lookEvery is how often a balancer with nothing to do sees who is up.
	lookEvery = 500 * time.Millisecond
)

// driver runs the balancer while this broker leads the controller. All that it
// has decided is in the image, so the next leader simply goes on.
type driver struct {
	*Controller
	lookout
	logger *slog.Logger
	// resting is the last image that called for nothing and had nothing moving, and
	// restingWith who was down then.
	resting     *Image
	restingWith map[int32]time.Time
}

func (d *driver) run(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		img, newer := d.Watch()
		d.noteBrokers(img, began)
		lead := d.machine.lead.Load()
		if lead == nil || !lead.Serving() || img == d.resting && maps.Equal(d.downSince, d.restingWith) {
			d.leaderlessSince = nil // only rounds keep it true
			notify.Sleep(ctx, lookEvery, newer)
			continue
		}
		if err := d.round(ctx, lead); err != nil {
			d.logger.Debug("a round of balancing came to nothing", "error", err)
		}
		// However large the cluster, rounds leave most of the time to requests.
		notify.Sleep(ctx, min(max(steerEvery, 4*time.Since(began)), attemptTimeout), nil)
	}
}

func (d *driver) round(ctx context.Context, lead *replication.LeaderSession) error {
	rested := d.resting
	d.resting = nil
	ctx, cancel := context.WithTimeout(ctx, d.host.Timeout(attemptTimeout, attemptRoundTrips))
	defer cancel()
	if err := d.deciding.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.deciding.Release(1)

	img := d.Image()
	if added, ok := img.addedTo(rested); ok && len(balance(added, d.look(added, time.Now()))) == 0 &&
		!added.moving() && maps.Equal(d.downSince, d.restingWith) {
		d.resting = img
		return nil
	}
	changes := balance(img, d.look(img, time.Now()))
	if len(changes) == 0 {
		if !img.moving() {
			d.resting, d.restingWith = img, d.downSince
		}
		return nil
	}
	if err := commit(ctx, lead, command{Version: formatVersion, Base: img.index, Changes: changes}); err != nil {
		return err
	}
	d.report(img, changes)
	return nil
}

// addedTo returns img with only the topics that an older image lacks, if nothing else
// that the balancer reads has changed. While no evening out is due, new topics give the
// others no cause to move, so they can be looked at alone.
func (img *Image) addedTo(older *Image) (added *Image, ok bool) {
	if older == nil || img.roster.Uneven || !maps.Equal(img.brokers, older.brokers) || !reflect.DeepEqual(img.roster, older.roster) {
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
		case c.Kind == noteEven:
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
