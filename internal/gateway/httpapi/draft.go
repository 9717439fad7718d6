package httpapi

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/recordjson"
	"github.com/raftwood/raftwood/internal/kafka/routing"
)

const maxHeaders = 128

// A draft is a record to be written, and then its outcome.
type draft struct {
	batch.Record
	partition int32 // negative until one is chosen
	delayed   bool
	delayID   []byte   // which decides the partition
	failure   *failure // nil once it is stored, at Offset
}

// An option is a field of a record, or a parameter, that becomes one of its headers.
type option struct {
	header string
	value  func(text string) (string, error)
}

var options = map[string]option{
	"delay":       {delaymsg.Delay, millisOfDelay},
	"at":          {delaymsg.DeliverAt, millisOfTime},
	"delay_id":    {delaymsg.ID, delayID},
	"routing_key": {routing.KeyHeader, verbatim},
	"job_id":      {queuemsg.JobID, verbatim},
	"expires_at":  {queuemsg.ExpiresAt, millisOfTime},
}

func optionNames() []string { return slices.Sorted(maps.Keys(options)) }

func verbatim(text string) (string, error) { return text, nil }

func delayID(text string) (string, error) {
	id, err := delaymsg.ParseID([]byte(text))
	return string(id), err
}

func millisOfDelay(text string) (string, error) {
	delay, err := inspect.ParseDelay(text)
	return strconv.FormatInt(delay.Milliseconds(), 10), err
}

// millisOfTime rounds up, so that nothing happens early.
func millisOfTime(text string) (string, error) {
	t, err := time.Parse(time.RFC3339, restorePlus(strings.ToUpper(strings.TrimSpace(text))))
	if err != nil {
		return "", errors.New("expected a time such as 2026-01-31T09:00:00Z")
	}
	return strconv.FormatInt(max(0, t.Add(time.Millisecond-1).UnixMilli()), 10), nil
}

// restorePlus mends a time whose zone was put into a query unescaped.
func restorePlus(text string) string {
	if at := len(text) - len("+01:00"); at >= len("2026-01-31T09:00") && text[at] == ' ' {
		return text[:at] + "+" + text[at+1:]
	}
	return text
}

// newDraft takes the texts of the options that were given, by name.
func newDraft(r recordjson.Record, given map[string]string, now time.Time) (draft, error) {
	d := draft{Record: batch.Record{Time: now.UnixMilli(), Key: r.Key, Value: r.Value}, partition: r.Partition}
	if !r.Time.IsZero() {
		if d.Time = r.Time.UnixMilli(); d.Time < -1 { // which is how a record without a time is read
			return d, errors.New("its time is before 1970")
		}
	}
	if len(r.Headers) > maxHeaders {
		return d, fmt.Errorf("it has %d headers, and the limit is %d", len(r.Headers), maxHeaders)
	}
	if len(given) > 0 {
		var err error
		if r.Headers, d.delayed, err = withOptions(r.Headers, given); err != nil {
			return d, err
		}
	}
	for _, h := range r.Headers {
		if d.delayed && routing.Is(h.Key, delaymsg.ID) {
			d.delayID = bytes.TrimSpace(h.Value)
		}
		d.Record = d.WithHeader(h.Key, h.Value)
	}
	return d, nil
}

func withOptions(headers []recordjson.Header, given map[string]string) (_ []recordjson.Header, delayed bool, err error) {
	drop := func(name string) {
		headers = slices.DeleteFunc(headers, func(h recordjson.Header) bool { return routing.Is(h.Key, name) })
	}
	_, after := given["delay"]
	_, at := given["at"]
	if after && at {
		return nil, false, errors.New("it has both delay and at")
	} else if delayed = after || at; delayed { // a record that was read still has the header that delayed it
		drop(delaymsg.Delay)
		drop(delaymsg.DeliverAt)
	} else if _, named := given["delay_id"]; named {
		return nil, false, errors.New("delay_id needs delay or at")
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		value, err := options[name].value(given[name])
		if err != nil {
			return nil, false, fmt.Errorf("%s: %w", name, err)
		}
		drop(options[name].header)
		headers = append(headers, recordjson.Header{Key: options[name].header, Value: []byte(value)})
	}
	return headers, delayed, nil
}
