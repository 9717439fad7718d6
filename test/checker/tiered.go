package checker

import (
	"context"
	"fmt"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/client"
)

// localSlack is how many times its local retention a partition may have on disk once the load has ended.
const localSlack = 4

// awaitEviction returns once a tiered partition's leader keeps only a short tail, so that the final
// read has to take the rest from the object store.
func (a *audit) awaitEviction(ctx context.Context, c Cluster) error {
	if a.cleaning.LocalBytes == 0 {
		return nil
	}
	return Persist(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, replyTimeout)
		defer cancel()
		cl, err := client.Connect(ctx, client.Config{Brokers: c.Addrs})
		if err != nil {
			return err
		}
		defer cl.Close()
		report, err := admin.Wrap(cl).Topic(ctx, a.topic)
		if err != nil {
			return err
		}
		tiered := report.Partitions[a.partition].Tiered
		if tiered == nil || tiered.LocalBytes > localSlack*int64(a.cleaning.LocalBytes) {
			return fmt.Errorf("%s does not move its records to the object store: %+v", a.name, tiered)
		}
		a.localStart = tiered.LocalStart
		return nil
	})
}

// countEvicted counts the records of the final read that were no longer on the leader's disk.
func (a *audit) countEvicted() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range a.final.records {
		if r.offset < a.localStart {
			a.found.Evicted++
		}
	}
}
