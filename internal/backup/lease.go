package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/storage/objects"
)

const (
	// leaseLapse is the age, by the store's clock, from which a lease counts as that of a dead process.
	leaseLapse   = 10 * time.Minute
	leaseRenewal = time.Minute
	// cleanupTimeout bounds what a command still does in the store after it has been interrupted.
	cleanupTimeout = 10 * time.Second

	leasesFolder = "running/"
)

// activity is what the holder of a lease is doing.
type activity string

const (
	creating  activity = "create"
	restoring activity = "restore"
	pruning   activity = "prune"
)

var errLeaseLapsed = fmt.Errorf("this command was paused or cut off from the store for %v, so a prune may have taken it for dead", leaseLapse)

// A lease is an empty object, ACTIVITY.BACKUP.NONCE, which tells a prune that a command is at work.
// Its age is measured by the store's clock alone, so the machines' clocks do not matter.
type lease struct {
	store objects.Store
	key   string
	stop  func() // ends the renewals, and waits for them

	mu      sync.Mutex // held across a renewal
	renewed time.Time
	lapsed  bool
}

// takeLease writes a lease, and renews it until release or stop.
func takeLease(ctx context.Context, store objects.Store, cluster string, what activity, backup string) (*lease, error) {
	l := &lease{store: store, key: fmt.Sprintf("%s%s%s.%s.%s", prefixOf(cluster), leasesFolder, what, backup, rand.Text())}
	renewing, cancel := context.WithCancel(ctx)
	var renewals sync.WaitGroup
	l.stop = func() {
		cancel()
		renewals.Wait()
	}
	if _, err := l.renew(ctx); err != nil {
		l.release(ctx)
		return nil, err
	}
	renewals.Go(func() {
		for tick := time.Tick(leaseRenewal); ; {
			select {
			case <-renewing.Done():
				return
			case <-tick:
				_, _ = l.renew(renewing) // The holder's own last renewal finds any gap.
			}
		}
	})
	return l, nil
}

// renew returns the store's time. It fails if the lease has ever been old enough to be ignored.
func (l *lease) renew(ctx context.Context) (time.Time, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.store.Put(ctx, l.key, nil); err != nil {
		return time.Time{}, fmt.Errorf("writing to %s: %w", l.store, err)
	}
	for object, err := range l.store.List(ctx, l.key, "") {
		if err != nil {
			return time.Time{}, fmt.Errorf("listing %s: %w", l.store, err)
		}
		// A renewal's worth of margin covers the time between a Put's stamp and its effect.
		l.lapsed = l.lapsed || !l.renewed.IsZero() && object.Modified.Sub(l.renewed) >= leaseLapse-leaseRenewal
		if l.renewed = object.Modified; l.lapsed {
			return time.Time{}, errLeaseLapsed
		}
		return l.renewed, nil
	}
	return time.Time{}, errors.New(l.store.String() + " does not list an object that was just written")
}

// release deletes the lease, even after an interruption. One that stays lapses.
func (l *lease) release(ctx context.Context) {
	l.stop()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_ = l.store.Delete(ctx, l.key)
}

// holder is another command's lease.
type holder struct {
	activity activity
	backup   string
}

// listLeases returns the leases that are alive at a time by the store's clock, and the keys of
// those that have lapsed. It leaves out the one with the key own.
func listLeases(ctx context.Context, store objects.Store, cluster string, now time.Time, own string) (alive []holder, lapsed []string, err error) {
	for object, err := range store.List(ctx, prefixOf(cluster)+leasesFolder, "") {
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("listing %s: %w", store, err)
		case object.Key == own:
		case now.Sub(object.Modified) >= leaseLapse:
			lapsed = append(lapsed, object.Key)
		default:
			what, rest, _ := strings.Cut(path.Base(object.Key), ".")
			backup, _, _ := strings.Cut(rest, ".")
			alive = append(alive, holder{activity(what), backup})
		}
	}
	return alive, lapsed, nil
}
