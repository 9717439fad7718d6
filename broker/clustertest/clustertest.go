// Package clustertest starts a real cluster inside a test:
//
//	brokers := clustertest.Start(t).Addrs()
package clustertest

import (
	"context"
	"testing"
	"time"

	"github.com/raftwood/raftwood/broker"
)

// startTimeout is generous, since it only decides how soon a broken test fails.
const startTimeout = 45 * time.Second

// Start runs three brokers on free loopback ports and temporary folders. They stop, and
// their data is deleted, when t ends. Parallel tests can each have a cluster.
func Start(t testing.TB) *broker.Cluster {
	t.Helper()
	return StartWith(t, broker.ClusterConfig{})
}

// StartWith is Start for a cluster of any other kind. If cfg has a Dir, its data is kept.
func StartWith(t testing.TB, cfg broker.ClusterConfig) *broker.Cluster {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), startTimeout)
	defer cancel()
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	cluster, err := broker.StartCluster(ctx, cfg)
	if err != nil {
		t.Fatalf("starting a cluster: %v", err)
	}
	t.Cleanup(func() {
		if err := cluster.Close(); err != nil {
			t.Errorf("closing the cluster: %v", err)
		}
	})
	return cluster
}
