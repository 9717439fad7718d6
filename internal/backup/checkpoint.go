package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/backup/records"
	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

// A checkpoint is the manifest of an unfinished backup, with only a table. It spares the next backup
// reading those records from the brokers again. It is a hint: it keeps no chunk from being pruned, and
// what it says is checked as that of a finished backup is.
const (
	checkpointsFolder  = "unfinished/"
	checkpointInterval = 5 * time.Minute
	maxCheckpoints     = 8 // that a backup reads
)

func checkpointKey(cluster, id string) string { return prefixOf(cluster) + checkpointsFolder + id }

func listCheckpoints(ctx context.Context, store objects.Store, cluster string) (keys []string, err error) {
	for object, err := range store.List(ctx, prefixOf(cluster)+checkpointsFolder, "") {
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", store, err)
		}
		keys = append(keys, object.Key)
	}
	return keys, nil
}

// keepCheckpoints writes checkpoints until stop is called, which writes a last one if the backup has failed.
func (c *creator) keepCheckpoints(ctx context.Context) (stop func(failed bool)) {
	m := c.m
	writing, cancel := context.WithCancel(ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		for notify.Sleep(writing, checkpointInterval, nil) {
			_ = c.checkpoint(writing, m)
		}
	})
	return func(failed bool) {
		cancel()
		writer.Wait()
		if failed {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
			defer cancel()
			_ = c.checkpoint(ctx, m)
		}
	}
}

func (c *creator) checkpoint(ctx context.Context, m manifest) (err error) {
	copied := c.session.Copied()
	var entries []entry
	for _, id := range slices.SortedFunc(maps.Keys(copied), compareIDs) {
		if p := copied[id]; p.End > c.earlier.end(id) && len(p.Chunks) > 0 {
			e, err := newEntry(ctx, c.repo, id, p)
			if err != nil {
				return err
			}
			entries = append(entries, e)
		}
	}
	if m.Table, err = putLines(ctx, c.repo, entries, tablePageBytes); err != nil || len(entries) == 0 {
		return err
	}
	return putManifest(ctx, c.store, checkpointKey(m.Cluster, m.ID), &m)
}

// earlier is what a new backup builds on: the cluster's last backup, and the checkpoints since.
type earlier struct {
	entries     map[records.ID]*entry
	checkpoints []string // their keys
}

// readEarlier skips what is damaged, which the backup then reads from the cluster.
func readEarlier(ctx context.Context, store objects.Store, repo chunks.Reader, cluster string) (earlier, error) {
	e := earlier{entries: map[records.ID]*entry{}}
	found, err := loadCluster(ctx, store, cluster)
	if err != nil {
		return e, err
	}
	found = slices.DeleteFunc(found, func(m *manifest) bool { return m.Problem != "" })
	found = found[max(len(found)-1, 0):]
	if e.checkpoints, err = listCheckpoints(ctx, store, cluster); err != nil {
		return e, err
	}
	for _, key := range e.checkpoints[max(len(e.checkpoints)-maxCheckpoints, 0):] {
		if m, err := readManifest(ctx, store, key, cluster, path.Base(key)); err == nil {
			found = append(found, m)
		}
	}
	for _, m := range found {
		for _, page := range m.Table {
			entries, err := getLines[entry](ctx, repo, page)
			if err != nil && !errors.Is(err, chunks.ErrDamaged) {
				return e, err
			}
			for _, next := range entries {
				if next.Records.End >= e.end(next.id()) {
					e.entries[next.id()] = &next
				}
			}
		}
	}
	return e, nil
}

// end returns the offset up to which a partition has been copied before.
func (e earlier) end(id records.ID) int64 {
	if known := e.entries[id]; known != nil {
		return known.Records.End
	}
	return 0
}

// partition returns nil if nothing of the partition can be reused.
func (e earlier) partition(ctx context.Context, repo chunks.Reader, id records.ID) (*records.Partition, error) {
	known := e.entries[id]
	if known == nil {
		return nil, nil
	}
	p, err := known.get(ctx, repo)
	if errors.Is(err, chunks.ErrDamaged) {
		return nil, nil
	}
	return &p, err
}
