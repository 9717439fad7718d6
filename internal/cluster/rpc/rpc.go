// Package rpc makes typed calls between brokers, to a given broker or to whichever one
// leads a Raft group.
package rpc

import (
	"context"
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// Method describes one call. Brokers of different releases call each other, so its name
// and its encoded messages never change.
type Method[Request, Reply any] struct {
	Name   string
	Encode func(any) []byte
	Decode func(data []byte, into any) error
	// Envelope, if set, returns a pointer to the message that carries a reply together with
	// its handler's error. The error then keeps its Kafka code. Otherwise the reply is sent
	// bare, and an error looks to the caller like a failure of the transport.
	Envelope func(*Reply, *Status) any
	// Timeout, unless it is 0, limits the caller and the handler in each call. On a slow
	// network it grows by RoundTrips, as in Host.Timeout.
	Timeout    time.Duration
	RoundTrips int
}

// JSON returns a method whose messages are bare JSON. No field of theirs may fail to encode.
func JSON[Request, Reply any](name string) Method[Request, Reply] {
	encode := func(message any) []byte {
		data, _ := json.Marshal(message)
		return data
	}
	return Method[Request, Reply]{Name: name, Encode: encode, Decode: json.Unmarshal}
}

// None is the Request of a method without arguments, or the Reply of one that returns only an
// error. It takes no bytes.
type None struct{}

// Status is a handler's error, in an Envelope.
type Status struct {
	Code    int16   `json:"code,omitempty"`
	Message *string `json:"message,omitempty"`
}

// Handle makes serve answer the calls that host receives, from itself too.
func (m Method[Request, Reply]) Handle(host *replication.Host, serve func(context.Context, Request) (Reply, error)) {
	host.Handle(m.Name, func(ctx context.Context, _ int32, data []byte) ([]byte, error) {
		var request Request
		if err := m.decode(data, &request); err != nil {
			return nil, err
		}
		ctx, cancel := m.limit(ctx, host)
		defer cancel()
		reply, err := serve(ctx, request)
		if m.Envelope != nil {
			return m.encode(m.Envelope(&reply, &Status{kafkaerr.Code(err), kafkaerr.Message(err)})), nil
		}
		if err != nil {
			return nil, err
		}
		return m.encode(reply), nil
	})
}

// Call calls one broker, once.
func (m Method[Request, Reply]) Call(ctx context.Context, host *replication.Host, node int32, request Request) (Reply, error) {
	reply, _, err := m.send(ctx, host, node, m.encode(request))
	return reply, err
}

// send makes one call. code is nil unless err came in an Envelope.
func (m Method[Request, Reply]) send(ctx context.Context, host *replication.Host, node int32, request []byte) (reply Reply, code *kerr.Error, err error) {
	ctx, cancel := m.limit(ctx, host)
	defer cancel()
	data, err := host.Call(ctx, node, m.Name, request)
	if err != nil {
		return reply, nil, err
	}
	var status Status
	var into any = &reply
	if m.Envelope != nil {
		into = m.Envelope(&reply, &status)
	}
	if err := m.decode(data, into); err != nil || status.Message == nil {
		return reply, nil, err
	}
	code = kerr.TypedErrorForCode(status.Code)
	return reply, code, kafkaerr.New(code, "%s", *status.Message)
}

func (m Method[Request, Reply]) encode(message any) []byte {
	if _, none := message.(None); none {
		return nil
	}
	return m.Encode(message)
}

func (m Method[Request, Reply]) decode(data []byte, into any) error {
	if _, none := into.(*None); none {
		return nil
	}
	return m.Decode(data, into)
}

func (m Method[Request, Reply]) limit(ctx context.Context, host *replication.Host) (context.Context, context.CancelFunc) {
	if m.Timeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, host.Timeout(m.Timeout, m.RoundTrips))
}
