package web

import (
	"bytes"
	"context"
	"fmt"

	"github.com/coder/websocket"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/raftwood/raftwood/bench/internal/load"
	"github.com/raftwood/raftwood/internal/kafka/recordjson"
)

// followed is a topic that is read through WebSockets.
type followed struct{ topic }

// A follower never reconnects, so a stream that breaks fails the run.
type follower struct {
	conn    *websocket.Conn
	message bytes.Buffer
	unread  []byte // of the message's array of records
}

func (t followed) Receiver(ctx context.Context, group, member int) (load.Receiver, error) {
	route := "follow?from=start"
	for p := member; p < t.spec.Partitions && t.spec.Consumers > 1; p += t.spec.Consumers {
		route += fmt.Sprint("&partition=", p)
	}
	conn, _, err := websocket.Dial(ctx, t.url("ws", group+member, route), nil) //nolint:bodyclose // Dial closes it
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(-1)
	return &follower{conn: conn}, nil
}

func (f *follower) Close() { _ = f.conn.CloseNow() }

func (f *follower) Receive(ctx context.Context, newTap func() *load.Tap) error {
	defer context.AfterFunc(ctx, f.Close)()
	for tap, records := newTap(), recordjson.NewDecoder(f); ; {
		r, err := records.Next()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("follow the topic: %w", err)
		}
		tap.Begin(int(r.Partition))
		tap.Keyed(r.Key, r.Value)
		tap.Done(r.Offset + 1)
	}
}

// Read gives the messages' arrays of records, one after another.
func (f *follower) Read(p []byte) (int, error) {
	for len(f.unread) == 0 {
		var page struct {
			Records jsontext.Value `json:"records"`
			Error   string         `json:"error"`
		}
		f.message.Reset()
		_, message, err := f.conn.Reader(context.Background())
		if err == nil {
			_, err = f.message.ReadFrom(message)
		}
		if err == nil {
			err = json.Unmarshal(f.message.Bytes(), &page)
		}
		if err != nil {
			return 0, err
		} else if page.Error != "" {
			return 0, fmt.Errorf("the broker has ended the stream: %s", page.Error)
		}
		f.unread = page.Records
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}
