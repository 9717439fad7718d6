package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/backup/records"
	"github.com/raftwood/raftwood/internal/backup/state"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/base/release"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

const (
	// maxCuts is how often a backup takes a cut before it gives up. A cut is lost if records up to
	// it are deleted before they have been copied.
	maxCuts = 10
	// estimateTimeout bounds the lookups that serve only the progress.
	estimateTimeout = 5 * time.Second
	askTimeout      = 30 * time.Second
)

// CreateOptions are the choices of Create.
type CreateOptions struct {
	Work
	// WithoutUsers leaves out the users, and so their password hashes.
	WithoutUsers bool
}

// Created is the result of Create.
type Created struct {
	Summary
	Notes []string `json:"notes,omitempty"`
}

// Create backs up the cluster of cl, which needs the option client.OwnRequests. If it fails there
// is no new backup, and the next call reuses what this one stored.
func Create(ctx context.Context, cl *kgo.Client, store objects.Store, opts CreateOptions) (Created, error) {
	started := time.Now().UTC()
	c := &creator{crew: crew{Work: opts.Work}, cl: cl, store: store, withoutUsers: opts.WithoutUsers}
	topics, err := state.Topics(ctx, cl) // first, since it says if the cluster or the user cannot make backups
	if err != nil {
		return Created{}, err
	}
	cluster, err := clusterID(ctx, cl)
	if err != nil {
		return Created{}, err
	}
	c.m = manifest{Format: formats.Backup, Release: release.Version(), Summary: Summary{ID: newID(started), Cluster: cluster, Started: started}}

	// The lease comes before the list of chunks, so a prune either sees it or has already retired what it will delete.
	own, err := takeLease(ctx, store, cluster, creating, c.m.ID)
	if err != nil {
		return Created{}, err
	}
	snapshot, err := c.copy(ctx, topics)
	if err == nil {
		_, err = own.renew(ctx)
	}
	if err != nil {
		own.release(ctx)
		return Created{}, err
	}
	if err := c.commit(ctx, own); err != nil {
		return Created{}, err
	}
	return Created{c.m.Summary, snapshot.Notes()}, nil
}

func clusterID(ctx context.Context, cl *kgo.Client) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	m, err := kadm.NewClient(cl).BrokerMetadata(ctx)
	if err == nil && !clusterPattern.MatchString(m.Cluster) {
		err = fmt.Errorf("the cluster's id %q cannot be part of a key", m.Cluster)
	}
	return m.Cluster, err
}

// creator is one call of Create.
type creator struct {
	crew
	cl           *kgo.Client
	store        objects.Store
	withoutUsers bool
	m            manifest
	repo         *chunks.Repository
	session      *records.Session
	earlier      earlier
}

// copy stores all the backup's chunks, and completes its manifest.
func (c *creator) copy(ctx context.Context, topics []state.Topic) (snapshot *state.Snapshot, err error) {
	if c.repo, err = chunks.Open(ctx, c.store, prefixOf(c.m.Cluster)); err != nil {
		return nil, err
	}
	if c.earlier, err = readEarlier(ctx, c.store, c.repo, c.m.Cluster); err != nil {
		return nil, err
	}
	c.session = records.NewSession(c.cl)
	defer c.session.Close()
	stop := c.keepCheckpoints(ctx)
	defer func() { stop(err != nil) }()

	for cuts := 1; ; cuts++ {
		if snapshot, err = c.copyCut(ctx, topics); !errors.Is(err, records.ErrCutLost) {
			return snapshot, err
		} else if cuts == maxCuts {
			return nil, fmt.Errorf("gave up after %d attempts at a consistent backup: %w", maxCuts, err)
		}
		if topics, err = state.Topics(ctx, c.cl); err != nil {
			return nil, err
		}
	}
}

// copyCut copies the bulk of the topics, takes a cut of the whole cluster, and copies up to that.
func (c *creator) copyCut(ctx context.Context, topics []state.Topic) (*state.Snapshot, error) {
	ids := partitionsOf(topics)
	if err := c.copyBulk(ctx, ids); err != nil {
		return nil, err
	}
	if err := c.session.Pin(ctx, ids); err != nil {
		return nil, err
	}
	var cuts map[records.ID]records.Cut
	snapshot, err := state.Cut(ctx, c.cl, state.CutOptions{WithoutUsers: c.withoutUsers}, func(ctx context.Context, topics []state.Topic) (err error) {
		ids = partitionsOf(topics)
		cuts, err = c.session.Cut(ctx, ids)
		return err
	})
	if err != nil {
		return nil, err
	}

	entries := make([]entry, len(ids))
	c.begin("Finishing", int64(len(ids)))
	err = c.each(ctx, len(ids), func(ctx context.Context, i int) error {
		p, err := c.session.Copy(ctx, c.repo, ids[i], nil, new(cuts[ids[i]]), func(bytes, _ int64) { c.advance(0, bytes) })
		if err == nil {
			entries[i], err = newEntry(ctx, c.repo, ids[i], p)
			c.advance(1, 0)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return snapshot, c.describe(ctx, snapshot, entries)
}

// partitionsOf returns the partitions of topics and of their staging topics, in the order of a table.
// Staging partitions come first, since a change of leader loses their cuts.
func partitionsOf(topics []state.Topic) (ids []records.ID) {
	for _, t := range topics {
		for p := range t.Partitions {
			ids = append(ids, records.ID{Topic: t.Name, TopicID: t.ID, Partition: p})
			if t.Staging != nil {
				ids = append(ids, records.ID{Topic: delaymsg.Staging(t.Name), TopicID: t.Staging.ID, Partition: p})
			}
		}
	}
	slices.SortFunc(ids, compareIDs)
	return ids
}

func compareIDs(a, b records.ID) int {
	rank := func(id records.ID) int {
		if _, staging := delaymsg.Target(id.Topic); staging {
			return 0
		}
		return 1
	}
	return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

func (c *creator) copyBulk(ctx context.Context, ids []records.ID) error {
	spans, total := c.estimate(ctx, ids)
	c.begin("Copying", total)
	return c.each(ctx, len(ids), func(ctx context.Context, i int) error {
		previous, err := c.earlier.partition(ctx, c.repo, ids[i])
		if err != nil {
			return err
		}
		left := spans[i]
		reach := func(bytes, offset int64) {
			step := max(min(offset, left.to)-left.from, 0)
			left.from += step
			c.advance(step, bytes)
		}
		if _, err = c.session.Copy(ctx, c.repo, ids[i], previous, nil, reach); errors.Is(err, records.ErrTopicDeleted) {
			err = nil // The cut will not have it.
		}
		reach(0, left.to)
		return err
	})
}

type span struct{ from, to int64 }

// estimate returns the offsets that each partition is likely to have copied, and their number. Each
// counts for at least one, which is all that is known if the user may not list its offsets.
func (c *creator) estimate(ctx context.Context, ids []records.ID) (spans []span, total int64) {
	var starts, ends kadm.ListedOffsets
	if c.Progress != nil {
		ctx, cancel := context.WithTimeout(ctx, estimateTimeout)
		defer cancel()
		starts, _ = kadm.NewClient(c.cl).ListStartOffsets(ctx)
		ends, _ = kadm.NewClient(c.cl).ListEndOffsets(ctx)
	}
	for _, id := range ids {
		from := max(starts[id.Topic][id.Partition].Offset, c.earlier.end(id))
		to := max(ends[id.Topic][id.Partition].Offset, from) + 1
		spans, total = append(spans, span{from, to}), total+to-from
	}
	return spans, total
}

// describe stores the state and the table, and completes the manifest.
func (c *creator) describe(ctx context.Context, snapshot *state.Snapshot, entries []entry) (err error) {
	var text bytes.Buffer
	if err = snapshot.Encode(&text); err != nil {
		return err
	}
	if c.m.State, err = putPages(ctx, c.repo, text.Bytes(), tablePageBytes, ','); err != nil {
		return err
	}
	if c.m.Table, err = putLines(ctx, c.repo, entries, tablePageBytes); err != nil {
		return err
	}
	for _, t := range snapshot.Topics {
		c.m.Topics, c.m.Partitions = c.m.Topics+1, c.m.Partitions+int(t.Partitions)
	}
	for _, e := range entries {
		c.m.Bytes += e.Bytes
	}
	c.m.Finished, c.m.Added = time.Now().UTC(), c.repo.Written()
	return nil
}

// commit writes the manifest, and gives the lease up.
func (c *creator) commit(ctx context.Context, own *lease) error {
	// An interruption now would only leave the outcome in doubt.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
	defer cancel()
	key := manifestKey(c.m.Cluster, c.m.ID)
	err := putManifest(ctx, c.store, key, &c.m)
	if err == nil {
		// A pause before the Put could have let a prune take the chunks.
		_, err = own.renew(ctx)
	}
	if err != nil {
		// The manifest may still appear, so the lease stays to guard its chunks until it lapses.
		own.stop()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if c.store.Delete(ctx, key) != nil {
			return fmt.Errorf("%w; if backup %s is listed all the same, verify it", err, c.m.ID)
		}
		return err
	}
	// Checkpoints that stay are harmless, and the next prune deletes them.
	_ = c.store.Delete(ctx, append(c.earlier.checkpoints, checkpointKey(c.m.Cluster, c.m.ID))...)
	own.release(ctx)
	return nil
}
