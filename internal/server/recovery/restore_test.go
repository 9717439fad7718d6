package recovery_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/raftwood/raftwood/internal/cluster/controller"
)

// A copy that is made under load takes the queues' states before their dead letters.
func TestARestoredQueueBehindItsDeadLettersLosesNoNewOne(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, false, nil)
	r.create("jobs", 1)
	r.create("jobs.dead", 1)
	r.produce(r.client(), "jobs", "a")
	r.reject("workers", "jobs", "a")
	old := r.backUp(1)
	r.produce(r.client(), "jobs", "b")
	r.reject("workers", "jobs", "a", "b")
	r.stop(1)
	r.replaceReplicas(1, old, controller.QueuesTopic)
	views, err := filepath.Glob(filepath.Join(r.brokers[1].cfg.Dir, "witness.*"))
	r.must(err)
	r.must(os.Remove(views[0]))

	r.start(1)
	r.reject("workers", "jobs", "a", "b", "b")
}
