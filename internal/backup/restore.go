package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/backup/chunks"
	"github.com/raftwood/raftwood/internal/backup/records"
	"github.com/raftwood/raftwood/internal/backup/state"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

// RestoreOptions say what Restore brings back, and how.
type RestoreOptions struct {
	Work
	// ID names the backup, and may be Latest. Cluster narrows the backups down, unless it is empty.
	ID, Cluster string
	// Topics gives the new name of each topic to restore. None means the whole cluster.
	Topics map[string]string
	// The other fields are those of state.Options.
	Replicas      int
	Settings      map[string]string
	WithoutAccess bool
}

// Restored is the result of Restore.
type Restored struct {
	Backup Summary         `json:"backup"`
	Topics []RestoredTopic `json:"topics"`
	// The counts are zero unless the whole cluster was restored.
	Groups int `json:"groups"`
	Queues int `json:"queues"`
	Users  int `json:"users"`
	ACLs   int `json:"acls"`
	Quotas int `json:"quotas"`
	// Notes say what is not as it was in the backup.
	Notes []string `json:"notes,omitempty"`
	// Begun says, also with an error, that the cluster has the restore's topics.
	Begun bool `json:"-"`
}

// RestoredTopic is a topic that a restore has made.
type RestoredTopic struct {
	Name       string `json:"name"`
	From       string `json:"from"`
	Partitions int32  `json:"partitions"`
	Bytes      int64  `json:"bytes"`
}

// Restore loads a backup into the cluster of cl, which needs the option client.OwnRequests. Before it
// changes anything it reads the backup's descriptions, and checks that their chunks exist. It never
// overwrites a topic. If it fails, a call with the same backup and topics goes on where it stopped.
func Restore(ctx context.Context, cl *kgo.Client, store objects.Store, opts RestoreOptions) (Restored, error) {
	found, err := load(ctx, store, opts.Cluster)
	if err == nil {
		found, err = choose(store, found, opts.ID)
	}
	if err != nil {
		return Restored{}, err
	}
	m := found[0]
	if m.Problem != "" {
		return Restored{}, fmt.Errorf("backup %s: %s", m.ID, m.Problem)
	}
	r := &restorer{crew: crew{Work: opts.Work}, result: Restored{Backup: m.Summary, Topics: []RestoredTopic{}}}
	// A store that is read-only must do.
	if own, err := takeLease(ctx, store, m.Cluster, restoring, m.ID); err != nil {
		r.note(fmt.Sprintf("nothing kept a prune from removing the backup during the restore: %v", err))
	} else {
		defer own.release(ctx)
	}
	// A prune that has missed the lease deleted the manifest before it, and may not have reached the chunks yet.
	if _, err := store.Get(ctx, manifestKey(m.Cluster, m.ID)); errors.Is(err, objects.ErrNotFound) {
		return Restored{}, fmt.Errorf("backup %s has just been pruned", m.ID)
	} else if err != nil {
		return Restored{}, fmt.Errorf("reading backup %s from %s: %w", m.ID, store, err)
	}
	if err := r.read(ctx, store, m, opts.Topics); err != nil {
		return Restored{}, fmt.Errorf("backup %s: %w", m.ID, err)
	}

	begun, err := state.Begin(ctx, cl, r.snapshot, state.Options{
		Backup: m.ID, Topics: opts.Topics, Replicas: opts.Replicas, Settings: opts.Settings,
		WithoutAccess: opts.WithoutAccess, Note: r.note,
	})
	if err != nil {
		return Restored{}, err
	}
	r.result.Begun = true
	r.count(opts)
	if err = r.load(ctx, cl, begun.Topics); err == nil {
		r.begin("Finishing", 1)
		err = begun.Finish(ctx, func(topic string, partition int32) int64 {
			if e := r.entries[partitionName{topic, partition}]; e != nil {
				return e.Records.End
			}
			return 0
		})
	}
	return r.result, err
}

type partitionName struct {
	topic     string
	partition int32
}

// restorer is one call of Restore.
type restorer struct {
	crew
	repo     *chunks.Repository
	snapshot *state.Snapshot
	entries  map[partitionName]*entry
	result   Restored
}

func (r *restorer) note(text string) { r.result.Notes = append(r.result.Notes, text) }

func (r *restorer) count(opts RestoreOptions) {
	if len(opts.Topics) > 0 {
		return
	}
	counts := r.snapshot.Counts()
	if r.result.Groups, r.result.Queues = counts.Groups, counts.Queues; !opts.WithoutAccess {
		r.result.Users, r.result.ACLs, r.result.Quotas = counts.Users, counts.ACLs, counts.Quotas
	}
}

// read reads a backup's descriptions, and checks those of the chosen topics.
func (r *restorer) read(ctx context.Context, store objects.Store, m *manifest, chosen map[string]string) (err error) {
	if r.repo, err = chunks.Open(ctx, store, prefixOf(m.Cluster)); err != nil {
		return err
	}
	text, err := getText(ctx, r.repo, m.State)
	if err != nil {
		return err
	}
	if r.snapshot, err = state.Decode(bytes.NewReader(text)); err != nil {
		return err
	}
	entries, err := getLines[entry](ctx, r.repo, m.Table...)
	if err != nil {
		return err
	}
	r.entries = make(map[partitionName]*entry, len(entries))
	for i, e := range entries {
		r.entries[partitionName{e.Topic, e.Partition}] = &entries[i]
	}

	var topics []state.Topic
	for _, t := range r.snapshot.Topics {
		if _, ok := chosen[t.Name]; ok || len(chosen) == 0 {
			topics = append(topics, t)
		}
	}
	ids := partitionsOf(topics)
	r.begin("Checking", int64(len(ids)))
	return r.each(ctx, len(ids), func(ctx context.Context, i int) error {
		defer r.advance(1, 0)
		if err := r.check(ctx, r.entries[partitionName{ids[i].Topic, ids[i].Partition}]); err != nil {
			return fmt.Errorf("%s: %w", ids[i], err)
		}
		return nil
	})
}

func (r *restorer) check(ctx context.Context, e *entry) error {
	if e == nil {
		return fmt.Errorf("%w: its table lacks the partition", chunks.ErrDamaged)
	}
	p, err := e.get(ctx, r.repo)
	if err != nil {
		return err
	}
	for _, c := range p.Chunks {
		if _, ok := r.repo.Stored(c.Ref); !ok {
			return fmt.Errorf("%w: chunk %s is missing", chunks.ErrDamaged, c.Ref)
		}
	}
	return p.Check()
}

// load writes the records of the topics that an earlier run has not finished.
func (r *restorer) load(ctx context.Context, cl *kgo.Client, targets []state.Target) error {
	type job struct {
		from *entry
		to   records.ID
	}
	var jobs []job
	var total, done int64
	for _, t := range targets {
		restored := RestoredTopic{Name: t.Name, From: t.From, Partitions: t.Partitions}
		add := func(from string, to records.ID) {
			if e := r.entries[partitionName{from, to.Partition}]; e != nil {
				if restored.Bytes += e.Bytes; !t.Done {
					jobs, total = append(jobs, job{e, to}), total+e.Bytes+1
				}
			}
		}
		for p := range t.Partitions {
			add(t.From, records.ID{Topic: t.Name, TopicID: t.ID, Partition: p})
			add(delaymsg.Staging(t.From), records.ID{Topic: delaymsg.Staging(t.Name), TopicID: t.StagingID, Partition: p})
		}
		if r.result.Topics = append(r.result.Topics, restored); t.Done {
			done++
		}
	}
	if done > 0 {
		r.note(fmt.Sprintf("an earlier run had finished %d of the topics, which keep what clients have done to them since", done))
	}

	session := records.NewSession(cl)
	defer session.Close()
	r.begin("Restoring", total)
	return r.each(ctx, len(jobs), func(ctx context.Context, i int) error {
		p, err := jobs[i].from.get(ctx, r.repo)
		if err == nil {
			_, err = session.Load(ctx, r.repo, jobs[i].to, p, func(bytes int64) { r.advance(bytes, bytes) })
			r.advance(1, 0)
		}
		return err
	})
}
