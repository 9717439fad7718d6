package backupapi

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/delayq"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/test/rig/hosttest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestALeaderThatHasNotHeardOfTheOpeningFinishesNoLoad(t *testing.T) {
	hosts := hosttest.Start(t, 1)
	p, err := partition.Open(partition.Config{
		Host: hosts.Host(1), Group: 1, Name: "orders-0", Replicas: hosts.IDs(), Bootstrap: true, Settings: topic.Settings{Restoring: true},
	})
	if err != nil {
		t.Fatal(err)
	}
	wait.For(t, "a leader", func() bool { _, err := p.Loader(); return err == nil })
	var opened error
	h := recordsHandler{Backend: Backend{
		FeatureLevel: func() formats.Level { return formats.Level2 },
		Restoring:    func([16]byte, int32) (*partition.Partition, *delayq.Queue, error) { return p, nil, opened },
		SyncMetadata: func(context.Context) error { opened = kerr.PolicyViolation; return nil },
	}}
	_, err = h.load(t.Context(), &backupmsg.LoadRequest{Finish: &backupmsg.Finish{End: 5}})
	if view, _ := p.View(); !errors.Is(err, kerr.PolicyViolation) || view.End != 0 {
		t.Fatalf("got %v, and the log ends at %d", err, view.End)
	}
}
