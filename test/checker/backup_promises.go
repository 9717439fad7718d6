package checker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// whenMade is the result of a promise that needs nothing from the end of the backup.
func whenMade(check restoreCheck) func() restoreCheck { return func() restoreCheck { return check } }

// promise has the group's offsets lie within the records, and be ones that it committed.
func (w *Records) promise() func() restoreCheck {
	partitions := promiseEach(w.audits)
	var began []int
	if w.group != nil {
		for _, p := range w.group.progress {
			began = append(began, p.now())
		}
	}
	return whenMade(func(ctx context.Context, addrs []string, v *Verdict) error {
		restored, err := judgeRestored(ctx, addrs, partitions, v)
		for i := 0; err == nil && i < len(began); i++ {
			var offset int64
			offset, err = restoredOffset(ctx, addrs, w.group.id, restored[i], v)
			source := w.group.progress[i]
			looked := progress{name: source.name, commits: source.commits, looks: []span{{offset, began[i], never}}}
			if err == nil {
				v.Add(looked.judge(nil))
			}
		}
		return err
	})
}

// promise has each transfer be there whole, or not at all.
func (w *Transfers) promise() func() restoreCheck {
	accounts := promiseEach(w.accounts)
	return whenMade(func(ctx context.Context, addrs []string, v *Verdict) error {
		restored, err := judgeRestored(ctx, addrs, accounts, v)
		sighted := map[*ledger]map[ID]bool{}
		for i, r := range restored {
			sighted[accounts[i].ledger] = r.ids()
		}
		w.checkLegs(sighted, v)
		return err
	})
}

func (r restoredPartition) ids() map[ID]bool {
	ids := map[ID]bool{}
	for _, record := range r.records {
		id, _ := record.identify(r.ledger.name) // judge has reported a bad one
		ids[id] = true
	}
	return ids
}

// promise has the output be exactly the input below the group's offset, which committed with it.
func (w *Relay) promise() func() restoreCheck {
	var lanes [][]promised
	for _, l := range w.lanes {
		lanes = append(lanes, promiseEach([]*audit{l.in, l.out}))
	}
	return whenMade(func(ctx context.Context, addrs []string, v *Verdict) error {
		for i, l := range w.lanes {
			restored, err := judgeRestored(ctx, addrs, lanes[i], v)
			if err != nil {
				return err
			}
			position, err := restoredOffset(ctx, addrs, l.group(), restored[0], v)
			if err != nil {
				return err
			}
			relayed := restored[1].ids()
			for _, r := range restored[0].records {
				if id, _ := r.identify(l.in.name); relayed[id] != (r.offset < position) {
					v.flag(Partial, "%s: the group is at offset %d, and whether %s has %v from offset %d is %v", l.in.name, position, l.out.name, id, r.offset, relayed[id])
				}
			}
		}
		return nil
	})
}

// promise has each delayed record be released once, and not early. One that a fast clock has staged
// may still be pending.
func (w *Staged) promise() func() restoreCheck {
	var partitions []promised
	for _, s := range w.schedules {
		partitions = append(partitions, s.promise())
	}
	return whenMade(func(ctx context.Context, addrs []string, v *Verdict) error {
		for i, source := range w.schedules {
			pending, err := awaitReleases(ctx, addrs, source.ledger)
			if err != nil {
				return err
			}
			s := newSchedule(partitions[i].history(), w.Skew)
			s.earliest, s.staged = source.earliest, source.staged
			for id, offset := range s.staged {
				if _, waits := pending[offset]; waits {
					s.finish([]ID{id}, Unknown, noOffset)
				}
			}
			r, err := readRestored(ctx, addrs, s.ledger)
			if err != nil {
				return err
			}
			s.judge(r.contents)
			for _, record := range r.records {
				s.see(r.holder, record, time.Now())
			}
			s.checkReleases()
			v.Add(s.found)
		}
		return nil
	})
}

// awaitReleases waits until nothing is due soon, and returns the ids of what is left by offset.
func awaitReleases(ctx context.Context, addrs []string, l *ledger) (pending map[int64]string, err error) {
	cl, err := client.Connect(ctx, client.Config{Brokers: addrs}, client.OwnRequests())
	if err != nil {
		return nil, err
	}
	defer cl.Close()
	err = Persist(ctx, func() error {
		var first int64
		pending, first, err = listPending(ctx, cl, l.topic, l.partition)
		if err == nil && len(pending) > 0 && time.Until(time.UnixMilli(first)) < 2*maxDelay {
			err = fmt.Errorf("%s awaits a record that is due at %d", l.name, first)
		}
		return err
	})
	return pending, err
}

// promise has the pending ids be those after one of the writer's changes, none earlier than the last
// that was acknowledged.
func (w *DelayIDs) promise() func() restoreCheck {
	s := w.staged.schedules[0]
	s.lock.Lock()
	acknowledged := len(s.staged) // which are the first changes, since there is one writer
	s.lock.Unlock()
	return whenMade(func(ctx context.Context, addrs []string, v *Verdict) error {
		pending, err := awaitReleases(ctx, addrs, s.ledger)
		if err != nil {
			return err
		}
		farAhead := map[int64]bool{}
		for serial, c := range w.changes {
			farAhead[s.staged[ID{s.writer.writer, serial}]] = c.kind == dueNextYear
		}
		got := map[string]int64{}
		for offset, id := range pending {
			if farAhead[offset] {
				got[id] = offset
			}
		}
		want := map[string]int64{}
		for serial, c := range w.changes {
			if serial >= acknowledged && maps.Equal(got, want) {
				return nil
			}
			if delete(want, c.id); c.kind == dueNextYear {
				want[c.id] = s.staged[ID{s.writer.writer, serial}]
			}
		}
		if !maps.Equal(got, want) {
			v.flag(Lost, "%s has the pending ids %.200v, as it never had from its change %d on", s.name, fmt.Sprint(got), acknowledged)
		}
		return nil
	})
}

// promise has each job be delivered again or be a dead letter, unless it was accepted before the
// backup was made.
func (w *Queues) promise() func() restoreCheck {
	partitions := promiseEach(w.audits)
	return func() restoreCheck {
		var made []moment
		for _, q := range w.queues {
			made = append(made, q.now())
		}
		return func(ctx context.Context, addrs []string, v *Verdict) error {
			restored, err := judgeRestored(ctx, addrs, partitions, v)
			if err != nil {
				return err
			}
			copied := &Queues{Topic: w.Topic, cluster: Cluster{Addrs: addrs}}
			for _, r := range restored {
				if copied.audits = append(copied.audits, &audit{ledger: r.ledger, final: &r.contents}); len(r.records) == 0 {
					return nil // the backup is too early to say more
				}
			}
			found := make([]Verdict, len(w.queues))
			err = finishEach(w.queues, func(q *workQueue) error {
				i := slices.Index(w.queues, q)
				return copied.judgeJobs(ctx, q, made[i], &found[i])
			})
			for _, one := range found {
				v.Add(one)
			}
			return err
		}
	}
}

// judgeJobs drains the restored copy of a queue.
func (w *Queues) judgeJobs(ctx context.Context, source *workQueue, made moment, v *Verdict) error {
	q := &workQueue{queueHistory: newQueueHistory(source.name, source.ordered)}
	if err := w.drain(ctx, q); err != nil {
		return fmt.Errorf("queue %s did not finish: %w", q.name, err)
	}
	letters, err := readLetters(ctx, source.dead, w.cluster.Addrs)
	if err != nil {
		return err
	}
	dead := map[string]bool{}
	for _, l := range letters {
		dead[l.headers[queuemsg.DeadPartition]+"/"+l.headers[queuemsg.DeadOffset]] = true
	}
	source.mu.Lock()
	defer source.mu.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, a := range w.audits {
		for _, r := range a.final.records {
			at := spot{a.partition, r.offset}
			accepted := slices.ContainsFunc(source.fate(at).answers, func(a *answer) bool { return a.verdict == kgo.AckAccept && a.sent < made })
			if !accepted && len(q.fate(at).deliveries) == 0 && !dead[fmt.Sprintf("%d/%d", at.partition, at.offset)] {
				v.flag(Skipped, "%s: queue %s has neither delivered offset %d nor a dead letter of it", a.name, q.name, r.offset)
			}
		}
	}
	return nil
}
