package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// redriveBatchBytes is the size past which a letter starts a new batch.
const redriveBatchBytes = 512 << 10

// RedriveOptions choose the letters to send back. The zero value chooses all that are outstanding.
type RedriveOptions struct {
	// From is the topic that has the letters. Default: the queue's dead-letter topic.
	From string
	// Letter, if set, is the ID of the one letter to send.
	Letter string
	// Count, if not 0, is the most letters to send, in the order in which they are listed.
	Count int
}

// RedriveReport says what one call did.
type RedriveReport struct {
	// Sent leaves out any letters for which a broker's answer was lost, since the retry finds them sent.
	Sent int `json:"sent"`
	// Omitted and Orphaned count the letters in those states, which cannot be sent.
	Omitted  int `json:"omitted"`
	Orphaned int `json:"orphaned"`
}

// Redrive sends a queue's dead letters back to that queue alone, with fresh attempts. Each letter is
// sent once, however often and from however many programs this is called. So it is safe to call
// again after any error, and a letter that has been sent already is no error.
//
// If a partition refuses its letters, the others still get theirs. The report comes with any error.
func (c *Client) Redrive(ctx context.Context, queue string, opts RedriveOptions) (RedriveReport, error) {
	partition, offset, single := inspect.ParseDelayID(opts.Letter)
	switch {
	case !single && opts.Letter != "":
		return RedriveReport{}, invalid("%.60q is not the id of a dead letter, which is PARTITION:OFFSET", opts.Letter)
	case opts.Count < 0:
		return RedriveReport{}, invalid("the count is %d, but must not be negative", opts.Count)
	}
	r, err := c.openLetters(ctx, queue, opts.From)
	d := redrive{letterReader: r, limit: opts.Count}
	if err == nil && single {
		err = d.one(ctx, partition, offset)
	} else if err == nil {
		err = d.all(ctx)
	}
	return d.report, lettersError(queue, err)
}

type redrive struct {
	*letterReader
	limit   int
	report  RedriveReport
	refused error // the first failure that has held an outstanding letter back
}

func (d *redrive) one(ctx context.Context, partition int32, offset int64) error {
	d.spans = slices.DeleteFunc(d.spans, func(s inspect.Span) bool { return s.Partition != partition })
	if d.skipTo(partition, offset); len(d.spans) > 0 {
		d.spans[0].End = min(d.spans[0].End, offset+1)
	}
	var found []letter
	err := d.each(ctx, func(letters []letter) error {
		found = append(found, letters...)
		return nil
	})
	if err != nil || len(found) == 0 {
		return cmp.Or(err, inspect.Mark(ErrNotFound, fmt.Errorf("it has no dead letter %d:%d", partition, offset)))
	}
	switch l := found[0]; l.State {
	case LetterOmitted:
		return invalid("letter %s lacks the original record", l.ID)
	case LetterOrphaned:
		return invalid("letter %s is from a topic %q that has been deleted", l.ID, l.Topic)
	case LetterRedriven:
		return nil
	}
	d.send(ctx, found, offset)
	return d.refused
}

func (d *redrive) all(ctx context.Context) error {
	err := d.each(ctx, func(letters []letter) error {
		var order []*origin
		byOrigin, chosen := map[*origin][]letter{}, d.report.Sent
		for _, l := range letters {
			if d.limit > 0 && chosen >= d.limit {
				break
			}
			switch {
			case l.State == LetterOmitted:
				d.report.Omitted++
			case l.State == LetterOrphaned:
				d.report.Orphaned++
			case l.origin != nil && !l.origin.sent.Contains(l.record.Offset):
				if byOrigin[l.origin] == nil {
					order = append(order, l.origin)
				}
				if byOrigin[l.origin] = append(byOrigin[l.origin], l); l.State == LetterOutstanding {
					chosen++
				}
			}
		}
		for _, o := range order {
			d.send(ctx, byOrigin[o], 0) // all the origin's earlier letters have been dealt with
		}
		if d.limit > 0 && chosen >= d.limit {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return cmp.Or(err, d.refused)
}

// send sends ascending letters of one origin, and marks the offsets from first through theirs as sent.
// After a failure it sends that origin nothing more, since the marks would cover what has failed.
func (d *redrive) send(ctx context.Context, letters []letter, first int64) {
	o := letters[0].origin
	for len(letters) > 0 && o.err == nil {
		request, n := d.pack(letters)
		request.Range = queuemsg.Range{First: first, End: letters[n-1].record.Offset + 1}
		if d.report.Sent += d.ask(ctx, o, request); o.err == nil {
			letters = letters[n:]
		}
	}
	if slices.ContainsFunc(letters, func(l letter) bool { return l.State != LetterRedriven }) {
		d.refused = cmp.Or(d.refused, o.err)
	}
}

// pack puts the first n letters into a request.
func (d *redrive) pack(letters []letter) (request *queuemsg.Redrive, n int) {
	request = new(queuemsg.Redrive)
	var b batch.Builder
	for _, l := range letters[:min(len(letters), queuemsg.MaxRedriveLetters)] {
		if d.sentEarlier(&l) {
			request.Earlier = append(request.Earlier, l.record.Offset)
			continue
		}
		headers, size := make([]batch.Header, len(l.record.Headers)), len(l.record.Key)+len(l.record.Value)
		for i, h := range l.record.Headers {
			headers[i], size = batch.Header{Name: h.Key, Value: h.Value}, size+len(h.Key)+len(h.Value)+2
		}
		if b.Count() > 0 && b.Bytes()+size > redriveBatchBytes {
			break
		}
		b.Add(batch.Record{Key: l.record.Key, Value: l.record.Value}, headers...)
		request.Offsets = append(request.Offsets, l.record.Offset)
	}
	if b.Count() > 0 {
		request.Records = b.Finish(0) // the broker dates the records
	}
	return request, len(request.Earlier) + len(request.Offsets)
}
