package checker

import (
	"bytes"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// attemptLimit is low, so that many records reach it.
const attemptLimit = 3

// moment orders what the workers of one queue do. It counts from 1.
type moment int64

type spot struct {
	partition int32
	offset    int64
}

// delivery happened at some time between its two moments.
type delivery struct{ asked, got moment }

// answer may have taken effect even if it was never confirmed.
type answer struct {
	verdict         kgo.AckStatus
	sent, confirmed moment
}

func (a *answer) final() bool { return a.verdict == kgo.AckAccept || a.verdict == kgo.AckReject }

// fate is what one queue did with one record.
type fate struct {
	deliveries []delivery
	answers    []*answer
	letters    []record
}

func (f *fate) wasSent(verdict kgo.AckStatus) bool {
	return slices.ContainsFunc(f.answers, func(a *answer) bool { return a.verdict == verdict })
}

// queueHistory is the history of one share group. Its rules compare only
// moments that a request and a response put in order, whatever the delays.
type queueHistory struct {
	name    string
	ordered bool
	clock   atomic.Int64

	mu    sync.Mutex
	fates map[spot]*fate
	begun map[int32]int // how many of a partition's records have been delivered
	found Verdict
}

func newQueueHistory(name string, ordered bool) *queueHistory {
	return &queueHistory{name: name, ordered: ordered, fates: map[spot]*fate{}, begun: map[int32]int{}}
}

func (h *queueHistory) now() moment { return moment(h.clock.Add(1)) }

func (h *queueHistory) fate(at spot) *fate {
	if h.fates[at] == nil {
		h.fates[at] = new(fate)
	}
	return h.fates[at]
}

func (h *queueHistory) deliver(at spot, d delivery) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.fate(at)
	if f.deliveries = append(f.deliveries, d); len(f.deliveries) == 1 {
		h.begun[at.partition]++
	}
}

func (h *queueHistory) answer(at spot, verdict kgo.AckStatus, sent moment) *answer {
	h.mu.Lock()
	defer h.mu.Unlock()
	f, a := h.fate(at), &answer{verdict: verdict, sent: sent}
	f.answers = append(f.answers, a)
	return a
}

func (h *queueHistory) confirm(answers []*answer, now moment) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range answers {
		a.confirmed = now
	}
}

func (h *queueHistory) flag(kind Kind, at spot, what string) {
	h.found.flag(kind, "queue %s: offset %d of partition %d %s", h.name, at.offset, at.partition, what)
}

// judge takes all the records of each partition, and all the dead letters, of a
// queue that says that it has nothing left to do.
func (h *queueHistory) judge(partitions [][]record, letters []record) Verdict {
	h.mu.Lock()
	defer h.mu.Unlock()
	originals := map[spot]record{}
	for partition, records := range partitions {
		for _, r := range records {
			originals[spot{int32(partition), r.offset}] = r
		}
	}
	for _, l := range letters {
		partition, _ := strconv.Atoi(l.headers[queuemsg.DeadPartition]) // a bad number fails the comparison
		offset, _ := strconv.Atoi(l.headers[queuemsg.DeadOffset])
		at := spot{int32(partition), int64(offset)}
		if r, ok := originals[at]; ok && bytes.Equal(r.key, l.key) && bytes.Equal(r.value, l.value) {
			h.fate(at).letters = append(h.fate(at).letters, l)
		} else if ok || !pastTheEnd(partitions, at) {
			h.flag(Garbled, at, "differs from its dead letter")
		}
	}
	for partition, records := range partitions {
		latest := map[string]*fate{}
		for _, r := range records {
			at := spot{int32(partition), r.offset}
			h.checkEnd(at, h.fate(at))
			if before := latest[string(r.key)]; h.ordered && before != nil {
				h.checkTurn(at, h.fate(at), before)
			}
			latest[string(r.key)] = h.fate(at)
		}
	}
	h.found.DeadLetters = len(letters)
	return h.found
}

// pastTheEnd is true of a write that its writer gave up on, if it arrived after the final read.
func pastTheEnd(partitions [][]record, at spot) bool {
	if at.partition < 0 || int(at.partition) >= len(partitions) {
		return false
	}
	records := partitions[at.partition]
	return len(records) == 0 || at.offset > records[len(records)-1].offset
}

func (h *queueHistory) checkEnd(at spot, f *fate) {
	h.found.Deliveries += len(f.deliveries)
	var end *answer
	for _, a := range f.answers {
		if !a.final() || a.confirmed == 0 {
			continue
		}
		if h.found.Ends++; end != nil {
			h.flag(Redelivered, at, "had both a "+end.verdict.String()+" and a "+a.verdict.String()+" confirmed")
		}
		if end = a; slices.ContainsFunc(f.deliveries, func(d delivery) bool { return d.asked > a.confirmed }) {
			h.flag(Redelivered, at, "went to a worker that asked after its "+a.verdict.String()+" was confirmed")
		}
	}
	if len(f.letters) == 0 {
		if end != nil && end.verdict == kgo.AckReject {
			h.flag(Lost, at, "was rejected, and has no dead letter")
		} else if !f.wasSent(kgo.AckAccept) {
			h.flag(Skipped, at, "is neither accepted nor a dead letter")
		}
		return
	}
	headers := f.letters[0].headers
	attempts, _ := strconv.Atoi(headers[queuemsg.DeadAttempts])
	switch rejected := headers[queuemsg.DeadCause] == "rejected"; {
	case len(f.letters) > 1:
		h.flag(Duplicated, at, "has several dead letters")
	case end != nil && end.verdict == kgo.AckAccept:
		h.flag(Revived, at, "was accepted, yet has a dead letter")
	case rejected && !f.wasSent(kgo.AckReject), !rejected && attempts != attemptLimit:
		h.flag(Garbled, at, "has a dead letter with neither a reject nor the last attempt")
	}
}

// checkTurn checks that a record went out only once the one before it with its
// key had ended. Lapsed locks can end a record without any answer.
func (h *queueHistory) checkTurn(at spot, f, before *fate) {
	exhausted := len(before.letters) > 0 && before.letters[0].headers[queuemsg.DeadCause] != "rejected"
	for _, d := range f.deliveries {
		ended := exhausted || slices.ContainsFunc(before.answers, func(a *answer) bool { return a.final() && a.sent < d.got })
		stillHeld := slices.ContainsFunc(before.answers, func(a *answer) bool { return a.confirmed > 0 && a.sent > d.got })
		if !ended || stillHeld {
			h.flag(Reordered, at, "went out before the last record with its key had ended")
		} else if slices.ContainsFunc(before.deliveries, func(again delivery) bool { return again.asked > d.got }) {
			h.flag(Reordered, at, "was followed by an earlier record with its key")
		}
	}
}
