//go:build faults

package faults

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/test/checker"
)

// misset is the routed workload on a queue whose setting makes it break a rule.
type misset struct {
	*checker.Routed
	name, value string
}

func (w misset) Prepare(ctx context.Context, c checker.Cluster) error {
	if err := w.Routed.Prepare(ctx, c); err != nil {
		return err
	}
	cl, err := client.Connect(ctx, client.Config{Brokers: c.Addrs})
	if err != nil {
		return err
	}
	defer cl.Close()
	return client.SetGroupSettings(ctx, cl, w.Topic.Name, map[string]*string{w.name: &w.value})
}

func TestCheckerCatchesMisroutedAndRepeatedJobs(t *testing.T) {
	routed := func(kind checker.Kind) *checker.Routed {
		return &checker.Routed{Topic: checker.Topic{Name: string(kind), Partitions: 2}}
	}
	s := newScene(t, brokers, 1, newTally()).onNodes()
	s.begin( // a verdict lists only the first few of a kind, and the second also skips jobs
		misset{routed(checker.Skipped), queuemsg.Bindings, "nothing"},
		misset{routed(checker.Misrouted), queuemsg.Bindings, "#"},
		misset{routed(checker.Duplicated), queuemsg.JobIDWindow, "0"},
	)
	for range 100 {
		s.awaitWrites(s.network.ids...)
		notify.Sleep(t.Context(), probePause, nil)
	}
	verdict := s.end(waitTimeout)
	for _, kind := range []checker.Kind{checker.Misrouted, checker.Skipped, checker.Duplicated} {
		if !slices.ContainsFunc(verdict.Anomalies, func(a checker.Anomaly) bool { return a.Kind == kind && strings.HasPrefix(a.Detail, string(kind)) }) {
			t.Errorf("want %q, got %v", kind, verdict)
		}
	}
}
