package delayq

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"pgregory.net/rapid"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	_ "github.com/raftwood/raftwood/test/rig/seeded"
)

// modelRecord is what the plain model knows of a staged record.
type modelRecord struct {
	ticket
	batch.Record
	id                 string
	declares           *modelDeclaration // or nil for a delayed record
	committed, aborted bool
	cancelled          bool // a client was told so
	releases           int
}

// entry is a committed entry of the staging log: a batch or a note.
type entry struct {
	batch      batch.Batch
	appendedAt int64
	note       []byte
}

func (e entry) applyTo(s *state) error {
	if e.note != nil {
		return s.applyNote(e.note)
	}
	return s.applyBatch(e.batch, e.appendedAt)
}

// tailBatch is a release that the target's leader has appended, and may yet lose.
type tailBatch struct {
	batch  batch.Batch
	cursor []byte
}

// world is a staging partition and its target, on a fake clock, without I/O.
type world struct {
	*rapid.T
	now time.Time

	log     []entry
	leader  *state // has applied the whole log
	sealer  sealer
	records map[int64]*modelRecord
	open    map[int64]*modelTransaction
	modelSchedules

	replica *state // that the target's leader reads, which may lag
	applied int
	merger  merger
	tail    []tailBatch
	cursor  []byte // committed in the target

	frozen   *frozenState // the leader's, at the last check
	frozenAs []byte
}

type modelTransaction struct {
	records []*modelRecord
	cancels [][2]int64 // the record's offset, and the cancel's
	changes []modelChange
}

func newWorld(t *rapid.T) *world {
	// The second is 300 ms before the digits of five levels roll over.
	start := rapid.SampledFrom([]int64{1_800_000_000_000, 1677<<30 - 300}).Draw(t, "start")
	return &world{
		T: t, now: time.UnixMilli(start), leader: new(state), replica: new(state),
		records: map[int64]*modelRecord{}, open: map[int64]*modelTransaction{},
		modelSchedules: modelSchedules{schedules: map[string]*modelRecord{}, ticks: map[string][]modelTick{}},
	}
}

func (w *world) must(err error) {
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) commit(e entry) {
	w.log = append(w.log, e)
	w.must(e.applyTo(w.leader))
}

func (w *world) append(b batch.Batch) {
	b.Stamp(w.leader.records.end, 1)
	w.commit(entry{batch: b, appendedAt: w.now.UnixNano()})
}

// produce stages a batch, inside a transaction if producer is not negative.
func (w *world) produce(producer int64, instructions []instruction) {
	var directives []directive
	for _, i := range instructions {
		directives = append(directives, directive{instruction: i})
	}
	w.direct(producer, directives)
}

// direct is produce for records that may have ids and names.
func (w *world) direct(producer int64, directives []directive) {
	txn := w.open[producer]
	if txn == nil {
		txn = new(modelTransaction)
	}
	appended := w.now.Add(time.Millisecond - 1).UnixMilli()
	var records []batch.Record
	for n, i := range directives {
		offset := w.leader.records.end + int64(n)
		r := i.addTo(batch.Record{Value: fmt.Append(nil, offset)})
		if records = append(records, r); i.name != nil {
			txn.changes = append(txn.changes, modelChange{i, offset})
		}
		due := max(i.value, appended)
		switch i.header {
		case "x-cancel":
			txn.cancels = append(txn.cancels, [2]int64{i.value, offset})
			continue
		case "x-cancel-id", "x-cancel-schedule":
			continue
		case "x-delay":
			due = appended + i.value
		}
		w.records[offset] = &modelRecord{ticket: ticket{due, offset}, Record: r, id: string(i.name)}
		if i.header == "x-schedule" {
			w.records[offset].declares = &modelDeclaration{every: i.timing.every, until: never}
		}
		txn.records = append(txn.records, w.records[offset])
	}
	b, err := batch.Build(batch.None, batch.Producer{ID: producer}, records...)
	w.must(err)
	if producer >= 0 {
		w.open[producer] = txn
		w.append(b.Transactional())
		return
	}
	w.append(b)
	w.checkCancels(txn)
}

func (w *world) end(producer int64, commit bool) {
	txn := w.open[producer]
	delete(w.open, producer)
	w.append(batch.Marker{ProducerID: producer, Commit: commit, Decision: 1}.Encode(0))
	if txn != nil && commit {
		w.checkCancels(txn)
	} else if txn != nil {
		for _, r := range txn.records {
			r.aborted = true
		}
	}
}

// checkCancels asks for the outcome of each cancel that has just committed.
func (w *world) checkCancels(txn *modelTransaction) {
	for _, r := range txn.records {
		r.committed = true
	}
	for _, c := range txn.changes {
		w.commitChange(c)
	}
	for _, c := range txn.cancels {
		r, outcome := w.records[c[0]], w.leader.outcome(c[0], c[1])
		switch {
		case outcome == Cancelled && (r == nil || c[0] > c[1] && !r.cancelled && !slices.ContainsFunc(txn.cancels, func(d [2]int64) bool { return d[0] == c[0] && d[1] > d[0] })):
			w.Fatalf("the cancel at %d won over offset %d, which held no record then", c[1], c[0])
		case outcome == Cancelled:
			r.cancelled = true
		case outcome != NotPending:
			w.Fatalf("the cancel at %d has the outcome %d", c[1], outcome)
		case r != nil && c[0] < c[1] && !r.aborted && !r.cancelled && r.due > w.now.UnixMilli()+sealAhead:
			w.Fatalf("the cancel at %d lost to a record that is due in %d ms", c[1], r.due-w.now.UnixMilli())
		}
	}
}

// seal lets the staging leader look once, and returns when it would next.
func (w *world) seal() (again int64) {
	delivered, err := decodeDelivery(w.cursor)
	w.must(err)
	n, again := w.sealer.plan(w.leader, delivered, w.now.UnixMilli())
	if n == nil {
		return again
	}
	w.commit(entry{note: n.encode()})
	return w.now.UnixMilli()
}

func (w *world) replicate(entries int) {
	for ; entries > 0 && w.applied < len(w.log); entries, w.applied = entries-1, w.applied+1 {
		w.must(w.log[w.applied].applyTo(w.replica))
	}
}

// release lets the target's leader append one batch, if any record is due.
func (w *world) release(maxBytes int) bool {
	if w.merger.adopt(w.replica.sealedRuns()); w.merger.next().due > w.now.UnixMilli() {
		return false
	}
	last := ticket{}
	b, err := w.merger.build(w.now.UnixMilli(), maxBytes, func(offset int64) (batch.Record, error) {
		r := w.records[offset]
		if r.declares != nil {
			return r.Record, nil
		} else if r.compare(last) <= 0 {
			w.Fatalf("%v follows %v", r.ticket, last)
		}
		last = r.ticket
		return r.Record, nil
	})
	w.must(err)
	w.tail = append(w.tail, tailBatch{b, w.merger.mark()})
	if len(w.merger.cursor) > maxSteps {
		w.Fatalf("the cursor has %d steps", len(w.merger.cursor))
	}
	return true
}

// deliver commits the first n batches of the target's tail, and returns their tickets.
func (w *world) deliver(n int) (delivered []ticket) {
	for _, t := range w.tail[:n] {
		w.cursor = t.cursor
		b, err := batch.Validate(t.batch, batch.Rules{MaxBytes: 1 << 20})
		w.must(err)
		w.must(b.Each(func(got batch.Record) bool {
			offset, _ := strconv.ParseInt(string(got.Value), 10, 64)
			r := w.records[offset]
			headers := map[string]string{}
			for name, value := range got.Headers() {
				headers[string(name)] = string(value)
			}
			if r.declares != nil {
				due, _ := strconv.ParseInt(headers["x-due-at"], 10, 64)
				w.deliverTick(r, modelTick{due, got.Time})
				return true
			}
			if r.releases++; got.Time < r.due || headers["x-due-at"] != fmt.Sprint(r.due) || headers["x-staged-offset"] != fmt.Sprint(offset) {
				w.Fatalf("%v was released at %d with %v", r.ticket, got.Time, headers)
			}
			delivered = append(delivered, r.ticket)
			return true
		}))
	}
	w.tail = w.tail[n:]
	return delivered
}

// failOver gives the target a leader without the tail, whose replica has applied
// so many entries.
func (w *world) failOver(applied int) {
	cursor, err := decodeDelivery(w.cursor)
	w.must(err)
	w.tail, w.merger, w.replica, w.applied = nil, merger{delivery: cursor}, new(state), 0
	w.replicate(applied)
}

func (w *world) restored(s *state) *state {
	restored, err := decodeState(s.frozen().appendTo(nil))
	w.must(err)
	return restored
}

// check holds after every step.
func (w *world) check() {
	if w.frozen != nil && !bytes.Equal(w.frozen.appendTo(nil), w.frozenAs) {
		w.Fatalf("the last step changed a frozen state")
	}
	w.frozen = w.leader.frozen()
	w.frozenAs = w.frozen.appendTo(nil)

	var pending []ticket
	for _, r := range w.records {
		held := w.leader.records.Count(r.offset, r.offset+1) == 1
		switch {
		case r.declares != nil:
			if !held && w.schedules[r.id] == r {
				w.Fatalf("the record of a schedule is not held: %+v", r)
			}
		case r.releases > 1, r.releases == 1 && (r.cancelled || !r.committed):
			w.Fatalf("wrongly released: %+v", r)
		case held && (r.cancelled || r.aborted), !held && r.releases == 0 && !r.cancelled && !r.aborted:
			w.Fatalf("held is %v for %+v", held, r)
		case held && r.committed:
			pending = append(pending, r.ticket)
		}
	}
	slices.SortFunc(pending, ticket.compare)
	var listed []ticket
	v := w.leader.view()
	for page := v.first(ticket{}, 7); len(page) > 0; page = v.first(page[len(page)-1], 7) {
		listed = append(listed, page...)
	}
	listed = slices.DeleteFunc(listed, func(t ticket) bool { return w.records[t.offset].declares != nil })
	if !slices.Equal(listed, pending) {
		w.Fatalf("listed %v, want %v", listed, pending)
	}
}

// drain heals all faults, and jumps from one wake-up to the next. From then on
// every record must come in order, and at its very millisecond.
func (w *world) drain() {
	for _, producer := range slices.Sorted(maps.Keys(w.open)) {
		w.end(producer, producer%2 == 0)
	}
	for _, name := range slices.Sorted(maps.Keys(w.schedules)) {
		w.direct(-1, []directive{{instruction: instruction{header: "x-cancel-schedule"}, name: []byte(name)}})
	}
	w.deliver(len(w.tail))
	for healed, last := w.now.UnixMilli(), (ticket{}); ; {
		again := w.seal()
		for w.replicate(len(w.log)); w.release(1 << 20); {
		}
		for _, t := range w.deliver(len(w.tail)) {
			if now := w.now.UnixMilli(); now > healed && (t.due != now || t.compare(last) <= 0) {
				w.Fatalf("%v came at %d, after %v", t, now, last)
			}
			last = t
		}
		if again = min(again, w.merger.next().due); again == never {
			break
		}
		w.now = time.UnixMilli(max(again, w.now.UnixMilli()))
	}
	w.check()
	if l := w.leader.records; l.held != 0 || len(l.rows) != 0 || l.First() != l.End() || len(w.leader.runs) != 0 || w.leader.openCancels != 0 {
		w.Fatalf("left at the end: %+v", w.leader)
	}
}
