package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/backup/records"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

// VerifyOptions say what Verify reads.
type VerifyOptions struct {
	Work
	// Cluster and IDs narrow the backups down, unless they are empty.
	Cluster string
	IDs     []string
}

// Verified is the result of Verify.
type Verified struct {
	Backups []Verdict `json:"backups"`
	// Chunks and Bytes count what was read, once however many backups share it.
	Chunks int      `json:"chunks"`
	Bytes  int64    `json:"bytes"`
	Notes  []string `json:"notes,omitempty"`
}

// Verdict is what Verify found in one backup.
type Verdict struct {
	ID      string   `json:"id"`
	Cluster string   `json:"cluster"`
	Damage  []Damage `json:"damage,omitempty"`
}

// Damage is a part of a backup that cannot be restored.
type Damage struct {
	// Part is "manifest", "state", "table" or a partition.
	Part string `json:"part"`
	// Chunks is how many of its chunks are damaged, and Why describes the first.
	Chunks int    `json:"chunks"`
	Why    string `json:"why"`
}

// Verify reads all that some backups refer to, and checks it. Damage is in the result, and is no
// error. It is also recorded in the store, so that the next backup does not reuse a damaged chunk.
func Verify(ctx context.Context, store objects.Store, opts VerifyOptions) (Verified, error) {
	found, err := load(ctx, store, opts.Cluster)
	if err == nil && len(opts.IDs) > 0 {
		found, err = choose(store, found, opts.IDs...)
	}
	if err != nil {
		return Verified{}, err
	}
	if len(found) == 0 {
		return Verified{}, fmt.Errorf("%s has no backups", store)
	}
	v := verifier{crew: crew{Work: opts.Work}, store: store}
	for _, cluster := range clustersOf(found) {
		if err := v.verifyCluster(ctx, cluster, ofCluster(found, cluster)); err != nil {
			return Verified{}, err
		}
	}
	return v.result, nil
}

type verifier struct {
	crew
	store  objects.Store
	result Verified
}

func (v *verifier) verifyCluster(ctx context.Context, cluster string, backups []*manifest) error {
	repo, err := chunks.Open(ctx, v.store, prefixOf(cluster))
	if err != nil {
		return err
	}
	w := newWalker(repo)
	for _, m := range backups {
		if err := w.walk(ctx, m); err != nil {
			return err
		}
	}
	damaged, err := v.readLeaves(ctx, w)
	if err != nil {
		return err
	}
	for page, err := range w.pages {
		if err != nil {
			damaged[page] = err
		}
	}
	if err := repo.RetireDamaged(ctx); err != nil {
		v.result.Notes = append(v.result.Notes, fmt.Sprintf("the next backup may reuse damaged chunks, since they could not be marked: %v", err))
	}

	remaining, err := listIDs(ctx, v.store, cluster)
	if err != nil {
		return err
	}
	for _, m := range backups {
		verdict := Verdict{ID: m.ID, Cluster: cluster}
		switch {
		case !slices.Contains(remaining, m.ID):
			v.result.Notes = append(v.result.Notes, fmt.Sprintf("backup %s was pruned meanwhile", m.ID))
			continue
		case m.Problem != "":
			verdict.Damage = []Damage{{Part: "manifest", Why: m.Problem}}
		case len(damaged) > 0:
			if verdict.Damage, err = locate(ctx, repo, m, damaged); err != nil {
				return err
			}
		}
		v.result.Backups = append(v.result.Backups, verdict)
	}
	return nil
}

// readLeaves reads the chunks that the walk did not, and returns the damaged ones.
func (v *verifier) readLeaves(ctx context.Context, w *walker) (map[chunks.Ref]error, error) {
	var total int64
	leaves := slices.Collect(maps.Keys(w.leaves))
	for _, ref := range leaves {
		size, _ := w.repo.Stored(ref)
		total += size
	}
	v.result.Chunks, v.result.Bytes = v.result.Chunks+len(leaves)+len(w.pages), v.result.Bytes+total
	for ref := range w.pages {
		size, _ := w.repo.Stored(ref)
		v.result.Bytes += size
	}

	var mu sync.Mutex
	damaged := map[chunks.Ref]error{}
	v.begin("Verifying", total)
	return damaged, v.each(ctx, len(leaves), func(ctx context.Context, i int) error {
		_, err := w.repo.Get(ctx, leaves[i])
		size, _ := w.repo.Stored(leaves[i])
		v.advance(size, size)
		if !errors.Is(err, chunks.ErrDamaged) {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		damaged[leaves[i]] = err
		return nil
	})
}

// locate returns the parts of a backup that have damaged chunks.
func locate(ctx context.Context, repo chunks.Reader, m *manifest, damaged map[chunks.Ref]error) (found []Damage, err error) {
	// intact counts a damaged chunk against a part.
	intact := func(part string, ref chunks.Ref) bool {
		why := damaged[ref]
		if why == nil {
			return true
		}
		if len(found) == 0 || found[len(found)-1].Part != part {
			found = append(found, Damage{Part: part, Why: why.Error()})
		}
		found[len(found)-1].Chunks++
		return false
	}
	intactOf := func(part string, refs []chunks.Ref) []chunks.Ref {
		return slices.DeleteFunc(slices.Clone(refs), func(ref chunks.Ref) bool { return !intact(part, ref) })
	}
	intactOf("state", m.State)
	entries, err := getLines[entry](ctx, repo, intactOf("table", m.Table)...)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		paged, err := getLines[records.Chunk](ctx, repo, intactOf(e.id().String(), e.Pages)...)
		if err != nil {
			return nil, err
		}
		for _, c := range append(paged, e.Chunks...) {
			intact(e.id().String(), c.Ref)
		}
	}
	return found, nil
}
