package zeromq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/producer"
)

const (
	// maxGroup limits the messages that are sent together.
	maxGroup = 8192

	// maxBacklogs is how many there may be before the idle ones are forgotten.
	maxBacklogs = 1 << 16
)

var sendTogether = client.SendTogether.(func(*producer.Producer, []producer.Message) ([]producer.Result, []error))

// A backlog is the messages that wait for one partition.
//
// A refusal fails a whole batch, and all that the producer holds behind it. None of
// those is written, so they are sent again in ever smaller groups, and a message has
// failed only when it is refused alone. One group is on its way at a time, so that
// no message passes one that must be sent again.
type backlog struct {
	waiting []*pendingMessage // guarded by writer.mu
	sending bool              // the same
	group   int               // how many to send next; it belongs to the goroutine that sends
}

// enqueue has p sent after those that wait for the partition. The caller holds mu.
func (w *writer) enqueue(p *pendingMessage, partition int32) {
	to := p.destination(partition)
	b := w.backlogs[to]
	if b == nil {
		if len(w.backlogs)%maxBacklogs == maxBacklogs-1 {
			maps.DeleteFunc(w.backlogs, func(_ destination, b *backlog) bool { return !b.sending })
		}
		// The first goes alone: until kgo knows a topic, it holds messages apart, and
		// a refusal can come between them.
		b = &backlog{group: 1}
		w.backlogs[to] = b
	}
	if b.waiting = append(b.waiting, p); !b.sending {
		b.sending = true
		w.sending.Go(func() { w.flow(to.place, b) })
	}
}

// flow sends a backlog's messages until none waits.
func (w *writer) flow(to place, b *backlog) {
	for {
		w.mu.Lock()
		group := b.waiting[:min(len(b.waiting), b.group)]
		if len(group) == 0 {
			b.waiting, b.sending = nil, false
			w.mu.Unlock()
			return
		}
		w.mu.Unlock()

		refused := w.sendGroup(to, group)
		if len(refused) > 0 {
			b.group = max(len(refused)/2, 1)
		} else {
			b.group = min(max(b.group, 2*len(group)), maxGroup)
		}

		w.mu.Lock()
		finished := len(group) - len(refused)
		clear(b.waiting[:finished])
		b.waiting = b.waiting[finished:]
		copy(b.waiting, refused)
		w.mu.Unlock()
	}
}

// sendGroup deals with each message, or else returns it to be sent again.
func (w *writer) sendGroup(to place, group []*pendingMessage) (refused []*pendingMessage) {
	var freed int64
	defer func() { w.room.Release(freed) }()
	finish := func(p *pendingMessage, result producer.Result, err error) {
		p.done(result, err)
		freed += p.weight
	}
	for len(group) > 0 && time.Since(group[0].queued) > w.timeout {
		finish(group[0], producer.Result{}, notSent(to.topic, fmt.Errorf("earlier messages have held it up for %v", w.timeout)))
		group = group[1:]
	}
	messages := make([]producer.Message, len(group))
	for i, p := range group {
		messages[i] = p.Message
		messages[i].Partition = &to.partition
	}
	results, errs := sendTogether(w.producer, messages)

	// The topic may have been made again with fewer partitions.
	var partitions int32
	if slices.ContainsFunc(errs, misplaced) {
		partitions, _ = w.counts.recount(context.Background(), to.topic, recountTimeout) // or else the failure stands
	}
	for i, p := range group {
		switch err := errs[i]; {
		case err == nil:
			finish(p, results[i], nil)
		case len(group) > 1 && refusedBatch(err):
			refused = append(refused, p)
		case partitions > 0 && to.partition >= partitions && misplaced(err):
			w.move(p, to.partition, partitions)
		default:
			finish(p, results[i], err)
		}
	}
	return refused
}

// move gives a message whose partition has gone to one of those that are left.
func (w *writer) move(p *pendingMessage, from, partitions int32) {
	partition := from % partitions
	if p.Key != nil {
		partition = p.partitionByKey(partitions)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.enqueue(p, partition)
}

// misplaced reports whether the cause of err may be that its partition has gone.
func misplaced(err error) bool { return errors.Is(err, producer.ErrNotWritten) && !refusedBatch(err) }

// refusedBatch reports whether err is a broker's answer to a batch that it did not
// append because of what some record holds, or of how many there are.
func refusedBatch(err error) bool {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.PolicyViolation:
		return true
	}
	return false
}
