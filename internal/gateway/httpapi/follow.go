package httpapi

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/raftwood/raftwood/internal/client/inspect"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
)

const (
	// heartbeatEvery keeps proxies from closing a quiet stream, and tells how far a filter has got.
	heartbeatEvery = 15 * time.Second
	// stallTimeout is how long a follower may take over one page.
	stallTimeout = 30 * time.Second
	// closeBase plus an HTTP status is the code with which a WebSocket is closed.
	closeBase = 4000
)

// A stream carries pages to a follower.
type stream interface {
	send(p *page, after cursor) error
	// end tells why no more will come.
	end(*refusal)
}

func follow(c *call) error {
	if err := c.countAsWaiting(); err != nil {
		return err
	}
	r, err := c.newReader(inspect.AtEnd)
	if err == nil {
		err = r.join()
	}
	if err != nil || c.r.Method == http.MethodHead {
		return err
	}
	var to stream
	if !strings.EqualFold(c.r.Header.Get("Upgrade"), "websocket") {
		to = newEventStream(c.w, r.at)
	} else if to, err = c.upgrade(); err != nil {
		return nil // Accept has answered
	}
	err = r.push(to)
	if c.api.open.Err() != nil {
		err = errStopping
	}
	to.end(refusalOf(err))
	return nil
}

// push begins with an empty page, so that a follower has a cursor before its first record.
func (r *reader) push(to stream) (err error) {
	ctx := r.r.Context()
	for p := new(page); err == nil; {
		if err = r.pay(ctx, quota.Fetch, p.owed()); err == nil {
			err = r.may(access.Read, access.Topic, r.topic.name) // paying may have taken long
		}
		if err == nil {
			err = to.send(p, r.at)
		}
		if r.free(p); err != nil {
			break
		}
		if !p.more {
			r.gather(heartbeatEvery)
		}
		p, err = r.next(maxRecords, heartbeatEvery)
	}
	return err
}

// eventStream sends server-sent events. Each has the cursor after it as its id.
type eventStream struct {
	w      http.ResponseWriter
	socket *http.ResponseController
	shown  cursor
}

func newEventStream(w http.ResponseWriter, at cursor) *eventStream {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // for nginx
	return &eventStream{w, http.NewResponseController(w), cursor{at.topic, slices.Clone(at.places)}}
}

func (s *eventStream) send(p *page, after cursor) error {
	if err := s.socket.SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
		return err
	}
	for _, added := range after.places[len(s.shown.places):] {
		s.shown.places = append(s.shown.places, place{partition: added.partition})
	}
	for _, g := range p.gaps {
		s.shown.move(g.partition, g.to)
		s.event("gap", g.append(nil))
	}
	for _, e := range p.entries {
		s.shown.move(e.partition, e.offset+1)
		s.event("", e.json)
	}
	if copy(s.shown.places, after.places); p.empty() {
		s.event("cursor", append(after.append([]byte(`{"cursor":"`)), `"}`...))
	}
	return s.socket.Flush()
}

// event leaves its error for Flush.
func (s *eventStream) event(kind string, data []byte) {
	head := make([]byte, 0, 128)
	if kind != "" {
		head = append(append(append(head, "event: "...), kind...), '\n')
	}
	_, _ = s.w.Write(append(s.shown.append(append(head, "id: "...)), "\ndata: "...))
	_, _ = s.w.Write(data)
	_, _ = s.w.Write([]byte("\n\n"))
}

func (s *eventStream) end(why *refusal) {
	data, _ := json.Marshal(why.fields()) // which are strings
	s.event("end", data)
}

// socketStream sends each page as one message of a WebSocket.
type socketStream struct {
	conn *websocket.Conn
	ctx  context.Context
}

// upgrade also has the request's context end when the follower leaves, or sends a message.
func (c *call) upgrade() (stream, error) {
	conn, err := websocket.Accept(c.w, c.r, &websocket.AcceptOptions{InsecureSkipVerify: true}) // the server has checked the origin
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(c.r.Context())
	context.AfterFunc(conn.CloseRead(context.Background()), cancel)
	c.r = c.r.WithContext(ctx)
	return socketStream{conn, ctx}, nil
}

func (s socketStream) send(p *page, after cursor) error {
	ctx, cancel := context.WithTimeout(s.ctx, stallTimeout)
	defer cancel()
	message, err := s.conn.Writer(ctx, websocket.MessageText)
	if err == nil {
		err = p.write(message, after)
	}
	if err != nil {
		return err
	}
	return message.Close()
}

func (s socketStream) end(why *refusal) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	data, _ := json.Marshal(why.fields()) // which are strings
	if s.conn.Write(ctx, websocket.MessageText, data) == nil {
		_ = s.conn.Close(websocket.StatusCode(closeBase+why.Status), codes[why.Status])
	}
	_ = s.conn.CloseNow()
}
