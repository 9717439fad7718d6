package checker

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// readReplica returns the records in a broker's files, but for those of aborted
// and open transactions. While the broker runs, it may fail for no good reason.
func readReplica(dataDir, partition string) (contents, error) {
	c := contents{holder: filepath.Base(dataDir), onDisk: true}
	dirs, err := replication.LogDirs(dataDir)
	if err != nil {
		return c, err
	}
	at := slices.IndexFunc(dirs, func(dir string) bool { return strings.HasPrefix(filepath.Base(filepath.Dir(dir)), partition+".") })
	if at < 0 {
		return c, fmt.Errorf("%s has no replica", c.holder)
	}
	l, err := log.Open(log.Config{Dir: dirs[at], ReadOnly: true})
	if err != nil {
		return c, err
	}
	defer l.Close()
	bounds := l.Bounds()
	c.start = bounds.FirstOffset
	open := map[int64][]record{} // by producer
	var view log.View
	defer view.Release()
	for next := bounds.FirstIndex; ; next = view.Entries[len(view.Entries)-1].Index + 1 {
		if err := l.ReadIndex(&view, next, bounds.NextIndex, 1<<20); err != nil || len(view.Entries) == 0 {
			return c, err
		}
		for _, e := range view.Entries {
			if err := c.add(e, open); err != nil {
				return c, fmt.Errorf("%s: entry %d: %w", dirs[at], e.Index, err)
			}
		}
	}
}

func (c *contents) add(e log.Entry, open map[int64][]record) error {
	if e.Count == 0 {
		return nil
	}
	b, err := batch.Parse(e.Data)
	if err != nil || b.IsPrivate() { // the workers of its queue account for it
		return err
	}
	if marker, ok := b.Marker(); ok {
		if marker.Commit {
			c.records = append(c.records, open[marker.ProducerID]...)
		}
		delete(open, marker.ProducerID)
		return nil
	}
	records, err := decodeRecords(b)
	if from := b.Producer().ID; b.IsTransactional() {
		open[from] = append(open[from], records...)
	} else {
		c.records = append(c.records, records...)
	}
	return err
}

func (c contents) holds(l *ledger, id ID) bool {
	value := id.value(l.name)
	return slices.ContainsFunc(c.records, func(r record) bool { return bytes.Equal(r.value, value) })
}

// audit gathers the copies of a partition at the end of a run.
type audit struct {
	*ledger
	final    *contents // nil until the final read is done
	caughtUp []string  // the data folders that caught up
	// localStart is where the leader's files began before the final read, if the topic is tiered.
	localStart int64
}

// conclude takes the final read, and waits until each replica holds the last
// value in it, and so all that came before.
func (a *audit) conclude(ctx context.Context, cluster Cluster, final contents) error {
	a.final = &final
	a.countEvicted()
	var last ID
	var lastOffset int64
	if n := len(final.records); n > 0 {
		last, _ = final.records[n-1].identify(a.name) // judge reports a bad one
		lastOffset = final.records[n-1].offset
	}
	var dirs []string
	if err := Persist(ctx, func() (err error) { dirs, err = cluster.holders(a.topic, a.partition); return err }); err != nil {
		return err
	}
	for _, dir := range dirs {
		if err := Persist(ctx, func() error {
			c, err := readReplica(dir, a.name)
			if evicted := a.cleaning.LocalBytes > 0 && c.start > lastOffset; err == nil && !evicted && !c.holds(a.ledger, last) {
				err = fmt.Errorf("it lacks %v", last)
			}
			return err
		}); err != nil {
			return fmt.Errorf("%s did not catch up on %s: %w", filepath.Base(dir), a.name, err)
		}
		a.caughtUp = append(a.caughtUp, dir)
	}
	return nil
}

// holders returns the data folders of a partition's replicas, which must not be moving.
func (c Cluster) holders(topic string, partition int32) (dirs []string, err error) {
	link := NewLink(c.Addrs...)
	defer link.Close()
	view, err := link.describeAny()
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(view.Topics, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == topic })
	if at < 0 {
		return nil, fmt.Errorf("topic %s is gone", topic)
	}
	if int(partition) >= len(view.Topics[at].Partitions) {
		return nil, fmt.Errorf("topic %s lacks partition %d", topic, partition)
	}
	for _, id := range view.Topics[at].Partitions[partition].Replicas {
		dirs = append(dirs, c.Dirs[id-1])
	}
	return dirs, nil
}

// copies returns the final read, and the files of the stopped brokers.
func (a *audit) copies() (all []contents) {
	if a.final == nil {
		return nil
	}
	all = append(all, *a.final)
	for _, dir := range a.caughtUp {
		if c, err := readReplica(dir, a.name); err != nil {
			a.flag(Unreadable, "%v", err)
		} else {
			all = append(all, c)
		}
	}
	return all
}
