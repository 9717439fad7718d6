// Package wire serves Kafka's protocol over TCP: framing, the order of
// requests and responses, and the limits that keep one client from harming
// others. What a request means is left to the handlers in a [Mux].
//
// A connection's requests take effect, and are answered, in arrival order.
// Only produce requests overlap: the next is read while earlier ones await
// their commit.
package wire

import (
	"context"
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/access"
)

// Client says who sent a request.
type Client struct {
	// Listener names the one on which the request came, and is empty for the default
	// one. Every address in the response must be of that listener.
	Listener string

	ID   string // as the request's header gives it; not to be trusted
	Host string // the IP address of the peer, or of the browser that a console acts for
	// Rights is nil only for ApiVersions, which may come before the login.
	Rights *access.Rights
	// OverQuota has a Fetch answered without records.
	OverQuota bool
}

// Mux holds a handler for each API. Register them all before [Serve].
type Mux struct {
	routes     map[int16]*route
	features   []feature
	meter      Meter
	gate       *access.Gate
	throttling *throttling // nil to enforce no quotas
}

// A route has one of serve, produce and sasl.
type route struct {
	minVersion, maxVersion int16
	request                func() kmsg.Request // makes an empty one, for serve
	serve                  func(context.Context, Client, kmsg.Request) Body
	produce                func(context.Context, Client, *kmsg.ProduceRequest) Pending
	sasl                   func(*conn, kmsg.Request) (kmsg.Response, error)
}

// NewMux returns a Mux that answers only ApiVersions.
func NewMux() *Mux {
	m := &Mux{routes: make(map[int16]*route), gate: unguarded}
	Handle(m, 0, maxAPIVersionsVersion, m.apiVersions)
	return m
}

// Handle serves and advertises versions minVersion to maxVersion of request R.
//
// A connection runs one fn at a time. It may block; ctx ends with the
// connection or the server. req owns its memory. The response's version is set
// for it, and a nil response closes the connection.
func Handle[R kmsg.Request](m *Mux, minVersion, maxVersion int16, fn func(ctx context.Context, c Client, req R) kmsg.Response) {
	HandleBody(m, minVersion, maxVersion, func(ctx context.Context, c Client, req R) Body {
		version := req.GetVersion()
		resp := fn(ctx, c, req)
		if resp == nil {
			return nil
		}
		resp.SetVersion(version)
		return message{resp}
	})
}

// HandleBody is [Handle] for a response that encodes itself, so as to be sent
// from memory that it only borrows.
func HandleBody[R kmsg.Request](m *Mux, minVersion, maxVersion int16, fn func(ctx context.Context, c Client, req R) Body) {
	var kind R // kmsg's Key does not touch its receiver
	serve := func(ctx context.Context, c Client, req kmsg.Request) Body { return fn(ctx, c, req.(R)) }
	request := func() kmsg.Request { return kmsg.RequestForKey(kind.Key()) }
	if _, known := request().(R); !known { // an API or a version that kmsg lacks
		request = func() kmsg.Request { return reflect.New(reflect.TypeFor[R]().Elem()).Interface().(R) }
	}
	m.add(kind.Key(), &route{minVersion: minVersion, maxVersion: maxVersion, request: request, serve: serve})
}

// HandleProduce serves and advertises Produce. A connection calls start for
// each request in turn, without waiting for the results of earlier ones. The
// request's records lie in a pooled buffer, on loan until [Pending.Wait] returns.
//
// ctx outlasts a client's hanging up, since what it sent at acks=0 before
// closing must still be written.
func HandleProduce(m *Mux, minVersion, maxVersion int16, start func(ctx context.Context, c Client, req *kmsg.ProduceRequest) Pending) {
	m.add(kmsg.Produce.Int16(), &route{minVersion: minVersion, maxVersion: maxVersion, produce: start})
}

// Pending is a produce request that has been started.
type Pending interface {
	// Ready reports whether Wait would return at once. Earlier responses are
	// held back only for one that is ready, to share its write.
	Ready() bool
	// Wait is called exactly once, even if the connection has closed.
	Wait(ctx context.Context) Outcome
}

// Outcome is the result of a produce request.
type Outcome struct {
	Response kmsg.Response // nil sends nothing
	Err      error         // closes the connection, after the earlier responses
	Retained bool          // the records may still be read, so their buffer must not be reused
}

func (m *Mux) add(key int16, r *route) {
	if m.gate != unguarded {
		panic(fmt.Sprintf("wire: the handler of %s comes after Guard", kmsg.NameForKey(key)))
	}
	if _, taken := m.routes[key]; taken {
		panic(fmt.Sprintf("wire: %s has two handlers", kmsg.NameForKey(key)))
	}
	m.routes[key] = r
}
