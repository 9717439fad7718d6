package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

// PruneOptions say which backups Prune removes. With no IDs and no rule it removes none, and only
// deletes the chunks that no backup needs.
type PruneOptions struct {
	// Cluster is needed if the store has backups of several, unless IDs or AllClusters is given.
	Cluster     string
	AllClusters bool
	// IDs are the backups to remove. They exclude the rules.
	IDs []string
	// The rules keep a backup that is one of its cluster's last KeepLast, or is younger than
	// KeepWithin. They always keep the newest, and any whose manifest cannot be read. A backup
	// that is damaged, unconfirmed or dated in the future does not take the place of an older one.
	KeepLast   int
	KeepWithin time.Duration
	// DryRun writes nothing, and gives the result that there would be.
	DryRun bool
}

// Pruned is the result of Prune.
type Pruned struct {
	Removed []Summary `json:"removed"`
	Kept    []Summary `json:"kept"`
	// Chunks and Bytes count what was deleted beside the manifests.
	Chunks int      `json:"chunks"`
	Bytes  int64    `json:"bytes"`
	Notes  []string `json:"notes,omitempty"`
}

// errBusy is wrapped by the error for chunks that cannot be deleted now, and can by a later prune.
var errBusy = errors.New("unused chunks stay until the next prune")

// Prune removes backups, and then the chunks that no backup needs. It may be interrupted at any
// point, and may run beside any other command. With an error, the result says what was done before.
func Prune(ctx context.Context, store objects.Store, opts PruneOptions) (Pruned, error) {
	p := pruner{opts: opts, store: store, result: Pruned{Removed: []Summary{}, Kept: []Summary{}}}
	clusters, err := p.scope(ctx)
	if err != nil {
		return p.result, err
	}
	var failures []error
	for _, cluster := range clusters {
		if err := p.pruneCluster(ctx, cluster); errors.Is(err, errBusy) {
			p.result.Notes = append(p.result.Notes, fmt.Sprintf("in cluster %s, %v", cluster, err))
		} else {
			failures = append(failures, err)
		}
	}
	return p.result, errors.Join(failures...)
}

type pruner struct {
	opts   PruneOptions
	store  objects.Store
	named  []*manifest // by opts.IDs
	result Pruned
}

// scope returns the clusters to prune.
func (p *pruner) scope(ctx context.Context) ([]string, error) {
	switch o := p.opts; {
	case o.KeepLast < 0 || o.KeepWithin < 0:
		return nil, errors.New("a rule for keeping backups is negative")
	case len(o.IDs) > 0 && (o.KeepLast > 0 || o.KeepWithin > 0):
		return nil, errors.New("name the backups to remove, or give rules for those to keep, but not both")
	}
	found, err := load(ctx, p.store, p.opts.Cluster)
	if err != nil {
		return nil, err
	}
	if len(p.opts.IDs) > 0 {
		p.named, err = choose(p.store, found, p.opts.IDs...)
		return clustersOf(p.named), err
	}
	clusters := clustersOf(found)
	if p.opts.AllClusters || len(clusters) == 0 {
		// A cluster whose first backup was interrupted has only chunks.
		if clusters, err = listClusters(ctx, p.store, p.opts.Cluster); err != nil {
			return nil, err
		}
	}
	if !p.opts.AllClusters && len(clusters) > 1 {
		return nil, severalClusters(p.store, clusters)
	}
	return clusters, nil
}

func (p *pruner) pruneCluster(ctx context.Context, cluster string) error {
	// others returns what else is at work. A dry run has no lease to tell it the store's time.
	now := time.Now()
	others := func() ([]holder, []string, error) { return listLeases(ctx, p.store, cluster, now, "") }
	if !p.opts.DryRun {
		own, err := takeLease(ctx, p.store, cluster, pruning, "")
		if err != nil {
			return err
		}
		defer own.release(ctx)
		others = func() (_ []holder, _ []string, err error) {
			if now, err = own.renew(ctx); err != nil {
				return nil, nil, err
			}
			return listLeases(ctx, p.store, cluster, now, own.key)
		}
	}
	// The manifests come first, so the listings after them have their chunks, and the lease of
	// any create that may still withdraw one.
	found, err := loadCluster(ctx, p.store, cluster)
	if err != nil {
		return err
	}
	repo, err := chunks.Open(ctx, p.store, prefixOf(cluster))
	if err != nil {
		return err
	}
	running, lapsed, err := others()
	if err != nil {
		return err
	}
	w := newWalker(repo)
	removed, kept, err := p.divide(ctx, w, found, running, now)
	if err != nil {
		return err
	}
	p.result.Kept = append(p.result.Kept, summaries(kept)...)
	for _, m := range removed {
		// A failure ends the prune, since no chunk may go while a manifest might still refer to it.
		if err := p.delete(ctx, manifestKey(cluster, m.ID)); err != nil {
			return err
		}
		p.result.Removed = append(p.result.Removed, m.Summary)
	}
	if err := busy(running); err != nil {
		return err
	}
	checkpoints, err := listCheckpoints(ctx, p.store, cluster)
	if err == nil {
		err = p.delete(ctx, append(lapsed, checkpoints...)...)
	}
	if err != nil {
		return err
	}
	return p.deleteChunks(ctx, w, kept, func() error {
		// A create writes its manifest before it deletes its lease, so this order cannot miss both.
		running, _, err := others()
		if err != nil {
			return err
		}
		ids, err := listIDs(ctx, p.store, cluster)
		if err != nil {
			return err
		}
		for _, id := range ids {
			if !slices.ContainsFunc(kept, func(m *manifest) bool { return m.ID == id }) {
				return fmt.Errorf("%w, because backup %s was made meanwhile", errBusy, id)
			}
		}
		return busy(running)
	})
}

func (p *pruner) delete(ctx context.Context, keys ...string) error {
	if p.opts.DryRun || len(keys) == 0 {
		return nil
	}
	if err := p.store.Delete(ctx, keys...); err != nil {
		return fmt.Errorf("deleting from %s: %w", p.store, err)
	}
	return nil
}

func busy(running []holder) error {
	if len(running) == 0 {
		return nil
	}
	return fmt.Errorf("%w, because a %s is running, or was killed in the last %v minutes", errBusy, running[0].activity, leaseLapse.Minutes())
}

// divide applies the options to one cluster's backups, which come with the oldest first. It leaves
// only kept backups in w.
func (p *pruner) divide(ctx context.Context, w *walker, found []*manifest, running []holder, storeTime time.Time) (removed, kept []*manifest, err error) {
	newer := 0 // backups that can be relied on
	for _, m := range slices.Backward(found) {
		remove := slices.ContainsFunc(p.named, func(named *manifest) bool { return named.ID == m.ID })
		switch o := p.opts; {
		case o.KeepLast == 0 && o.KeepWithin == 0, m.Problem != "":
		case newer >= max(o.KeepLast, 1):
			// Either clock may have jumped ahead.
			remove = o.KeepWithin == 0 || min(time.Since(m.Started), storeTime.Sub(m.Started)) > o.KeepWithin
		default:
			doubt, err := doubtAbout(ctx, w, m, running)
			if err != nil {
				return nil, nil, err
			}
			if doubt == "" {
				newer++
			} else {
				p.result.Notes = append(p.result.Notes, fmt.Sprintf("backup %s is kept but not counted, because %s", m.ID, doubt))
			}
		}
		if remove && slices.Contains(running, holder{restoring, m.ID}) {
			remove, p.result.Notes = false, append(p.result.Notes, fmt.Sprintf("backup %s is kept, because it is being restored", m.ID))
		}
		if remove {
			removed = append(removed, m)
		} else {
			kept = append(kept, m)
		}
	}
	slices.Reverse(removed)
	slices.Reverse(kept)
	return removed, kept, nil
}

// doubtAbout says why no older backup should be given up for m, or returns "". It reads no records,
// so it knows only of missing chunks, damaged pages, and the damage that a verify has marked.
func doubtAbout(ctx context.Context, w *walker, m *manifest, running []holder) (string, error) {
	switch {
	case slices.Contains(running, holder{creating, m.ID}):
		return "its create has not ended", nil
	case m.inFuture():
		return "it is dated in the future", nil
	}
	if err := w.walk(ctx, m); err != nil || w.sound() {
		return "", err
	}
	*w = *newWalker(w.repo) // so that the next backup is judged by its own chunks
	return "it may be damaged, which verify will tell", nil
}

// deleteChunks deletes what the kept backups do not need, provided that all they need is known.
func (p *pruner) deleteChunks(ctx context.Context, w *walker, kept []*manifest, confirm func() error) error {
	for _, m := range kept {
		if err := w.walk(ctx, m); err != nil {
			return err
		}
		if m.Problem != "" {
			return fmt.Errorf("no chunks were deleted, because backup %s may need any of them: %s", m.ID, m.Problem)
		}
	}
	if err := w.damage(); err != nil {
		return fmt.Errorf("no chunks were deleted, because a kept backup may need any of them, and verify says which: %w", err)
	}
	garbage, err := w.repo.Garbage(ctx, w.found)
	if err == nil && !p.opts.DryRun {
		err = w.repo.Remove(ctx, garbage, confirm)
	}
	if err == nil {
		p.result.Chunks, p.result.Bytes = p.result.Chunks+len(garbage.Copies), p.result.Bytes+garbage.Bytes
	}
	return err
}
