package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/internal/kafka/topicname"
)

const (
	maxBodyBytes = 4 << 20
	// A body up to smallBody needs no room in the buffers, so that slow uploads cannot keep it out.
	smallBody = 16 << 10
	// bodyWait is how long a request waits for room for its body.
	bodyWait = 5 * time.Second
)

// repeatable has the parameters that a query may give more than once.
var repeatable = []string{"header", "bind", "topic", "receipt", "partition"}

// A call is one request of a caller who has logged in.
type call struct {
	*caller
	w        http.ResponseWriter
	r        *http.Request
	query    url.Values
	cleanups []func()
}

func (a *API) handler(route route) http.HandlerFunc {
	params := strings.Fields(route.params)
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(a.open, cancel)()
		c := &call{w: w, r: r.WithContext(ctx)}
		defer c.end()
		err := c.parseQuery(params)
		if err == nil {
			err = a.admit(c)
		}
		if err == nil {
			err = route.serve(c)
		}
		if err != nil {
			c.fail(err, nil)
		}
	}
}

func (c *call) atEnd(cleanup func()) { c.cleanups = append(c.cleanups, cleanup) }

func (c *call) end() {
	for _, cleanup := range slices.Backward(c.cleanups) {
		cleanup()
	}
}

// parseQuery refuses an unknown parameter, since a misspelt delay or filter would do harm unseen.
func (c *call) parseQuery(known []string) (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return invalid("the query is malformed: %v", err)
	}
	for name, values := range c.query {
		if !slices.Contains(known, name) {
			return invalid("there is no parameter %.50q; this route has %q", name, known)
		} else if len(values) > 1 && !slices.Contains(repeatable, name) {
			return invalid("the parameter %s is given twice", name)
		}
	}
	return nil
}

// number returns a parameter from 1 to most.
func (c *call) number(name string, byDefault, most int) (int, error) {
	if !c.query.Has(name) {
		return byDefault, nil
	}
	n, err := strconv.Atoi(strings.TrimSpace(c.query.Get(name)))
	if err != nil || n < 1 || n > most {
		return 0, invalid("%s must be a whole number from 1 to %d", name, most)
	}
	return n, nil
}

// list returns the values of a parameter, which may also be separated by commas.
func (c *call) list(name string) []string {
	return strings.FieldsFunc(strings.Join(c.query[name], ","), func(r rune) bool { return r == ',' || r == ' ' })
}

// wait returns how long the request may wait for records, and counts it as waiting if it may.
func (c *call) wait(byDefault time.Duration) (wait time.Duration, err error) {
	if wait = byDefault; c.query.Has("wait") {
		wait, err = time.ParseDuration(strings.ToLower(strings.TrimSpace(c.query.Get("wait"))))
	}
	if err != nil || wait < 0 || wait > maxWait {
		return 0, invalid("wait must be a duration such as 500ms or 20s, up to %v", maxWait)
	} else if wait == 0 {
		return 0, nil
	}
	return wait, c.countAsWaiting()
}

func (c *call) countAsWaiting() error {
	select {
	case c.api.waiting <- struct{}{}:
		c.atEnd(func() { <-c.api.waiting })
		return nil
	default:
		return atLimit(cap(c.api.waiting), "streams and long polls")
	}
}

// topic returns the one in the path, if the caller may do op to it.
func (c *call) topic(op access.Operation) (string, error) {
	name := c.r.PathValue("topic")
	if err := topicname.Check(name); err != nil {
		return "", invalid("%v", err)
	}
	return name, c.may(op, access.Topic, name)
}

// body reads the request's, which counts against the broker's buffers until the call ends.
func (c *call) body() ([]byte, error) {
	if encoding := c.r.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return nil, refuse(http.StatusUnsupportedMediaType, "the body has Content-Encoding %.20q; send it without", encoding)
	}
	size := c.r.ContentLength
	if size < 0 || size > maxBodyBytes {
		size = maxBodyBytes
	}
	if size > smallBody {
		ctx, cancel := context.WithTimeout(c.r.Context(), bodyWait)
		defer cancel()
		if c.api.bodies.Acquire(ctx, size) != nil {
			return nil, tooMany(time.Second, "this broker's buffers for the bodies of requests are full")
		}
		c.atEnd(func() { c.api.bodies.Release(size) })
	}
	body := bytes.NewBuffer(make([]byte, 0, min(size, max(c.r.ContentLength, 0))+bytes.MinRead))
	_, err := body.ReadFrom(http.MaxBytesReader(nil, c.r.Body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body is over the limit of %d bytes", maxBodyBytes)
	} else if err != nil {
		return nil, invalid("cannot read the body: %v", err)
	}
	return body.Bytes(), nil
}

// awaitQuota returns once the caller owes nothing of a kind, or refuses if that would take long.
func (c *call) awaitQuota(kind quota.Kind) error {
	if delay := c.api.cfg.Quotas.Delay(c.payer(), kind); delay > quota.Burst {
		return c.overQuota(kind, delay)
	}
	return c.pay(c.r.Context(), kind, 0)
}

func (c *call) overQuota(kind quota.Kind, retryAfter time.Duration) error {
	rate := strconv.FormatFloat(c.api.cfg.Quotas.Rate(c.payer(), kind), 'f', -1, 64)
	return tooMany(retryAfter, "user %q is over its quota: %s is %s on each broker", c.payer().User, kind, rate)
}

func (c *call) fail(err error, more map[string]any) {
	r := refusalOf(err)
	// A browser would answer the challenge with a dialogue, and then send the password unasked.
	if r.Status == http.StatusUnauthorized && c.r.Header.Get("Sec-Fetch-Mode")+c.r.Header.Get("Origin") == "" {
		c.w.Header().Set("WWW-Authenticate", `Basic realm="raftwood", charset="UTF-8", Bearer realm="raftwood"`)
	}
	r.send(c.w, more)
}

func reply(w http.ResponseWriter, status int, result any) {
	body, err := json.Marshal(result)
	if err != nil {
		status, body = http.StatusInternalServerError, fmt.Appendf(nil, `{"code":"internal","error":%q}`, err)
	}
	replyEncoded(w, status, body)
}

func replyEncoded(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)+1))
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n'))
}
