package state

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

// Options says what to restore, and how.
type Options struct {
	// Backup is the backup's id. By it, a restore that is run again knows the topics that it has created.
	Backup string
	// Topics gives the new name of each topic to restore, and nothing else is then restored. With
	// none, the whole cluster is.
	Topics map[string]string
	// Replicas, unless it is 0, replaces every topic's replication factor.
	Replicas int
	// Settings are set on every restored topic, over its own.
	Settings map[string]string
	// WithoutAccess leaves out users, ACLs and quotas.
	WithoutAccess bool
	// Note, if set, is told each way in which the result differs from the cluster that was backed up.
	Note func(string)
}

func (o Options) whole() bool { return len(o.Topics) == 0 }

func (o Options) note(notes ...string) {
	for _, note := range notes {
		if o.Note != nil {
			o.Note(note)
		}
	}
}

// Restore is a restore whose topics exist and await their records.
type Restore struct {
	Topics []Target

	cl       *kgo.Client
	snapshot *Snapshot
	opts     Options
}

// Target is a restored topic.
type Target struct {
	From, Name string // in the backup, and now
	// StagingID is zero if the backup has no staging topic for it.
	ID, StagingID uuid.UUID
	Partitions    int32
	// Done says that an earlier run has opened it to clients, so that nothing more may be loaded.
	Done bool
}

// Begin creates the topics, marked so that nothing but the restore uses them. If a name is taken by
// another topic it changes nothing. Run again with the same options, it goes on where it stopped.
func Begin(ctx context.Context, cl *kgo.Client, s *Snapshot, opts Options) (*Restore, error) {
	if opts.Backup == "" {
		return nil, errors.New("a restore needs the id of its backup")
	}
	cluster, err := firstCatalog(ctx, cl, "a restore")
	if err != nil {
		return nil, err
	}
	p, err := newPlan(s, cluster, opts)
	if err != nil {
		return nil, err
	}
	r := &Restore{cl: cl, snapshot: s, opts: opts}
	opts.note(p.notes...)
	if err := r.send(ctx, "the cluster's settings", statemsg.Import{Settings: p.settings, NextProducerID: s.NextProducerID}); err != nil {
		return nil, err
	}
	if err := sendAll(ctx, r, "topics", p.create, func(in *statemsg.Import, part []statemsg.ListedTopic) { in.Topics = part }); err != nil {
		return nil, err
	}
	if cluster, err = export[statemsg.Catalog](ctx, cl, statemsg.CatalogSection, 0); err != nil {
		return nil, err
	}
	found := byName(cluster)
	for _, c := range p.chosen {
		t := found[c.name]
		if t.Source != c.source {
			return nil, fmt.Errorf("topic %q was deleted during its restore", c.name)
		}
		target := Target{From: c.Name, Name: c.name, ID: t.ID, Partitions: c.Partitions, Done: !t.Restoring}
		if c.Staging != nil && t.Staging != nil {
			target.StagingID = t.Staging.ID
		}
		r.Topics = append(r.Topics, target)
	}
	return r, nil
}

// Finish comes once all records are loaded. It restores groups, queues, quotas and denials, opens
// the topics to clients, and last adds users and their rights. end gives the offset after a partition's
// last record in the backup, by the topic's name there. Finish is safe to run again, after another Begin.
func (r *Restore) Finish(ctx context.Context, end func(topic string, partition int32) int64) error {
	var marked []uuid.UUID
	for _, t := range r.Topics {
		if !t.Done {
			marked = append(marked, t.ID)
		}
	}
	// Once every topic is open, groups and queues are in use, and must stay as they are.
	if r.opts.whole() && (len(marked) > 0 || len(r.Topics) == 0) {
		if err := r.restoreReaders(ctx, newMapping(r.snapshot, r.Topics, end)); err != nil {
			return err
		}
	}
	var policy statemsg.Access
	if r.opts.whole() && !r.opts.WithoutAccess {
		policy = r.snapshot.Access
	}
	if err := r.restoreLimits(ctx, policy); err != nil {
		return err
	}
	if err := sendAll(ctx, r, "topics", marked, func(in *statemsg.Import, part []uuid.UUID) { in.Open = part }); err != nil {
		return err
	}
	if err := sendAll(ctx, r, "users", policy.Users, func(in *statemsg.Import, part []statemsg.User) { in.Access.Users = part }); err != nil {
		return err
	}
	return r.restoreACLs(ctx, policy.ACLs, false)
}

// restoreReaders sends queues before ledgers, which count against their dead records.
func (r *Restore) restoreReaders(ctx context.Context, m mapping) error {
	s := r.snapshot
	err := sendAll(ctx, r, "groups' settings", s.GroupSettings, func(in *statemsg.Import, part []statemsg.GroupSettings) { in.GroupSettings = part })
	if err == nil {
		err = sendAll(ctx, r, "groups", m.groups(s.Groups), func(in *statemsg.Import, part []statemsg.Group) { in.Groups = part })
	}
	if err == nil {
		err = sendAll(ctx, r, "queues", m.queues(s.Queues), func(in *statemsg.Import, part []statemsg.Queue) { in.Queues = part })
	}
	if err == nil {
		err = sendAll(ctx, r, "ledgers", m.ledgers(s.Ledgers, s.Queues), func(in *statemsg.Import, part []statemsg.Ledgers) { in.Ledgers = part })
	}
	return err
}

// restoreLimits comes before the topics open and the users exist, so that nobody is ever allowed what
// the backup denies. Denials follow the quotas, since they may take the right to set those.
func (r *Restore) restoreLimits(ctx context.Context, policy statemsg.Access) error {
	if err := sendAll(ctx, r, "quotas", policy.Quotas, func(in *statemsg.Import, part []quota.Quota) { in.Access.Quotas = part }); err != nil {
		return err
	}
	return r.restoreACLs(ctx, policy.ACLs, true)
}

func (r *Restore) restoreACLs(ctx context.Context, acls []access.ACL, deny bool) error {
	acls = slices.DeleteFunc(slices.Clone(acls), func(a access.ACL) bool { return a.Deny != deny })
	return sendAll(ctx, r, "ACLs", acls, func(in *statemsg.Import, part []access.ACL) { in.Access.ACLs = part })
}

func (r *Restore) send(ctx context.Context, what string, in statemsg.Import) error {
	req := &statemsg.ImportRequest{Request: statemsg.With(in)}
	err := retry(ctx, func(ctx context.Context) error {
		imported, err := ask[statemsg.Imported](ctx, r.cl, req)
		r.opts.note(imported.Notes...)
		return err
	})
	if err != nil {
		return fmt.Errorf("restoring %s: %w", what, err)
	}
	return nil
}

// sendAll sends items in order, in as many requests as they need.
func sendAll[T any](ctx context.Context, r *Restore, what string, items []T, put func(*statemsg.Import, []T)) error {
	for _, part := range split(items, requestBytes, statemsg.MaxImportItems) {
		var in statemsg.Import
		put(&in, part)
		if err := r.send(ctx, what, in); err != nil {
			return err
		}
	}
	return nil
}

// requestBytes is half of what a broker takes in one request.
const requestBytes = 512 << 10

// split cuts items into parts of at most that many bytes of JSON, and that many items. A larger item
// is a part of its own.
func split[T any](items []T, maxBytes, maxItems int) (parts [][]T) {
	for len(items) > 0 {
		n, size := 0, 0
		for ; n < min(len(items), maxItems); n++ {
			if size += len(statemsg.Encode(items[n])) + 1; size > maxBytes && n > 0 {
				break
			}
		}
		parts, items = append(parts, items[:n]), items[n:]
	}
	return parts
}
