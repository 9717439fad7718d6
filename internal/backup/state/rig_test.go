package state

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// rig is a cluster, and a client that may send Raftwood's own requests.
type rig struct {
	*testing.T
	ctx     context.Context
	cluster *broker.Cluster
	cl      *kgo.Client
	adm     *kadm.Client
}

func newRig(t *testing.T, cluster *broker.Cluster, opts ...kgo.Opt) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, cluster: cluster}
	r.cl = r.client(opts...)
	r.adm = kadm.NewClient(r.cl)
	return r
}

func oneBroker(t *testing.T) *broker.Cluster {
	return brokertest.StartWith(t, broker.ClusterConfig{Size: 1})
}

func (r *rig) client(opts ...kgo.Opt) *kgo.Client {
	return brokertest.Client(r, r.cluster.Addrs(), append(opts, client.OwnRequests(), kgo.RetryBackoffFn(client.Backoff), kgo.RequestRetries(200))...)
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) refused(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got %v, want %v", err, want)
	}
}

func (r *rig) createTopic(name string, partitions int32, settings map[string]string) {
	r.Helper()
	brokertest.CreateTopic(r, r.cluster.Addrs(), name, partitions, settings)
}

// cut returns a Snapshot that has been through its stored form.
func (r *rig) cut(opts CutOptions) *Snapshot {
	r.Helper()
	s, err := Cut(r.ctx, r.cl, opts, func(context.Context, []Topic) error { return nil })
	r.must(err)
	var stored bytes.Buffer
	r.must(s.Encode(&stored))
	s, err = Decode(&stored)
	r.must(err)
	return s
}

// restore restores s into partitions that all end at one offset, and returns the notes.
func (r *rig) restore(s *Snapshot, opts Options, end int64) (notes string) {
	r.Helper()
	opts.Backup, opts.Note = "b1", func(note string) { notes += note + "\n" }
	restore, err := Begin(r.ctx, r.cl, s, opts)
	r.must(err)
	r.must(restore.Finish(r.ctx, func(string, int32) int64 { return end }))
	return notes
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
