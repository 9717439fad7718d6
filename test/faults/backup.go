//go:build faults

package faults

import (
	"context"
	"time"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/test/checker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// runningBackup is a backup that goes on beside the faults.
type runningBackup struct {
	stop context.CancelFunc
	done chan struct{} // closed once made or err is set
	made *checker.Backup
	err  error
	// damage, if set, is done to the restored cluster before it is judged.
	damage func(addrs []string)
}

// startBackup backs the cluster up in the background. The scene's end restores and judges that.
func (s *scene) startBackup() {
	s.note("starting a backup")
	ctx, stop := context.WithCancel(s.t.Context())
	b, addrs, store := &runningBackup{stop: stop, done: make(chan struct{})}, s.network.addrs(), objects.Folder(s.t.TempDir())
	go func() {
		defer close(b.done)
		b.made, b.err = s.check.Backup(ctx, addrs, store)
	}()
	s.t.Cleanup(func() { stop(); <-b.done })
	s.backup = b
}

// awaitBackup needs a healed cluster.
func (s *scene) awaitBackup() {
	if b := s.backup; b != nil {
		defer time.AfterFunc(waitTimeout, b.stop).Stop()
		if <-b.done; b.err != nil {
			s.t.Fatalf("the backup was never made: %v", b.err)
		}
	}
}

// judgeBackup restores the backup, if there is one, into a new cluster of another size.
func (s *scene) judgeBackup() checker.Verdict {
	if s.backup == nil {
		return checker.Verdict{}
	}
	began := time.Now()
	cluster, _ := brokertest.StartWithStore(s.t, broker.ClusterConfig{Size: 2})
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), waitTimeout)
	defer cancel()
	if err := s.backup.made.Restore(ctx, cluster.Addrs()); err != nil {
		s.t.Errorf("the backup cannot be restored: %v", err)
		return checker.Verdict{}
	}
	if s.backup.damage != nil {
		s.backup.damage(cluster.Addrs())
	}
	verdict := s.backup.made.Judge(ctx, cluster.Addrs())
	s.t.Logf("restored the backup, and read %d records, in %v", verdict.Reads, time.Since(began).Round(time.Millisecond))
	return verdict
}
