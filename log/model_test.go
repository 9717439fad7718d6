package log

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/raftwood/raftwood/internal/storage/journal"
	"github.com/raftwood/raftwood/test/rig/faultfs"
)

// model is a log as a plain list.
type model struct {
	entries []Entry
	first   uint64
	durable uint64   // entries below this index survive a power cut
	altered []uint64 // indexes of entries that are not as first appended
}

func (m model) without(drop func(index uint64) bool) model {
	m.entries = slices.DeleteFunc(slices.Clone(m.entries), func(e Entry) bool { return drop(e.Index) })
	m.altered = slices.DeleteFunc(slices.Clone(m.altered), drop)
	return m
}

func (m model) rewritten(from, before uint64, keep func(Entry) ([]byte, bool, error)) model {
	entries := m.entries
	m.entries, m.altered = nil, slices.Clone(m.altered)
	for _, e := range entries {
		if e.Index >= from && e.Index < before {
			data, ok, _ := keep(e)
			if !ok {
				continue
			}
			if !bytes.Equal(data, e.Data) {
				e.Data, e.Sum = data, Checksum(data)
				m.altered = append(m.altered, e.Index)
			}
		}
		m.entries = append(m.entries, e)
	}
	return m
}

// harness does each operation to a log and to its model. An operation returns
// an error only if the power is cut.
type harness struct {
	t     tester
	disk  *faultfs.FS
	cfg   Config
	log   *Log
	model model
	// midway lists the other states that the operation under way may leave.
	midway []model
	serial int64

	journal     *journal.Journal // nil while the process is down
	stopJournal func()
	complaint   complaint
	journaled   bool // the journal has been created
}

func newHarness(t tester, dir, scratch string, seed uint64, limits Limits, cache int) *harness {
	disk := faultfs.New(scratch, seed)
	return &harness{
		t: t, disk: disk, model: model{first: 5, durable: 5},
		cfg: Config{FS: disk, Dir: filepath.Join(dir, "log"), Limits: limits, cache: newFileCache(cache)},
	}
}

// open opens the log, or creates it if no Create has ever finished.
func (h *harness) open() error {
	starts := h.journal == nil
	if starts {
		if err := h.openJournal(); err != nil {
			return err
		}
	}
	l, err := Open(h.cfg)
	if errors.Is(err, fs.ErrNotExist) && h.log == nil {
		l, err = Create(h.cfg, h.model.first, 100)
	}
	if err != nil {
		return err
	}
	if h.log = l; starts {
		h.runJournal()
	}
	return nil
}

// attempt runs an operation that leads to the last of states, by way of the others.
func (h *harness) attempt(op func() error, states ...model) error {
	h.midway = states
	if err := op(); err != nil {
		return err
	}
	h.model, h.midway = states[len(states)-1], nil
	return nil
}

// shape is the part of an entry that a test chooses.
type shape struct {
	size  int
	count int32
	time  int64
	gap   uint64
}

func (h *harness) append(rewritten bool, shapes ...shape) error {
	b, after := h.log.Bounds(), h.model
	var entries []Entry
	for _, s := range shapes {
		h.serial++
		data := bytes.Repeat([]byte{byte(h.serial)}, s.size)
		e := Entry{
			Index: b.NextIndex + s.gap, Term: uint64(h.serial), Kind: uint8(s.size), Offset: b.NextOffset + int64(s.gap),
			Count: s.count, Time: s.time, AppendedAt: h.serial / 2, Sum: Checksum(data), Data: data,
		}
		b.NextIndex, b.NextOffset = e.Index+1, e.nextOffset()
		entries = append(entries, e)
		if rewritten {
			after.altered = append(slices.Clip(after.altered), e.Index)
		}
	}
	after.entries = slices.Concat(after.entries, entries)
	if rewritten {
		return h.attempt(func() error { return h.log.AppendRewritten(entries) }, after)
	}
	return h.attempt(func() error { return h.log.Append(entries) }, after)
}

func (h *harness) sync(index uint64) error {
	after := h.model
	after.durable = max(after.durable, min(index, h.log.Bounds().NextIndex-1)+1)
	return h.attempt(func() error { return h.log.Sync(index) }, after)
}

func (h *harness) allDurable() model {
	after := h.model
	after.durable = h.log.Bounds().NextIndex
	return after
}

func (h *harness) roll() error { return h.attempt(h.log.Roll, h.allDurable()) }

func (h *harness) reopen() error {
	before := h.log.Bounds()
	if err := errors.Join(h.attempt(h.log.Close, h.allDurable()), h.open()); err != nil {
		return err
	}
	before.SyncedIndex = before.NextIndex
	if got := h.log.Bounds(); got != before {
		h.t.Fatalf("bounds were %+v, and are %+v when opened again", before, got)
	}
	return nil
}

func (h *harness) dropTail(from uint64) error {
	next, after := h.log.Bounds().NextIndex, h.model.without(func(i uint64) bool { return i >= from })
	if cut := max(from, after.first); cut < next {
		next, after.durable = cut, cut
	}
	if err := h.attempt(func() error { return h.log.DropTail(from) }, after); err != nil {
		return err
	}
	if got := h.log.Bounds().NextIndex; got != next {
		h.t.Fatalf("the next index after DropTail(%d) is %d, want %d", from, got, next)
	}
	return nil
}

func (h *harness) dropHead(before uint64) error {
	states := []model{h.model}
	for _, s := range h.log.Segments() {
		if s.NextIndex <= before {
			state := h.model.without(func(i uint64) bool { return i < s.NextIndex })
			state.first, state.durable = s.NextIndex, max(state.durable, s.NextIndex)
			states = append(states, state)
		}
	}
	return h.attempt(func() error { return h.log.DropHead(before) }, states...)
}

// rewrite drops the entries whose index divides by drop, and halves those that divide by halve.
func (h *harness) rewrite(from, before, drop, halve uint64) error {
	keep := func(e Entry) ([]byte, bool, error) {
		if e.Index%halve == 0 {
			e.Data = e.Data[:len(e.Data)/2]
		}
		return e.Data, e.Index%drop != 0, nil
	}
	states, segments := []model{h.model}, h.log.Segments()
	for _, s := range segments[:len(segments)-1] {
		if s.FirstIndex >= from && s.NextIndex <= before {
			states = append(states, states[len(states)-1].rewritten(s.FirstIndex, s.NextIndex, keep))
		}
	}
	return h.attempt(func() error { return h.log.Rewrite(context.Background(), from, before, keep) }, states...)
}

// stop abandons the log with no more effect on the disk.
func (h *harness) stop() {
	h.disk.Cut()
	if h.log != nil {
		_ = h.log.Close()
	}
	if h.journal != nil {
		h.stopJournal()
		_ = h.journal.Close()
		h.journal = nil
	}
}

func (h *harness) powerCut() {
	h.stop()
	must(h.t, h.disk.Reboot())
	must(h.t, h.open())
	h.adopt()
}

// kill restarts the log as a process that died would, with nothing lost.
func (h *harness) kill() {
	h.stop()
	h.disk.Kill()
	if len(h.midway) == 0 && h.log != nil {
		h.model = h.allDurable()
	}
	must(h.t, h.open())
	h.adopt()
}

// adopt finds the state that a recovered log is in, among those allowed.
func (h *harness) adopt() {
	got, err := readAll(h.log)
	must(h.t, err)
	b := h.log.Bounds()
	for _, m := range append(h.midway, h.model) {
		kept := m.without(func(i uint64) bool { return i >= b.NextIndex })
		if b.FirstIndex == m.first && b.NextIndex >= min(m.durable, h.model.durable) && slices.EqualFunc(got, kept.entries, sameEntry) {
			kept.durable = b.NextIndex
			h.model, h.midway = kept, nil
			h.check()
			return
		}
	}
	h.t.Fatalf("recovered %d entries in %+v; the model has %d from %d, durable below %d",
		len(got), b, len(h.model.entries), h.model.first, h.model.durable)
}

// check compares all of the log with the model.
func (h *harness) check() {
	got, err := readAll(h.log)
	must(h.t, err)
	m, b := h.model, h.log.Bounds()
	if !slices.EqualFunc(got, m.entries, sameEntry) {
		h.t.Fatalf("the log's %d entries differ from the model's %d", len(got), len(m.entries))
	}
	if b.FirstIndex != m.first || b.SyncedIndex < m.durable || b.SyncedIndex > b.NextIndex {
		h.t.Fatalf("bounds %+v; the model starts at %d and is durable below %d", b, m.first, m.durable)
	}

	// The intact part is the longest tail with no gap and nothing altered.
	intact, offset := b.NextIndex, b.NextOffset
	for _, e := range slices.Backward(m.entries) {
		if e.Index+1 != intact || e.nextOffset() != offset || slices.Contains(m.altered, e.Index) {
			break
		}
		intact, offset = e.Index, e.Offset
	}
	if b.IntactIndex != intact {
		h.t.Fatalf("bounds %+v; the model is intact from %d", b, intact)
	}

	index, offset, total := b.FirstIndex, b.FirstOffset, int64(0)
	for _, s := range h.log.Segments() {
		size, maxTime := int64(0), int64(-1)
		for _, e := range m.entries {
			if e.Index < s.FirstIndex || e.Index >= s.NextIndex {
				continue
			}
			if size += e.storedBytes(); e.Count > 0 {
				maxTime = max(maxTime, e.Time)
			}
			if e.Offset < s.FirstOffset || e.nextOffset() > s.NextOffset || e.AppendedAt > s.LastAppendedAt {
				h.t.Fatalf("entry %d lies outside its segment %+v", e.Index, s)
			}
		}
		if s.FirstIndex != index || s.FirstOffset != offset || s.Bytes != size || s.MaxTime != maxTime {
			h.t.Fatalf("segment %+v; want index %d, offset %d, %d bytes, time %d", s, index, offset, size, maxTime)
		}
		index, offset, total = s.NextIndex, s.NextOffset, total+size
	}
	if b.NextIndex != index || b.NextOffset != offset || b.Bytes != total {
		h.t.Fatalf("bounds %+v; the segments end at %d and %d with %d bytes", b, index, offset, total)
	}
}
