package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

// Latest stands for the id of a cluster's newest backup.
const Latest = "latest"

// storeReaders is how many small objects are read at once.
const storeReaders = 8

// List returns the backups of one cluster, or of all if it is empty. They are ordered by cluster,
// and then from the oldest to the newest.
func List(ctx context.Context, store objects.Store, cluster string) ([]Summary, error) {
	found, err := load(ctx, store, cluster)
	return summaries(found), err
}

func summaries(found []*manifest) []Summary {
	all := make([]Summary, len(found))
	for i, m := range found {
		all[i] = m.Summary
	}
	return all
}

// listClusters returns the clusters that have any object, or only the one named, which must have.
func listClusters(ctx context.Context, store objects.Store, only string) (clusters []string, err error) {
	// Each listing is read for its first key, and the next begins after that cluster's keys.
	for after, more := "", true; more; {
		more = false
		for object, err := range store.List(ctx, root, after) {
			if err != nil {
				return nil, fmt.Errorf("listing %s: %w", store, err)
			}
			if cluster, _, ok := strings.Cut(object.Key[len(root):], "/"); ok && clusterPattern.MatchString(cluster) {
				clusters, after, more = append(clusters, cluster), max(prefixOf(cluster)+"~", object.Key), true
				break
			}
		}
	}
	if clusters = slices.Compact(clusters); only == "" {
		return clusters, nil
	}
	if !slices.Contains(clusters, only) {
		return nil, fmt.Errorf("%s has no backups of cluster %q", store, only)
	}
	return []string{only}, nil
}

func listIDs(ctx context.Context, store objects.Store, cluster string) (ids []string, err error) {
	for object, err := range store.List(ctx, prefixOf(cluster)+manifestsFolder, "") {
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", store, err)
		}
		if id := path.Base(object.Key); idPattern.MatchString(id) && object.Key == manifestKey(cluster, id) {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// load is List with whole manifests.
func load(ctx context.Context, store objects.Store, only string) (all []*manifest, err error) {
	clusters, err := listClusters(ctx, store, only)
	if err != nil {
		return nil, err
	}
	for _, cluster := range clusters {
		found, err := loadCluster(ctx, store, cluster)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// loadCluster returns a cluster's manifests, the oldest first. One that is unreadable has a Problem.
func loadCluster(ctx context.Context, store objects.Store, cluster string) ([]*manifest, error) {
	ids, err := listIDs(ctx, store, cluster)
	if err != nil {
		return nil, err
	}
	found := make([]*manifest, len(ids))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(storeReaders)
	for i, id := range ids {
		readers.Go(func() (err error) {
			switch found[i], err = readManifest(ctx, store, manifestKey(cluster, id), cluster, id); {
			case errors.Is(err, chunks.ErrDamaged), errors.Is(err, errNewerFormat):
				found[i] = &manifest{Summary: Summary{ID: id, Cluster: cluster, Problem: err.Error()}}
			case err != nil && !errors.Is(err, objects.ErrNotFound): // or else it has just been pruned
				return fmt.Errorf("reading backup %s from %s: %w", id, store, err)
			}
			return nil
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(m *manifest) bool { return m == nil })
	// An id gives the second in which its backup began, even if the manifest is unreadable.
	second := func(m *manifest) string { return m.ID[:strings.LastIndex(m.ID, "-")] }
	slices.SortStableFunc(found, func(a, b *manifest) int {
		return cmp.Or(strings.Compare(second(a), second(b)), a.Started.Compare(b.Started))
	})
	return found, nil
}

// choose returns the backups that some ids name, in the order of found.
func choose(store objects.Store, found []*manifest, ids ...string) ([]*manifest, error) {
	chosen := map[string]bool{}
	for _, id := range ids {
		switch {
		case id == Latest && len(found) == 0:
			return nil, fmt.Errorf("%s has no backups", store)
		case id == Latest && found[0].Cluster != found[len(found)-1].Cluster:
			return nil, severalClusters(store, clustersOf(found))
		case id == Latest && found[len(found)-1].inFuture():
			return nil, fmt.Errorf("backup %s is dated in the future, so it may not be the latest: name a backup by its id", found[len(found)-1].ID)
		case id == Latest:
			id = found[len(found)-1].ID
		case !slices.ContainsFunc(found, func(m *manifest) bool { return m.ID == id }):
			return nil, fmt.Errorf("%s has no backup %q", store, id)
		}
		chosen[id] = true
	}
	return slices.DeleteFunc(slices.Clone(found), func(m *manifest) bool { return !chosen[m.ID] }), nil
}

// ErrSeveralClusters is wrapped by the error of a call that needs to be told which cluster it is for.
var ErrSeveralClusters = errors.New("backups of several clusters")

func severalClusters(store objects.Store, clusters []string) error {
	return fmt.Errorf("%s has %w: %s", store, ErrSeveralClusters, strings.Join(clusters, ", "))
}

func clustersOf(found []*manifest) (clusters []string) {
	for _, m := range found {
		clusters = append(clusters, m.Cluster)
	}
	return slices.Compact(clusters)
}

func ofCluster(found []*manifest, cluster string) []*manifest {
	return slices.DeleteFunc(slices.Clone(found), func(m *manifest) bool { return m.Cluster != cluster })
}
