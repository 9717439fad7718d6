package checker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/backup"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/storage/objects"
)

// restorable is a Workload whose history also says what a backup must hold.
type restorable interface {
	// promise is called beside Run, as a backup begins. What it returns is called once the backup has
	// been made, and what that returns once the run is over and the backup has been restored.
	promise() (made func() restoreCheck)
}

// restoreCheck adds to v what is wrong with the restored cluster. An error means that it could not be read.
type restoreCheck func(ctx context.Context, addrs []string, v *Verdict) error

// Backup is a backup from the middle of a run.
type Backup struct {
	store  objects.Store
	id     string
	checks []restoreCheck
}

// Backup backs the cluster up while the workloads run, and tries again after each failure until ctx ends.
func (c *Check) Backup(ctx context.Context, addrs []string, store objects.Store) (*Backup, error) {
	b := &Backup{store: store}
	return b, Persist(ctx, func() error {
		cl, err := client.Connect(ctx, client.Config{Brokers: addrs}, client.OwnRequests())
		if err != nil {
			return err
		}
		defer cl.Close()
		var promises []func() restoreCheck
		for _, w := range c.workloads {
			if w, ok := w.(restorable); ok {
				promises = append(promises, w.promise())
			}
		}
		created, err := backup.Create(ctx, cl, store, backup.CreateOptions{})
		if err != nil {
			return err
		}
		for _, made := range promises {
			b.checks = append(b.checks, made())
		}
		b.id = created.ID
		return nil
	})
}

// Restore restores the backup into an empty and healthy cluster.
func (b *Backup) Restore(ctx context.Context, addrs []string) error {
	cl, err := client.Connect(ctx, client.Config{Brokers: addrs}, client.OwnRequests())
	if err != nil {
		return err
	}
	defer cl.Close()
	_, err = backup.Restore(ctx, cl, b.store, backup.RestoreOptions{ID: b.id})
	return err
}

// Judge checks the restored cluster against the history. It follows Check.Finish, and comes before Check.Judge.
func (b *Backup) Judge(ctx context.Context, addrs []string) (v Verdict) {
	found := make([]Verdict, len(b.checks))
	var checking sync.WaitGroup
	for i, check := range b.checks {
		checking.Go(func() {
			if err := check(ctx, addrs, &found[i]); err != nil {
				found[i].flag(Unavailable, "%v", err)
			}
		})
	}
	checking.Wait()
	for _, one := range found {
		for _, a := range one.Anomalies {
			v.flag(a.Kind, "%s (after a restore)", a.Detail)
		}
		v.Reads += one.Reads
	}
	return v
}

// promised is what a ledger had acknowledged or shown when a backup began.
type promised struct {
	*ledger
	seen         map[int64]sighting
	acknowledged map[ID]bool // those without an offset
}

func (l *ledger) promise() promised {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := promised{l, maps.Clone(l.seen), map[ID]bool{}}
	for writer, w := range l.writers {
		for serial, write := range w.writes {
			if write.outcome == Acknowledged && write.offset == noOffset {
				p.acknowledged[ID{writer, serial}] = true
			}
		}
	}
	return p
}

func promiseEach(audits []*audit) (all []promised) {
	for _, a := range audits {
		all = append(all, a.promise())
	}
	return all
}

// history returns a ledger of the restored partition, in which no later write has been acknowledged.
func (p promised) history() *ledger {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := newLedger(p.topic, p.partition, p.cleaning)
	l.seen, l.unordered = maps.Clone(p.seen), p.unordered
	for writer, w := range p.writers {
		writes := slices.Clone(w.writes)
		for serial, write := range writes {
			if write.outcome == Acknowledged && write.offset == noOffset && !p.acknowledged[ID{writer, serial}] {
				writes[serial].outcome = Unknown
			}
		}
		l.writers = append(l.writers, &writerHistory{sequenced: w.sequenced, writes: writes})
	}
	return l
}

// restoredPartition is a partition of the restored cluster, as a read_committed consumer finds it.
type restoredPartition struct {
	contents
	ledger *ledger
	end    int64
}

// judgeRestored reads each partition, and checks it against all that was promised. What came later may
// be there too, but only at the offset that it has in the source.
func judgeRestored(ctx context.Context, addrs []string, all []promised, v *Verdict) (restored []restoredPartition, err error) {
	for _, p := range all {
		r, err := readRestored(ctx, addrs, p.history())
		if err != nil {
			return nil, err
		}
		v.Add(r.ledger.judge(r.contents))
		for _, record := range r.records {
			if id, ok := record.identify(p.name); ok && p.ledger.seen[record.offset].by != "" && p.ledger.seen[record.offset].id != id {
				v.flag(Diverged, "%s: offset %d holds %v, and %v in the source", p.name, record.offset, id, p.ledger.seen[record.offset].id)
			}
		}
		restored = append(restored, r)
	}
	return restored, nil
}

// readRestored reads a partition up to its high watermark. It fails if a transaction is open there.
func readRestored(ctx context.Context, addrs []string, l *ledger) (r restoredPartition, err error) {
	r = restoredPartition{contents: contents{holder: "the restored cluster"}, ledger: l}
	link := NewLink(addrs...)
	defer link.Close()
	err = Persist(ctx, func() error {
		if r.start, err = link.startOffset(l.topic, l.partition); err != nil {
			return err
		}
		r.records = nil
		for next := r.start; ; {
			req := FetchRequest(l.topic, l.partition, next)
			req.IsolationLevel = 1
			resp, err := call[*kmsg.FetchResponse](link, req)
			if err != nil {
				return err
			}
			answer := &resp.Topics[0].Partitions[0]
			if err := link.failFor(answer.ErrorCode); err != nil {
				return err
			} else if r.end = answer.HighWatermark; answer.LastStableOffset < r.end {
				return fmt.Errorf("a transaction is open at offset %d", answer.LastStableOffset)
			}
			var fetched kgo.FetchPartition
			opts := kgo.ProcessFetchPartitionOpts{Offset: next, IsolationLevel: kgo.ReadCommitted(), Topic: l.topic, Partition: l.partition}
			fetched, next = kgo.ProcessFetchPartition(opts, answer, kgo.DefaultDecompressor(), nil)
			for _, one := range fetched.Records {
				found := recordOf(one)
				found.headers = map[string]string{}
				for _, h := range one.Headers {
					found.headers[h.Key] = string(h.Value)
				}
				r.records = append(r.records, found)
			}
			if err := cmp.Or(fetched.Err, ctx.Err()); err != nil || next >= r.end {
				return err
			}
		}
	})
	if err != nil {
		return r, fmt.Errorf("%s cannot be read: %w", l.name, err)
	}
	return r, nil
}

// restoredOffset returns a group's offset in a partition, and flags one that lies beyond the records.
func restoredOffset(ctx context.Context, addrs []string, group string, in restoredPartition, v *Verdict) (offset int64, err error) {
	link := NewLink(addrs...)
	defer link.Close()
	err = Persist(ctx, func() (err error) {
		offset, err = link.committedOffset(group, in.ledger.topic, in.ledger.partition, true)
		return err
	})
	if err == nil && offset > in.end {
		v.flag(Skipped, "%s ends at offset %d, and group %s is at %d", in.ledger.name, in.end, group, offset)
	}
	return offset, err
}
