// Package admin inspects and changes a Raftwood cluster: its topics, consumer
// groups, queues, delayed records, transactions, users, ACLs, quotas and brokers.
// The raftwood command and the web console are built on it.
//
// A call lasts at most as long as its context, and has the rights of the Client's
// user. Test its error with [errors.Is] against [ErrNotFound] and the others.
//
// While brokers are down, a call that reads returns what it could learn, together
// with an error that matches [ErrIncomplete]. A figure that is unknown is then a nil
// pointer, never zero. Reports have JSON tags.
package admin

import (
	"context"
	"encoding/json"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/client/inspect"
)

// Config sets up a Client. Its zero value reaches a cluster started by "raftwood dev".
type Config struct {
	// Brokers lists host:port of one or more brokers; the rest are found
	// through them. Default: 127.0.0.1:9092.
	Brokers []string

	// Credentials give the login and TLS. Default: those of the environment, as
	// credentials.Load reads them.
	Credentials *credentials.Credentials

	// ClientID names this program to the brokers. Default: "raftwood".
	ClientID string

	// Logger hears of connections, retries and changes of leader. Default: silence.
	Logger *slog.Logger

	// KafkaOptions go to the franz-go client underneath, for what no field covers, such as hooks.
	KafkaOptions []kgo.Opt
}

// A Client administers one cluster as one user. It is safe for concurrent use.
type Client struct {
	kafka   *kgo.Client
	kadm    *kadm.Client // on kafka
	wrapped bool
}

// New returns a Client once a broker has answered it.
func New(ctx context.Context, cfg Config) (*Client, error) {
	reach := client.Config{Brokers: cfg.Brokers, ID: cfg.ClientID, Credentials: cfg.Credentials, Logger: cfg.Logger, Options: cfg.KafkaOptions}
	cl, err := client.Connect(ctx, reach, client.OwnRequests())
	if err != nil {
		return nil, inspect.Classify(err)
	}
	return &Client{kafka: cl, kadm: kadm.NewClient(cl)}, nil
}

// Wrap returns a Client that uses cl's connections and login. It does no I/O, and
// needs no Close. The calls about delays, dead letters and brokers use requests of Raftwood's own,
// which cl sends only if it was made with kgo.MaxVersions(nil).
func Wrap(cl *kgo.Client) *Client {
	return &Client{kafka: cl, kadm: kadm.NewClient(cl), wrapped: true}
}

// Close closes the connections that New opened.
func (c *Client) Close() error {
	if !c.wrapped {
		c.kafka.Close()
	}
	return nil
}

// Name is text that a client chose, and that need not be UTF-8. If it is not, its
// JSON is {"base64": "..."}.
type Name string

// MarshalJSON keeps every byte.
func (n Name) MarshalJSON() ([]byte, error) { return json.Marshal(inspect.Lossless([]byte(n))) }
