package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

// LetterState says whether a dead letter has been sent back, or can be.
type LetterState string

const (
	// LetterOutstanding has not been sent back.
	LetterOutstanding LetterState = "outstanding"
	// LetterRedriven has been sent back. If its record died again, that made another letter.
	LetterRedriven LetterState = "redriven"
	// LetterOmitted lacks the original record, which was deleted or too large.
	LetterOmitted LetterState = "omitted"
	// LetterOrphaned is from a topic that has been deleted since.
	LetterOrphaned LetterState = "orphaned"
	// LetterUnknown is from a partition that could not be asked.
	LetterUnknown LetterState = "unknown"
)

// DeadLetter describes a record that a queue has given up on.
type DeadLetter struct {
	ID    string // PARTITION:OFFSET in the dead-letter topic
	State LetterState
	Died  time.Time

	// Topic, Partition and Offset say where the record was.
	Topic     string
	Partition int32
	Offset    int64

	Attempts int
	Cause    string // "rejected", "attempts" or "expired"
	Error    string // the text of the last error, if the worker sent one

	Key        []byte // cut short after 1 KiB
	ValueBytes int
}

// MarshalJSON writes the key and the error as it would a [Name].
func (l DeadLetter) MarshalJSON() ([]byte, error) {
	return inspect.JSON(struct {
		ID         string      `json:"id"`
		State      LetterState `json:"state"`
		Died       string      `json:"died"`
		Topic      string      `json:"topic"`
		Partition  int32       `json:"partition"`
		Offset     int64       `json:"offset"`
		Attempts   int         `json:"attempts"`
		Cause      string      `json:"cause"`
		Error      any         `json:"error"`
		Key        any         `json:"key"`
		ValueBytes int         `json:"valueBytes"`
	}{
		l.ID, l.State, inspect.DueText(l.Died), l.Topic, l.Partition, l.Offset, l.Attempts, l.Cause,
		inspect.Lossless([]byte(l.Error)), inspect.Lossless(l.Key), l.ValueBytes,
	})
}

const (
	// MaxLetters is the longest page of dead letters.
	MaxLetters = 1000

	defaultLetters = 100
	maxListedKey   = 1 << 10
)

// LettersQuery chooses dead letters. Its zero value asks for the first 100.
type LettersQuery struct {
	// From is the topic that has the letters. Default: the queue's dead-letter topic.
	From string
	// After is the Next of the page before.
	After string
	// Count is the most letters in the page, up to [MaxLetters].
	Count int
	// Outstanding leaves out the letters that have been sent back, or cannot be.
	Outstanding bool
}

// LettersPage is part of a queue's dead letters, by partition and offset of the dead-letter topic.
type LettersPage struct {
	Letters []DeadLetter `json:"letters"`
	Next    string       `json:"next,omitempty"` // the token of the next page, if there is one
}

// DeadLetters lists a queue's dead letters. The error is [ErrIncomplete] if some are [LetterUnknown].
func (c *Client) DeadLetters(ctx context.Context, queue string, q LettersQuery) (LettersPage, error) {
	page, count := LettersPage{Letters: []DeadLetter{}}, cmp.Or(q.Count, defaultLetters)
	partition, offset, ok := inspect.ParseDelayID(q.After)
	if !ok && q.After != "" {
		return page, invalid("%.60q is not the token of a page", q.After)
	}
	if count < 1 || count > MaxLetters {
		return page, invalid("a page has from 1 to %d letters, not %d", MaxLetters, count)
	}
	r, err := c.openLetters(ctx, queue, q.From)
	if err != nil {
		return page, lettersError(queue, err)
	}
	if ok {
		r.skipTo(partition, offset+1)
	}
	var unknown error
	err = r.each(ctx, func(letters []letter) error {
		for _, l := range letters {
			if q.Outstanding && l.State != LetterOutstanding && l.State != LetterUnknown {
				continue
			}
			if len(page.Letters) == count {
				page.Next = page.Letters[count-1].ID
				return errEnough
			}
			if page.Letters = append(page.Letters, l.DeadLetter); l.State == LetterUnknown {
				unknown = cmp.Or(unknown, l.origin.err)
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return page, lettersError(queue, err)
	}
	return page, inspect.Incomplete(unknown)
}

// letter is a DeadLetter with its record.
type letter struct {
	DeadLetter
	record  *kgo.Record // in the dead-letter topic, with only the original's headers
	topicID string      // empty in a letter of the first release
	origin  *origin     // nil if the letter is omitted or orphaned
}

// parseLetter reports false for a record that is no dead letter of the queue.
func parseLetter(queue string, r *kgo.Record) (letter, bool) {
	notes, own := map[string]string{}, r.Headers[:0]
	for _, h := range r.Headers {
		switch h.Key {
		case queuemsg.DeadQueue, queuemsg.DeadTopic, queuemsg.DeadTopicID, queuemsg.DeadPartition, queuemsg.DeadOffset,
			queuemsg.DeadTime, queuemsg.DeadAttempts, queuemsg.DeadCause:
			notes[h.Key] = string(h.Value)
		case queuemsg.DeadError, queuemsg.DeadOmitted:
			// The broker's headers come last, and start with DeadQueue. It does not always set these
			// two, so the original's own may remain.
			if _, brokers := notes[queuemsg.DeadQueue]; brokers {
				notes[h.Key] = string(h.Value)
			} else {
				own = append(own, h)
			}
		default:
			own = append(own, h)
		}
	}
	r.Headers = own
	partition, err := strconv.ParseUint(notes[queuemsg.DeadPartition], 10, 31)
	if err != nil || notes[queuemsg.DeadQueue] != queue {
		return letter{}, false
	}
	l := letter{record: r, topicID: notes[queuemsg.DeadTopicID], DeadLetter: DeadLetter{
		ID: fmt.Sprintf("%d:%d", r.Partition, r.Offset), State: LetterOutstanding, Died: r.Timestamp,
		Topic: notes[queuemsg.DeadTopic], Partition: int32(partition), Cause: notes[queuemsg.DeadCause], Error: notes[queuemsg.DeadError],
		Key: bytes.Clone(r.Key[:min(len(r.Key), maxListedKey)]), ValueBytes: len(r.Value),
	}}
	// These two are only shown.
	l.Offset, _ = strconv.ParseInt(notes[queuemsg.DeadOffset], 10, 64)
	l.Attempts, _ = strconv.Atoi(notes[queuemsg.DeadAttempts])
	if notes[queuemsg.DeadOmitted] != "" {
		l.State = LetterOmitted
	}
	return l, true
}
