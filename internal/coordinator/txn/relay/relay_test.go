package relay

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/cluster/rpc"
	"github.com/raftwood/raftwood/internal/coordinator/txn/state"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
)

// Brokers of the first release send and expect these bytes.
func TestConfirmationsOnTheWire(t *testing.T) {
	for _, wire := range []string{`{}`, `{"began":7}`, `{"code":90,"message":"fenced"}`} {
		var reply confirmation
		var status rpc.Status
		if err := state.Decode([]byte("\x01"+wire), confirmRPC.Envelope(&reply, &status)); err != nil {
			t.Fatal(err)
		}
		if again := state.Encode(confirmRPC.Envelope(&reply, &status)); string(again) != "\x01"+wire {
			t.Errorf("%s came back as %q", wire, again)
		}
	}
}

type stateless struct{}

func (stateless) Restore([]byte) error            { return nil }
func (stateless) Apply(log.Entry) any             { return nil }
func (stateless) Freeze() func() []byte           { return func() []byte { return nil } }
func (stateless) Lead(*replication.LeaderSession) {}

func TestAPartitionIsMarkedAsSoonAsItHasALeader(t *testing.T) {
	host := hosttest.Start(t, 1).Host(1)
	r := &Relay{Host: host, Image: func() *controller.Image { return new(controller.Image) }, electionTimeout: time.Minute}
	led, electing, down := state.Partition{Group: 101}, state.Partition{Group: 102}, state.Partition{Group: 103}
	open := func(p state.Partition) {
		_, err := host.Open(replication.GroupConfig{
			ID: replication.GroupID(p.Group), Name: "p", Voters: []int32{1}, Bootstrap: true, Storage: replication.StateLog, Machine: stateless{},
		})
		if err != nil {
			t.Error(err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	markRPC.Handle(host, func(_ context.Context, asked marking) ([]state.Partition, error) {
		if asked.Partitions[0] == led {
			open(electing)
		} else {
			cancel() // down never gets a leader
		}
		return nil, nil
	})
	open(led)
	if _, err := host.AwaitLeader(ctx, replication.GroupID(led.Group), nil); err != nil {
		t.Fatal(err)
	}
	if left := r.WriteMarkers(ctx, batch.Marker{}, []state.Partition{down, electing, led}); !slices.Equal(left, []state.Partition{down}) {
		t.Errorf("left unmarked: %v", left)
	}
}
