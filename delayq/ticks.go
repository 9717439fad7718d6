package delayq

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// tickPlanner works out the ticks of a partition's schedules, for one term of its leader.
type tickPlanner struct {
	logger *slog.Logger
	plans  map[int64]*tickPlan // by schedule.since
}

// tickPlan remembers a schedule's first tick after some time.
type tickPlan struct {
	calendar   calendar
	after, due int64
}

// plan returns nil for a schedule that can have no tick sealed at present.
func (p *tickPlanner) plan(s *schedule) *tickPlan {
	if s.sealed != noTick {
		return nil
	}
	plan, ok := p.plans[s.since]
	if !ok {
		if next, err := s.calendar(s.anchor); err == nil {
			plan = &tickPlan{calendar: next}
		} else {
			p.logger.Error("a schedule has no ticks while this broker leads", "schedule", s.name, "error", err)
		}
		p.plans[s.since] = plan
	}
	if plan != nil && plan.after != s.after {
		plan.after, plan.due = s.after, plan.calendar(s.after)
	}
	return plan
}

// earliest returns when the first tick is due, or never.
func (p *tickPlanner) earliest(n *names) int64 {
	due := int64(never)
	if n == nil {
		return due
	}
	if p.plans == nil || len(p.plans) > 2*len(n.schedules) {
		p.plans = map[int64]*tickPlan{}
	}
	for _, s := range n.schedules {
		if plan := p.plan(s); plan != nil {
			due = min(due, plan.due)
		}
	}
	return due
}

// through follows earliest. It returns each schedule's latest tick that is due by a time, which
// stands for those that were missed before it.
func (p *tickPlanner) through(n *names, end int64) (ticks []tick) {
	if n == nil {
		return nil
	}
	for _, s := range n.schedules {
		if plan := p.plan(s); plan != nil && plan.due <= end {
			ticks = append(ticks, tick{s.key, s.since, plan.calendar.latest(plan.due, end)})
		}
	}
	slices.SortFunc(ticks, func(a, b tick) int { return cmp.Compare(a.since, b.since) })
	return ticks
}

// lateTicks says when the target's leader released ticks that were overdue, by their records'
// offsets. Such a tick also stands for those that came due while it waited. Without an entry, they
// collapse into a tick of their own.
type lateTicks map[int64]int64

// In milliseconds.
const (
	// A tick that is less than lateAfter overdue is followed by none that is due already.
	lateAfter = 500
	// lateFor is how long an entry is kept for the staging leader to see.
	lateFor = 5000
)

// note takes any record that is being released.
func (l *lateTicks) note(r batch.Record, t ticket, now int64) {
	if now-t.due < lateAfter || len(*l) >= maxSchedules {
		return
	}
	for name := range r.Headers() {
		if delaymsg.Is(name, delaymsg.Schedule) {
			if *l == nil {
				*l = lateTicks{}
			}
			(*l)[t.offset] = now
		}
	}
}

func (l lateTicks) expire(now int64) {
	maps.DeleteFunc(l, func(_, at int64) bool { return now-at > lateFor })
}

func (l lateTicks) appendTo(out []byte) []byte {
	out = codec.Append(out, int64(len(l)))
	for _, offset := range slices.Sorted(maps.Keys(l)) {
		out = codec.Append(out, offset, l[offset])
	}
	return out
}

func readLateTicks(in *codec.Reader) lateTicks {
	l := lateTicks{}
	for range in.Count() {
		offset := in.Int()
		l[offset] = in.Int()
	}
	return l
}
