// Package web puts a load on Raftwood through its HTTP API.
package web

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/raftwood/raftwood/bench/internal/kafka"
	"github.com/raftwood/raftwood/bench/internal/load"
)

// The clients that a spec can name.
const (
	// HTTP sends batches as JSON, and reads as the lean client does.
	HTTP = "http"
	// WebSocket sends as the lean client does, and has each consumer follow the topic.
	WebSocket = "websocket"
)

// Serves reports whether a client is one of this package's.
func Serves(client string) bool { return client == HTTP || client == WebSocket }

// API is a [load.System].
type API struct {
	Addrs   []string // of the brokers' HTTP ports
	Cluster kafka.Cluster
}

// Open makes the topic through Kafka's protocol.
func (a API) Open(ctx context.Context, spec *load.Spec) (load.Topic, error) {
	switch {
	case len(a.Addrs) == 0:
		return nil, fmt.Errorf("the %s client needs the raftwood agent: add --systems raftwood", spec.Client)
	case !slices.Contains([]string{load.Produce, load.EndToEnd, load.FanOut}, spec.Pattern) || spec.Compression != "none" || spec.FloodQuota > 0:
		return nil, fmt.Errorf("the %s client runs only produce, end-to-end and fan-out, without compression or a flood", spec.Client)
	case spec.Client == HTTP && (spec.Acks != "all" || spec.Size > maxBatchBytes):
		return nil, errors.New("the http client writes at acks=all, and values of up to 2 MiB")
	}
	direct := *spec
	direct.Pattern, direct.Client = load.EndToEnd, kafka.Lean
	log, err := a.Cluster.Open(ctx, &direct)
	if err != nil {
		return nil, err
	}
	spec.Replicas = direct.Replicas
	t := topic{log, log.(kafka.Named).Name(), a.Addrs, *spec}
	if spec.Client == HTTP {
		return posted{t}, nil
	}
	return followed{t}, nil
}

type topic struct {
	load.Topic
	name  string
	addrs []string
	spec  load.Spec
}

// url spreads callers over the brokers, as a load balancer would, whichever leads.
func (t topic) url(scheme string, caller int, route string) string {
	return fmt.Sprintf("%s://%s/v1/topics/%s/%s", scheme, t.addrs[caller%len(t.addrs)], t.name, route)
}
