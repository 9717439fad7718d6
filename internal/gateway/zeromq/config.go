package zeromq

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/gateway/zmtp"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// DefaultHighWaterMark is the default of Config.HighWaterMark.
const DefaultHighWaterMark = 100_000

// minMessageBytes is the smallest batch that the producer can be set to.
const minMessageBytes = 512

// ErrExposed means that an endpoint would be open to other machines with no
// security, and that Config.Insecure does not allow it.
var ErrExposed = errors.New("other machines could use it with no password or key")

// Config says what a gateway serves. An empty endpoint is not served.
type Config struct {
	Brokers []string
	// Credentials are the gateway's own, so all its peers have the same rights.
	// Default: the environment's.
	Credentials *credentials.Credentials

	Ingest  string // for PUSH peers
	Publish string // for SUB peers
	Work    []Work // for PULL peers
	RPC     string // for REQ and DEALER peers

	// Security holds for every endpoint. Default: NULL, which is refused beyond
	// loopback unless Insecure is set.
	Security zmtp.Security
	Insecure bool

	// MaxMessageBytes limits what a peer sends at once. Default: 1 MiB.
	MaxMessageBytes int

	// MaxPeers limits the connections of each endpoint. Default: 1,024.
	MaxPeers int

	// HighWaterMark is how many records may wait for one subscriber.
	HighWaterMark int

	Logger *slog.Logger
}

// Work is a topic that is dealt out at an endpoint.
type Work struct{ Topic, Endpoint string }

func (c Config) withDefaults() Config {
	c.MaxMessageBytes = cmp.Or(c.MaxMessageBytes, zmtp.DefaultMaxMessageBytes)
	c.MaxPeers = cmp.Or(c.MaxPeers, zmtp.DefaultMaxPeers)
	c.HighWaterMark = cmp.Or(c.HighWaterMark, DefaultHighWaterMark)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c
}

func (c Config) client() client.Config {
	return client.Config{Brokers: c.Brokers, Credentials: c.Credentials, ID: clientID}
}

func (c Config) validate() error {
	switch {
	case c.MaxMessageBytes < minMessageBytes || c.MaxMessageBytes > client.MaxBatchBytes:
		return fmt.Errorf("the message limit is %d bytes, but must be from %d to %d", c.MaxMessageBytes, minMessageBytes, client.MaxBatchBytes)
	case c.MaxPeers < 0 || c.HighWaterMark < 0:
		return errors.New("a limit on peers or waiting records cannot be negative")
	}
	dealt := map[string]bool{}
	for _, w := range c.Work {
		if err := topic.CheckNewName(w.Topic); err != nil {
			return fmt.Errorf("work: %w", err)
		}
		if dealt[w.Topic] {
			return fmt.Errorf("work: topic %q is named twice", w.Topic)
		}
		dealt[w.Topic] = true
	}
	return nil
}
