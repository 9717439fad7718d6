package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
)

// A backup is not taken at one moment. The order of its parts makes it consistent:
//
//  1. Queues and ledgers. A job that dies or is sent back later is still unfinished in them, so it
//     can run again but is not lost.
//  2. The hold, from which on no transaction commits, and every earlier one has all its markers.
//  3. Groups' offsets, which are thereby those of the same transactions as the records.
//  4. Topics. They include every topic that the parts above refer to, even a new dead-letter topic.
//  5. The partitions' ends, which lie at or beyond every offset above.
//  6. The release, which tells whether the hold lasted.

const (
	// firstHold is how long commits wait if the backup dies during its first cut. Each hold that runs
	// out is followed by one twice as long, up to statemsg.MaxHold.
	firstHold = 5 * time.Second
	maxCuts   = 8
	// cutPause lets the commits that have waited go through before the next hold.
	cutPause = 500 * time.Millisecond
	// releaseTimeout bounds a release, which is sent even after the backup is interrupted.
	releaseTimeout = 5 * time.Second
)

var errNotHeld = errors.New("transactions could not be held while the partitions' ends were taken")

// CutOptions says what a backup leaves out.
type CutOptions struct {
	// WithoutUsers leaves out users and their password hashes, which take a right of their own to read.
	WithoutUsers bool
}

// Topics lists the topics that a backup would have now, by name.
func Topics(ctx context.Context, cl *kgo.Client) ([]Topic, error) {
	catalog, err := firstCatalog(ctx, cl, "a backup")
	s := new(Snapshot)
	s.setCatalog(catalog)
	return s.Topics, err
}

// firstCatalog checks the feature level first, since a broker of the first release cannot answer.
func firstCatalog(ctx context.Context, cl *kgo.Client, feature string) (statemsg.Catalog, error) {
	err := retry(ctx, func(ctx context.Context) error { return client.RequireLevel(ctx, cl, formats.Level2, feature) })
	if err != nil {
		return statemsg.Catalog{}, err
	}
	return export[statemsg.Catalog](ctx, cl, statemsg.CatalogSection, 0)
}

// Cut takes a Snapshot, and calls takeEnds at the moment at which the ends of the topics' partitions
// fit it. No transaction commits meanwhile, so takeEnds must be quick. If that could not be ensured,
// Cut calls it again, and only the last call counts.
func Cut(ctx context.Context, cl *kgo.Client, opts CutOptions, takeEnds func(context.Context, []Topic) error) (*Snapshot, error) {
	catalog, err := firstCatalog(ctx, cl, "a backup")
	if err != nil {
		return nil, err
	}
	s := &Snapshot{Version: version}
	s.setCatalog(catalog)
	if s.Access, err = export[statemsg.Access](ctx, cl, statemsg.PolicySection, 0); err != nil {
		return nil, err
	}
	if opts.WithoutUsers {
		s.OmittedUsers = catalog.Users
	} else if catalog.Users > 0 {
		if s.Users, err = export[[]statemsg.User](ctx, cl, statemsg.UsersSection, 0); err != nil {
			return nil, err
		}
	}
	if s.Queues, err = exportShards[statemsg.Queue](ctx, cl, statemsg.QueuesSection, catalog.QueueShards); err != nil {
		return nil, err
	}
	if s.Ledgers, err = export[[]statemsg.Ledgers](ctx, cl, statemsg.LedgersSection, 0); err != nil {
		return nil, err
	}
	for tries, hold := 1, firstHold; ; tries++ {
		began := time.Now()
		err := s.cut(ctx, cl, hold, catalog.GroupShards, takeEnds)
		if err == nil {
			s.dropStale()
			return s, nil
		}
		if !errors.Is(err, errNotHeld) || tries == maxCuts || !notify.Sleep(ctx, cutPause, nil) {
			return nil, cmp.Or(ctx.Err(), err)
		}
		if time.Since(began) > hold {
			hold = min(2*hold, statemsg.MaxHold)
		}
	}
}

// cut does once what needs the hold.
func (s *Snapshot) cut(ctx context.Context, cl *kgo.Client, hold time.Duration, groupShards int32, takeEnds func(context.Context, []Topic) error) error {
	token := rand.Uint64()
	tickets, err := ask[statemsg.Tickets](ctx, cl, &statemsg.HoldRequest{Request: statemsg.With(statemsg.Hold{Token: token, Millis: hold.Milliseconds()})})
	if client.Transient(err) {
		return fmt.Errorf("%w: %w", errNotHeld, err)
	} else if err != nil {
		return fmt.Errorf("holding transactions: %w", err)
	}
	err = s.whileHeld(ctx, cl, groupShards, takeEnds)

	releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	released, failure := ask[statemsg.Released](releasing, cl, &statemsg.HoldRequest{Request: statemsg.With(statemsg.Hold{Token: token, Release: tickets})})
	switch {
	case err != nil:
		return err
	case failure != nil:
		return fmt.Errorf("%w: %w", errNotHeld, failure)
	case !released.Held:
		return fmt.Errorf("%w: that took over %v, or a coordinator of transactions changed", errNotHeld, hold)
	}
	s.Prepared, s.PreparedUnlisted = released.Prepared, released.Unlisted
	return nil
}

func (s *Snapshot) whileHeld(ctx context.Context, cl *kgo.Client, groupShards int32, takeEnds func(context.Context, []Topic) error) (err error) {
	if s.Groups, err = exportShards[statemsg.Group](ctx, cl, statemsg.GroupsSection, groupShards); err != nil {
		return err
	}
	catalog, err := export[statemsg.Catalog](ctx, cl, statemsg.CatalogSection, 0)
	if err != nil {
		return err
	}
	s.setCatalog(catalog)
	return takeEnds(ctx, s.Topics)
}

// setCatalog leaves out a topic that is being restored, or was at an earlier call: the queues may have
// been read before it had them.
func (s *Snapshot) setCatalog(c statemsg.Catalog) {
	s.ClusterID, s.Time, s.NextProducerID, s.Settings, s.GroupSettings = c.ClusterID, c.Time, c.NextProducerID, c.Settings, c.GroupSettings
	omitted := s.OmittedTopics
	s.Topics, s.OmittedTopics = nil, nil
	for _, t := range c.Topics {
		if _, earlier := slices.BinarySearch(omitted, t.Name); earlier || t.Restoring {
			s.OmittedTopics = append(s.OmittedTopics, t.Name)
		} else {
			s.Topics = append(s.Topics, t.Topic)
		}
	}
}

// dropStale drops what belongs to deleted topics and groups, and orders the rest.
func (s *Snapshot) dropStale() {
	listed := map[uuid.UUID]bool{}
	for _, t := range s.Topics {
		listed[t.ID] = true
	}
	incarnations := map[statemsg.Text]int64{}
	for i := range s.Groups {
		g := &s.Groups[i]
		g.Offsets = slices.DeleteFunc(g.Offsets, func(o statemsg.Offset) bool { return !listed[o.Topic] })
		incarnations[g.Name], g.Incarnation = g.Incarnation, 0
	}
	s.Groups = slices.DeleteFunc(s.Groups, func(g statemsg.Group) bool { return !g.Share && len(g.Offsets) == 0 })
	for i := range s.Queues {
		q := &s.Queues[i]
		// After a recovery a group may have a lower number than its state, which it then takes over.
		present := incarnations[q.Name]
		deleted := present == 0 || present > q.Incarnation
		q.Partitions = slices.DeleteFunc(q.Partitions, func(p statemsg.Progress) bool { return deleted || !listed[p.Topic] })
		q.Incarnation = 0
	}
	s.Queues = slices.DeleteFunc(s.Queues, func(q statemsg.Queue) bool { return len(q.Partitions) == 0 })
	s.Ledgers = slices.DeleteFunc(s.Ledgers, func(l statemsg.Ledgers) bool { return !listed[l.Topic] })
	slices.SortFunc(s.Groups, func(a, b statemsg.Group) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(s.Queues, func(a, b statemsg.Queue) int { return cmp.Compare(a.Name, b.Name) })
}
