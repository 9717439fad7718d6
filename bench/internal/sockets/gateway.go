package sockets

import (
	"context"
	"errors"

	"github.com/raftwood/raftwood/bench/internal/kafka"
	"github.com/raftwood/raftwood/bench/internal/load"
)

// A Gateway takes records at its Server's In, and publishes them at Out once they
// are in the Cluster. It is a [load.System].
type Gateway struct {
	Server
	Cluster kafka.Cluster
}

// Open makes a topic of one partition, since a connection's records without a key go to one.
func (g Gateway) Open(ctx context.Context, spec *load.Spec) (load.Topic, error) {
	spec.Partitions = 1
	direct := *spec
	direct.Pattern = load.EndToEnd
	log, err := g.Cluster.Open(ctx, &direct)
	if err != nil {
		return nil, err
	}
	spec.Replicas = direct.Replicas
	t := logged{&streams{link: g.link(ctx, *spec), name: []byte(log.(kafka.Named).Name())}, log}
	if spec.Pattern == load.Ingest {
		return ingested{t}, nil
	}
	return t, nil
}

// logged is streams that pass through a topic of the cluster.
type logged struct {
	*streams
	log load.Topic
}

func (t logged) Delete(ctx context.Context) error {
	return errors.Join(t.streams.Delete(ctx), t.log.Delete(ctx))
}

// ingested is read from the cluster itself.
type ingested struct{ logged }

func (t ingested) Receiver(ctx context.Context, group, member int) (load.Receiver, error) {
	return t.log.Receiver(ctx, group, member)
}

func (t ingested) Ends(ctx context.Context) ([]int64, error) { return t.log.Ends(ctx) }
