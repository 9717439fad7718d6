package partition

import (
	"fmt"
	"testing"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
)

func TestARestartRemembersJobs(t *testing.T) {
	settings := keepAll()
	settings.Admission.Jobs = true
	s := start(t, 1, settings)
	s.produce(build(batch.None, anonymous, []batch.Record{batch.Record{Time: 1}.WithHeader(queuemsg.JobID, []byte("x"))}))
	s.produce(oneRecord())
	must(t, s.hosts.Host(1).Checkpoint())
	s.stop(1)
	s.restart(1)
	equal(t, "the end of the jobs", s.leader().JobsBelow(), 1)
}

func TestACheckpointOfLevel1HasNoJobs(t *testing.T) {
	t.Parallel()
	hosts := hosttest.Start(t, 1, func(c *replication.Config) { c.MaxLevel = formats.Level1 })
	p := openOn(t, hosts, 1, keepAll()).leader()
	p.mu.Lock()
	p.state.jobsBelow = 1
	p.mu.Unlock()
	restored, err := decodeState(codec.NewReader(machine{p}.Freeze()()).Bytes())
	must(t, err)
	equal(t, "the end of the jobs", restored.jobsBelow, 0)
}

func TestACheckpointKeepsWhereJobsEnd(t *testing.T) {
	for _, jobsBelow := range []int64{0, 1, 1 << 40} {
		for _, private := range []privateRuns{nil, {{0, 2}}, {{7, 9}, {20, 30}}} {
			s := state{highWatermark: 1 << 40, jobsBelow: jobsBelow, private: private}
			restored, err := decodeState(s.frozen().encode())
			must(t, err)
			equal(t, "the state", fmt.Sprint(restored.jobsBelow, restored.private), fmt.Sprint(jobsBelow, private))
		}
	}
}
