package checker

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/batch"
)

func expect(t *testing.T, v Verdict, want ...Kind) {
	t.Helper()
	kinds := map[Kind]bool{}
	for _, a := range v.Anomalies {
		kinds[a.Kind] = true
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(kinds)); !slices.Equal(got, want) {
		t.Errorf("want %q, got %v", want, v)
	}
}

func recordAt(l *ledger, offset int, id ID) record {
	return record{offset: int64(offset), key: []byte(id.key()), value: id.value(l.name)}
}

const gap = -1

// holding makes a copy with the first writer's serials at offsets from start on.
func holding(l *ledger, start int, serials ...int) contents {
	c := contents{holder: "a replica", start: int64(start)}
	for i, serial := range serials {
		if serial != gap {
			c.records = append(c.records, recordAt(l, start+i, ID{0, serial}))
		}
	}
	return c
}

func TestVerdictsOnRecords(t *testing.T) {
	acked := func(offsets ...int64) (writes []write) {
		for _, offset := range offsets {
			writes = append(writes, write{Acknowledged, offset})
		}
		return writes
	}
	unknown, refused := write{Unknown, noOffset}, write{Refused, noOffset}
	eleven := acked(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10) // 2 and 10 share a key
	for name, test := range map[string]struct {
		cleaning  Cleaning
		sequenced bool
		writes    []write
		read      []int // by a consumer
		onDisk    bool
		start     int
		copies    [][]int
		want      []Kind
	}{
		"all is well":                   {writes: acked(0, 1), read: []int{0}, copies: [][]int{{0, 1}, {0, 1}}},
		"unknown, present or not":       {writes: []write{unknown, unknown, refused}, copies: [][]int{{1}}},
		"acks=1 may be overwritten":     {writes: []write{{Appended, 0}, {Acknowledged, 0}}, copies: [][]int{{1}}},
		"lost on one replica":           {writes: acked(0, 1), copies: [][]int{{0, 1}, {0}}, want: []Kind{Lost}},
		"lost from the middle":          {writes: acked(0, 1, 2), copies: [][]int{{0, gap, 2}}, want: []Kind{Lost}},
		"read, and then lost":           {writes: []write{unknown}, read: []int{0}, copies: [][]int{{}}, want: []Kind{Lost}},
		"lost, with no known offset":    {writes: acked(noOffset), copies: [][]int{{}}, want: []Kind{Lost}},
		"overwritten":                   {writes: acked(0, 0), copies: [][]int{{1}}, want: []Kind{Diverged, Lost}},
		"replicas differ":               {writes: []write{unknown, unknown}, copies: [][]int{{0}, {1}}, want: []Kind{Diverged}},
		"stored twice":                  {writes: acked(1), copies: [][]int{{0, 0}}, want: []Kind{Duplicated}},
		"unknown, and stored twice":     {writes: []write{unknown}, copies: [][]int{{0, 0}}, want: []Kind{Duplicated}},
		"acknowledged at a new offset":  {writes: acked(1), copies: [][]int{{0}}, want: []Kind{Duplicated, Lost}},
		"refused, and stored":           {writes: []write{refused}, copies: [][]int{{0}}, want: []Kind{Revived}},
		"out of order":                  {writes: acked(1, 0), copies: [][]int{{1, 0}}, want: []Kind{Reordered}},
		"an abandoned write comes late": {writes: []write{unknown, {Acknowledged, 0}}, copies: [][]int{{1, 0}}},
		"a sequenced one may not":       {sequenced: true, writes: []write{unknown, unknown}, copies: [][]int{{1, 0}}, want: []Kind{Reordered}},
		"never sent":                    {writes: acked(0), copies: [][]int{{0, 7}}, want: []Kind{Garbled}},
		"trimmed without retention":     {writes: acked(0, 1), start: 1, copies: [][]int{{1}}, want: []Kind{Lost, Trimmed}},
		"retention":                     {cleaning: Cleaning{RetainBytes: 10}, writes: acked(0, 1), start: 1, copies: [][]int{{1}}},
		"retention takes too much":      {cleaning: Cleaning{RetainBytes: 1e6}, writes: acked(0, 1), start: 1, copies: [][]int{{1}}, want: []Kind{Trimmed}},
		"retention excuses no gap":      {cleaning: Cleaning{RetainBytes: 10}, writes: acked(0, 1, 2), start: 1, copies: [][]int{{gap, 2}}, want: []Kind{Lost}},
		"eviction":                      {cleaning: Cleaning{LocalBytes: 10}, onDisk: true, writes: acked(0, 1), start: 1, copies: [][]int{{1}}},
		"eviction excuses no gap":       {cleaning: Cleaning{LocalBytes: 10}, onDisk: true, writes: acked(0, 1, 2), start: 1, copies: [][]int{{gap, 2}}, want: []Kind{Lost}},
		"eviction excuses no read":      {cleaning: Cleaning{LocalBytes: 10}, writes: acked(0, 1), start: 1, copies: [][]int{{1}}, want: []Kind{Lost, Trimmed}},
		"compaction":                    {cleaning: Cleaning{Compact: true}, writes: eleven, copies: [][]int{{0, 1, gap, 3, 4, 5, 6, 7, 8, 9, 10}}},
		"compaction takes a key's last": {cleaning: Cleaning{Compact: true}, writes: eleven, copies: [][]int{{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}}, want: []Kind{Lost}},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLedger("t", 0, test.cleaning)
			writer := l.addWriter(test.sequenced)
			for _, w := range test.writes {
				l.finish(l.begin(writer, 1), w.outcome, w.offset)
			}
			for _, r := range holding(l, 0, test.read...).records {
				l.observe("a reader", r)
			}
			var copies []contents
			for _, serials := range test.copies {
				c := holding(l, test.start, serials...)
				c.onDisk = test.onDisk
				copies = append(copies, c)
			}
			expect(t, l.judge(copies...), test.want...)
		})
	}
}

func TestAnyChangeToARecordIsGarbled(t *testing.T) {
	l := newLedger("t", 0, Cleaning{})
	id := l.begin(l.addWriter(false), 1)[0]
	changed := []record{recordAt(newLedger("t", 1, Cleaning{}), 0, id), {key: []byte("other"), value: id.value(l.name)}}
	for i := range id.value(l.name) {
		r := recordAt(l, 0, id)
		r.value[i] ^= 1
		changed = append(changed, r, record{key: r.key, value: r.value[:i]})
	}
	for _, r := range changed {
		if _, ok := l.observe("a reader", r); ok {
			t.Fatalf("took %q for %v", r.value, id)
		}
	}
	expect(t, l.judge(), Garbled)
}

func TestMissingFilesAreUnreadable(t *testing.T) {
	a := audit{ledger: newLedger("t", 0, Cleaning{}), final: &contents{}, caughtUp: []string{t.TempDir()}}
	expect(t, a.judge(a.copies()...), Unreadable)
}

func TestOutcomes(t *testing.T) {
	for err, want := range map[error]Outcome{
		nil: Acknowledged, errNotSent: Refused, kerr.NotLeaderForPartition: Refused, kerr.KafkaStorageError: Refused,
		io.EOF: Unknown, kerr.RequestTimedOut: Unknown, kerr.NotEnoughReplicasAfterAppend: Unknown,
	} {
		if got := outcomeOf(err); got != want {
			t.Errorf("%v gives outcome %d, want %d", err, got, want)
		}
	}
}

func TestVerdictsOnCommits(t *testing.T) {
	ack := func(p *progress, offset int64) { _ = p.commit(offset, func() error { return nil }) }
	lose := func(p *progress, offset int64) { _ = p.commit(offset, func() error { return errors.New("no reply") }) }
	find := func(p *progress, offset int64) { _, _ = p.look(func() (int64, error) { return offset, nil }) }
	for name, test := range map[string]struct {
		history func(*progress)
		want    []Kind
	}{
		"forward":                   {func(p *progress) { find(p, noOffset); ack(p, 1); find(p, 1); ack(p, 2); find(p, 2) }, nil},
		"back":                      {func(p *progress) { ack(p, 1); ack(p, 2); find(p, 1) }, []Kind{Rewound}},
		"forgotten":                 {func(p *progress) { ack(p, 1); find(p, noOffset) }, []Kind{Rewound}},
		"never committed":           {func(p *progress) { ack(p, 1); find(p, 2); ack(p, 2) }, []Kind{Rewound}},
		"a member commits less":     {func(p *progress) { ack(p, 2); ack(p, 1); find(p, 1) }, nil},
		"an unanswered one is late": {func(p *progress) { lose(p, 1); ack(p, 2); find(p, 1) }, nil},
		"a look during a commit": {func(p *progress) {
			_ = p.commit(1, func() error { find(p, noOffset); find(p, 1); return nil })
		}, nil},
		"past an unseen record": {func(p *progress) { ack(p, 3) }, []Kind{Skipped}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProgress("t-0")
			p.consume(0)
			p.consume(1)
			test.history(p)
			expect(t, p.judge(map[int64]sighting{0: {}, 1: {}, 2: {}}), test.want...)
		})
	}
}

func TestVerdictsOnDelays(t *testing.T) {
	const stagedAt = 40
	for name, test := range map[string]struct {
		skew                time.Duration
		due, released, seen int64 // milliseconds after the earliest time allowed
		offset, times       int
		want                []Kind
	}{
		"on time":                      {offset: stagedAt, times: 1},
		"seen early":                   {seen: -1, offset: stagedAt, times: 1, want: []Kind{Early}},
		"early by another clock":       {skew: time.Hour, seen: -1, offset: stagedAt, times: 1},
		"early by the broker's clock":  {skew: time.Hour, released: -1, offset: stagedAt, times: 1, want: []Kind{Early}},
		"given too early a due time":   {due: -1, offset: stagedAt, times: 1, want: []Kind{Early}},
		"names another staging offset": {offset: stagedAt + 1, times: 1, want: []Kind{Garbled}},
		"never released":               {want: []Kind{Lost}},
		"released twice":               {offset: stagedAt, times: 2, want: []Kind{Duplicated}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSchedule(newLedger("t", 0, Cleaning{}), test.skew)
			ids := s.begin(s.addWriter(true), 1)
			s.delay(ids[0], batch.Record{Time: 1e6})
			s.report(ids, Acknowledged, stagedAt)
			earliest := s.earliest[ids[0]]
			s.final = &contents{}
			for i := range test.times {
				r := recordAt(s.ledger, i, ids[0])
				r.time = earliest + test.released
				r.headers = map[string]string{"x-due-at": fmt.Sprint(earliest + test.due), "x-staged-offset": fmt.Sprint(test.offset)}
				s.see("a reader", r, time.UnixMilli(earliest+test.seen))
				s.final.records = append(s.final.records, r)
			}
			expect(t, (&Staged{schedules: []*schedule{s}}).Judge(), test.want...)
		})
	}
}

func TestVerdictsOnRelays(t *testing.T) {
	for name, test := range map[string]struct {
		output []int
		want   []Kind
	}{
		"exactly once":                  {[]int{0, 1, 2}, nil},
		"an offset without its records": {[]int{0, 2}, []Kind{Skipped}},
		"records without their offset":  {[]int{0, 1, 1, 2}, []Kind{Duplicated}},
		"out of order":                  {[]int{0, 2, 1}, []Kind{Reordered}},
		"never in the input":            {[]int{0, 1, 2, 3}, []Kind{Garbled}},
	} {
		t.Run(name, func(t *testing.T) {
			in, out := newLedger("in", 0, Cleaning{}), newLedger("out", 0, Cleaning{})
			in.finish(in.begin(in.addWriter(false), 3), Acknowledged, 0)
			out.unordered = true
			out.mirror(in)
			l := &lane{in: &audit{ledger: in, final: new(holding(in, 0, 0, 1, 2))}, out: &audit{ledger: out, final: new(holding(out, 0, test.output...))}}
			expect(t, (&Relay{lanes: []*lane{l}}).Judge(), test.want...)
		})
	}
}

func TestVerdictsOnTopicChanges(t *testing.T) {
	changed := topicView{partitions: grownPartitions, setting: changedValue, folders: grownPartitions}
	for name, test := range map[string]struct {
		deleted bool
		view    topicView
		want    []Kind
	}{
		"as changed":            {false, changed, nil},
		"never created":         {false, topicView{}, []Kind{Lost}},
		"not grown":             {false, topicView{partitions: 1, setting: changedValue}, []Kind{Lost}},
		"with its old setting":  {false, topicView{partitions: grownPartitions, setting: "1"}, []Kind{Lost}},
		"deleted":               {true, topicView{}, nil},
		"deleted, and listed":   {true, changed, []Kind{Revived}},
		"deleted, with folders": {true, topicView{folders: 1}, []Kind{Revived}},
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, (&changingTopic{deleted: test.deleted}).judgeView(1, test.view), test.want...)
		})
	}
}

func TestADeletedTopicsRecordShowsUnderItsName(t *testing.T) {
	w := &Changes{Prefix: "t"}
	for range namesResting + 1 {
		old := w.next()
		old.addPartition()
		l := old.audits[0].ledger
		l.finish(l.begin(l.addWriter(false), 1), Acknowledged, 0)
		w.resting = append(w.resting, old)
	}
	old := w.resting[0].audits[0].ledger
	again := w.next()
	again.addPartition()
	a := again.audits[0]
	a.begin(a.addWriter(false), 1)
	if a.name != old.name {
		t.Fatalf("%s came in place of %s", a.name, old.name)
	}
	a.final = new(holding(old, 0, 0))
	expect(t, w.Judge(), Garbled)
}

func TestVerdictsOnTransfers(t *testing.T) {
	for name, test := range map[string]struct {
		outcome Outcome
		visible int // legs
		want    []Kind
	}{
		"committed":          {Acknowledged, 2, nil},
		"aborted":            {Refused, 0, nil},
		"unknown, and whole": {Unknown, 2, nil},
		"unknown, and gone":  {Unknown, 0, nil},
		"aborted read":       {Refused, 2, []Kind{Revived}},
		"lost commit":        {Acknowledged, 0, []Kind{Lost}},
		"partial":            {Unknown, 1, []Kind{Partial}},
	} {
		t.Run(name, func(t *testing.T) {
			w := &Transfers{transfers: [][]leg{nil}}
			for i, l := range (Topic{Name: "t", Partitions: 2}).ledgers() {
				ids := l.begin(l.addWriter(true), 1)
				l.finish(ids, test.outcome, 0)
				final := contents{}
				if i < test.visible {
					final = holding(l, 0, 0)
				}
				w.accounts = append(w.accounts, &audit{ledger: l, final: &final})
				w.transfers[0] = append(w.transfers[0], leg{l, ids[0]})
			}
			expect(t, w.Judge(), test.want...)
		})
	}
}
