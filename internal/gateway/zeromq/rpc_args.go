package zeromq

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/internal/kafka/topic"
)

const maxGroupBytes = 1024

// arguments reads the frames after a verb, in order. It keeps the first error,
// for end to return.
type arguments struct {
	usage string
	rest  [][]byte
	err   error
}

func (a *arguments) fail(format string, args ...any) {
	a.err = cmp.Or(a.err, fmt.Errorf("%s; the frames are: %s", fmt.Sprintf(format, args...), a.usage))
}

func (a *arguments) text(what string) string {
	if len(a.rest) == 0 {
		a.fail("the %s is missing", what)
		return ""
	}
	frame := a.rest[0]
	a.rest = a.rest[1:]
	return string(frame)
}

func (a *arguments) number(what, text string, least, most int64) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		a.fail("the %s %.40q is not a decimal number from %d to %d", what, text, least, most)
	}
	return n
}

func (a *arguments) topic() string {
	name := a.text("topic")
	a.err = cmp.Or(a.err, topic.CheckNewName(name))
	return name
}

func (a *arguments) place() place {
	return place{a.topic(), int32(a.number("partition", a.text("partition"), 0, math.MaxInt32))}
}

func (a *arguments) group() string {
	name := a.text("group")
	if name == "" || len(name) > maxGroupBytes {
		a.fail("a group's name has from 1 to %d bytes", maxGroupBytes)
	}
	return name
}

// options takes the remaining frames as name=value, for the given names.
func (a *arguments) options(names ...string) map[string]string {
	options := map[string]string{}
	for _, frame := range a.rest {
		name, value, _ := bytes.Cut(frame, []byte("="))
		if len(value) == 0 || !slices.Contains(names, string(name)) {
			a.fail("%.40q does not set one of %s", frame, strings.Join(names, ", "))
		}
		options[string(name)] = string(value)
	}
	a.rest = nil
	return options
}

// wants are the options of a request for records.
type wants struct {
	limit   int
	wait    time.Duration
	headers bool
}

// wants takes the remaining frames as changes to w.
func (a *arguments) wants(w wants, mostRecords int64) wants {
	options := a.options("max", "wait", "headers")
	w.limit = int(a.number("max", cmp.Or(options["max"], strconv.Itoa(w.limit)), 1, mostRecords))
	var err error
	if w.wait, err = time.ParseDuration(cmp.Or(options["wait"], w.wait.String())); err != nil || w.wait < 0 || w.wait > maxFetchWait {
		a.fail("the wait %.40q is not a duration such as 500ms, up to %v", options["wait"], maxFetchWait)
	}
	if w.headers, err = strconv.ParseBool(cmp.Or(options["headers"], "false")); err != nil {
		a.fail("headers is %.40q, not true or false", options["headers"])
	}
	return w
}

// appendRecord adds the key and the value, and the headers if they are wanted.
func (w wants) appendRecord(frames [][]byte, r *kgo.Record) [][]byte {
	if frames = append(frames, r.Key, r.Value); w.headers {
		frames = append(frames, strconv.AppendInt(nil, int64(len(r.Headers)), 10))
		for _, h := range r.Headers {
			frames = append(frames, fmt.Appendf(nil, "%s=%s", h.Key, h.Value))
		}
	}
	return frames
}

func (a *arguments) end() error {
	if len(a.rest) > 0 {
		a.fail("the frame %.40q is one too many", a.rest[0])
	}
	return a.err
}
