package delayq

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// maxListedKeyBytes is how much of a key a listing has.
const maxListedKeyBytes = 256

// Stats counts a partition's records. A release shows within about 200 ms.
type Stats struct {
	Pending   int64 // those of open transactions included
	Overdue   int64 // of the pending, those whose time has come
	Released  int64
	Cancelled int64
	NextDue   time.Time // zero without a committed pending record
}

// Outcome tells what the cancel at one offset did to the record at another. Like
// List and Stats, it gives NOT_LEADER_OR_FOLLOWER unless this replica leads.
func (q *Queue) Outcome(record, cancel int64) (Outcome, error) {
	if _, err := q.staging.Offsets(-1); err != nil {
		return Undecided, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.state.outcome(record, cancel), nil
}

// List returns, in order of release, up to limit committed records that come
// after a due time and offset. It returns fewer only if there are no more.
func (q *Queue) List(afterDue time.Time, afterOffset int64, limit int) (listed []delaymsg.Pending, err error) {
	v, err := q.view()
	if err != nil {
		return nil, err
	}
	staged := payloads{from: q.staging}
	defer staged.close()
	for after := (ticket{afterDue.UnixMilli(), afterOffset}); len(listed) < limit; {
		tickets := v.first(after, limit-len(listed))
		if len(tickets) == 0 {
			break
		}
		for _, after = range tickets {
			p, err := staged.describe(after)
			if errors.Is(err, errGone) { // released and swept meanwhile
				continue
			} else if err != nil {
				return nil, err
			}
			listed = append(listed, p)
		}
	}
	return listed, nil
}

func (p *payloads) describe(t ticket) (delaymsg.Pending, error) {
	r, err := p.read(t.offset)
	described := delaymsg.Pending{Due: t.due, Offset: t.offset, Key: bytes.Clone(r.Key[:min(len(r.Key), maxListedKeyBytes)]), ValueBytes: len(r.Value)}
	if d, err := directiveOf(r, true); err == nil && d.isDelay() {
		described.ID = string(d.name)
	}
	return described, err
}

// Find returns the committed record that has an id, if there is one and it can still be cancelled.
func (q *Queue) Find(id string) ([]delaymsg.Pending, error) {
	name, err := q.sought(id)
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	offset, found := q.state.find(name)
	q.mu.Unlock()
	if !found {
		return nil, nil
	}
	staged := payloads{from: q.staging}
	defer staged.close()
	t, err := staged.ticketOf(offset)
	var p delaymsg.Pending
	if err == nil {
		p, err = staged.describe(t)
	}
	return []delaymsg.Pending{p}, err
}

// ticketOf works out a delayed record's ticket again, so that the index of ids need hold no due times.
func (p *payloads) ticketOf(offset int64) (ticket, error) {
	r, err := p.read(offset)
	if err != nil {
		return ticket{}, err
	}
	d, err := directiveOf(r, true)
	return ticket{d.due(ceilMillis(p.open[p.place(offset)].appendedAt)), offset}, err
}

// Schedules returns the partition's schedules in no order, or only the named one if name is not empty.
func (q *Queue) Schedules(name string) (listed []delaymsg.Pending, err error) {
	var only []byte
	if name == "" {
		_, err = q.staging.Offsets(-1)
	} else {
		only, err = q.sought(name)
	}
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	schedules := q.state.names.copySchedules()
	q.mu.Unlock()
	staged := payloads{from: q.staging}
	defer staged.close()
	for _, s := range schedules {
		if only != nil && s.name != string(only) {
			continue
		}
		p, err := staged.describe(ticket{offset: s.offset})
		if err != nil {
			return nil, err
		}
		if next, err := s.calendar(s.anchor); err == nil && next(s.after) != never {
			p.Due = next(s.after)
		}
		p.ID, p.Cron, p.Zone, p.Every, p.LastDue = s.name, s.cron, s.zone, s.every, s.last
		listed = append(listed, p)
	}
	return listed, nil
}

// sought parses an id or a name, and fails unless this replica can answer for it.
func (q *Queue) sought(text string) ([]byte, error) {
	name, err := parseName("the id or name", []byte(text))
	if err == nil {
		err = q.checkPartition(name)
	}
	if err == nil {
		_, err = q.staging.Offsets(-1)
	}
	return name, err
}

// Stats returns the counts since the partition was created.
func (q *Queue) Stats() (Stats, error) {
	v, err := q.view()
	if err != nil {
		return Stats{}, err
	}
	stats, now := v.stats, q.staging.Now().UnixMilli()
	for _, r := range v.runs {
		overdue, _ := slices.BinarySearchFunc(r.tickets, ticket{due: now + 1}, ticket.compare)
		stats.Overdue += int64(overdue)
	}
	for _, t := range v.first(ticket{}, 1) {
		stats.NextDue = time.UnixMilli(t.due)
	}
	return stats, nil
}

// view is a snapshot of a state's pending records, so that a search holds no lock.
type view struct {
	stats   Stats
	records *heldRecords
	runs    []run
	piles   []pile // earliest first
}

func (q *Queue) view() (*view, error) {
	if _, err := q.staging.Offsets(-1); err != nil {
		return nil, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.state.view(), nil
}

func (s *state) view() *view {
	v := &view{records: s.records.clone(), runs: s.runs, stats: Stats{Pending: s.records.held - s.names.resting(), Released: s.released, Cancelled: s.cancelled}}
	for p := range s.wheel.piles {
		frozen := *p
		frozen.slabs = slices.Clone(p.slabs)
		v.piles = append(v.piles, frozen)
	}
	return v
}

// first returns the first n pending tickets that sort after the given one. n must be positive.
func (v *view) first(after ticket, n int) []ticket {
	var found []ticket
	bound := ticket{due: never}
	trim := func() {
		if slices.SortFunc(found, ticket.compare); len(found) >= n {
			found, bound = found[:n], found[n-1]
		}
	}
	offer := func(t ticket) {
		if t.compare(after) > 0 && t.compare(bound) < 0 && v.records.find(t.offset) != nil {
			if found = append(found, t); len(found) >= 2*n {
				trim()
			}
		}
	}
	for _, r := range v.runs {
		for _, t := range r.tickets {
			offer(t)
		}
	}
	for _, p := range v.piles {
		if len(found) >= n {
			break
		}
		if p.latest >= after.due {
			p.each(offer)
		}
	}
	trim()
	return found
}
