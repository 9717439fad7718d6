package checker

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

const maxDelay = 2 * time.Second

// Staged is the workload of a staging topic. Values go in there with delays,
// and must come out in Topic once each, and never early.
type Staged struct {
	Topic Topic
	// Skew is how far the brokers' clocks may be from this process's. If it is set,
	// records get times and not delays, only a broker's clock says what is early,
	// and Finish lasts until the brokers' clocks are that far ahead.
	Skew time.Duration

	cluster   Cluster
	schedules []*schedule
}

// schedule is the history of one partition's delays.
type schedule struct {
	audit
	writer *idempotentWriter
	skew   time.Duration

	lock     sync.Mutex
	closing  bool         // what is sent from now on is due after all the rest
	earliest map[ID]int64 // Unix milliseconds
	staged   map[ID]int64 // the acknowledged offset in the staging topic
	released map[ID]record
}

func newSchedule(l *ledger, skew time.Duration) *schedule {
	l.unordered = true
	return &schedule{
		audit: audit{ledger: l}, skew: skew,
		earliest: map[ID]int64{}, staged: map[ID]int64{}, released: map[ID]record{},
	}
}

// Prepare implements Workload.
func (w *Staged) Prepare(ctx context.Context, c Cluster) error {
	w.cluster = c
	staging := "__delay." + w.Topic.Name
	for _, l := range w.Topic.ledgers() {
		s := newSchedule(l, w.Skew)
		s.writer = newIdempotentWriter(feed{l, c.Addrs, staging, s.delay, s.report})
		w.schedules = append(w.schedules, s)
	}
	return w.Topic.createStaged(ctx, c.Addrs)
}

// createStaged makes the topic and its staging topic.
func (t Topic) createStaged(ctx context.Context, addrs []string) error {
	if err := t.Create(ctx, addrs); err != nil {
		return err
	}
	link, req := NewLink(addrs...), kmsg.NewPtrMetadataRequest()
	defer link.Close()
	req.Topics, req.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: new("__delay." + t.Name)}}, true
	return Persist(ctx, func() error {
		resp, err := call[*kmsg.MetadataResponse](link, req)
		if err != nil {
			return err
		}
		return link.failFor(resp.Topics[0].ErrorCode)
	})
}

func (s *schedule) delay(id ID, r batch.Record) batch.Record {
	s.lock.Lock()
	defer s.lock.Unlock()
	delay := rand.N(maxDelay).Milliseconds()
	if s.closing {
		delay = (maxDelay + s.skew).Milliseconds()
	}
	s.earliest[id] = r.Time + delay
	if s.skew > 0 || id.Serial%2 == 0 {
		return r.WithHeader("x-deliver-at", strconv.AppendInt(nil, r.Time+delay, 10))
	}
	return r.WithHeader("x-delay", strconv.AppendInt(nil, delay, 10))
}

func (s *schedule) report(ids []ID, outcome Outcome, offset int64) {
	s.finish(ids, outcome, noOffset)
	s.lock.Lock()
	defer s.lock.Unlock()
	for i, id := range ids {
		if outcome == Acknowledged {
			s.staged[id] = offset + int64(i)
		}
	}
}

// see notes a released record, which was read no later than now.
func (s *schedule) see(by string, r record, now time.Time) {
	id, ok := s.observe(by, r)
	if !ok {
		return
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	s.released[id] = record{time: r.time, headers: r.headers}
	if early := s.earliest[id] - now.UnixMilli(); early > 0 && s.skew == 0 {
		s.flag(Early, "%s saw %v %d ms early", by, id, early)
	}
}

// Run implements Workload.
func (w *Staged) Run(ctx context.Context) {
	var clients sync.WaitGroup
	defer clients.Wait()
	for _, s := range w.schedules {
		clients.Go(func() { s.writer.run(ctx) })
		clients.Go(func() { s.writer.writeOnce(ctx, acksAll) })
		clients.Go(func() { follow(ctx, s.ledger, w.cluster.Addrs, func(r record) { s.see("a reader", r, time.Now()) }) })
	}
}

// Finish implements Workload. Releases go by due time, so once the last value
// is out, all the others must be.
func (w *Staged) Finish(ctx context.Context) error {
	return finishEach(w.schedules, func(s *schedule) error {
		s.closing = true
		return s.writer.finish(ctx, w.cluster, &s.audit)
	})
}

// Judge implements Workload.
func (w *Staged) Judge() (v Verdict) {
	for _, s := range w.schedules {
		if s.final != nil {
			for _, r := range s.final.records {
				s.see(s.final.holder, r, time.Now())
			}
		}
		s.checkReleases()
		v.Add(s.judge(s.copies()...))
	}
	return v
}

func (s *schedule) checkReleases() {
	for id, r := range s.released {
		due, err := strconv.ParseInt(r.headers["x-due-at"], 10, 64)
		switch offset, acknowledged := s.staged[id]; {
		case err != nil, acknowledged && r.headers["x-staged-offset"] != strconv.FormatInt(offset, 10):
			s.flag(Garbled, "%v was staged at offset %d, and released with the headers %v", id, offset, r.headers)
		case due < s.earliest[id], r.time < due:
			s.flag(Early, "%v was sent for %d, given the due time %d, and released at %d", id, s.earliest[id], due, r.time)
		}
	}
}
