package httpapi_test

import (
	"encoding/json"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/server/node"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

type job struct {
	Receipt string
	Attempt int
	Record  record
}

func (v visitor) take(query string) []job {
	v.t.Helper()
	return ask[struct{ Jobs []job }](v, "POST queues/q/take?topic=t&"+query, "").Jobs
}

func (v visitor) takeOne(value string, attempt int) (receipt string) {
	v.t.Helper()
	jobs := v.take("wait=30s")
	if len(jobs) != 1 || jobs[0].Record.Value != value || jobs[0].Attempt != attempt {
		v.t.Fatalf("took %+v, want %q at attempt %d", jobs, value, attempt)
	}
	return jobs[0].Receipt
}

func receipts(jobs ...job) string {
	var all []string
	for _, j := range jobs {
		all = append(all, j.Receipt)
	}
	body, _ := json.Marshal(fields{"receipts": all})
	return string(body)
}

func (s site) setQueue(name, value string) {
	check(s.t, client.SetGroupSettings(s.t.Context(), s.client, "q", map[string]*string{name: &value}))
}

func TestTheLifeOfAJob(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{})
	s.createTopic("t", 1)
	s.setQueue(queuemsg.Backoff, "0")
	s.want("POST topics/t/records", lines("j", 3), 200)
	jobs := s.take("limit=2&wait=30s") // which finds what was sent before the queue began
	equal(t, "jobs", len(jobs), 2)
	last := s.takeOne("j2", 1)
	equal(t, "jobs while all are locked", s.take("wait=20ms"), nil)

	s.want("POST queues/other/ack?receipt="+last, "", 409)
	s.want("POST queues/q/renew?receipt="+last, "", 200)
	s.want("POST queues/q/ack?receipt="+jobs[0].Receipt, "", 200)
	s.want("POST queues/q/release", receipts(jobs...), 409, `"settled":1`, `"receipt":"`+jobs[0].Receipt+`"`)
	s.want("POST queues/q/reject?error=no+such+user&receipt="+s.takeOne("j1", 2), "", 200)
	s.await("GET topics/q.dead/records", "", 200, `"j1"`, `"rejected"`, `"no such user"`)

	t.Log("a release's delay takes the place of the back-off")
	s.want("POST queues/q/release?delay=8d&receipt="+last, "", 400, "at most 7 days")
	s.want("POST queues/q/release?delay=1h&receipt="+last, "", 200)
	equal(t, "jobs when all are done or waiting", s.take("wait=200ms"), nil)
}

func TestAReceiptEndsWithItsLock(t *testing.T) {
	s := startSite(t, broker.ClusterConfig{})
	s.createTopic("t", 1)
	s.setQueue(queuemsg.Backoff, "0")
	s.setQueue(queuemsg.Lock, "1000")
	s.want("POST topics/t/records", lines("j", 2), 200)
	lapsed := s.take("limit=2&wait=30s")
	s.setQueue(queuemsg.Lock, "60000")
	again := s.takeOne("j0", 2)
	// The leader refuses the second, which must not cost the third its acknowledgement.
	s.want("POST queues/q/ack", receipts(lapsed[0], lapsed[1], job{Receipt: again}), 409, `"settled":1`, lapsed[0].Receipt, lapsed[1].Receipt)
	s.takeOne("j1", 2)
}

func TestAJobIsSettledThroughAnyBroker(t *testing.T) {
	f := startFarm(t, 3, node.Config{})
	brokertest.CreateTopic(t, f.addrs(), "t", 6, nil)
	const count = 120
	f.members[0].want("POST topics/t/records", lines("j", count), 200)
	var done sync.Map
	var finished atomic.Int64
	began := time.Now()
	var working sync.WaitGroup
	for i := range 6 {
		working.Go(func() {
			for from, to := f.members[i%3], f.members[(i+1)%3]; finished.Load() < count && !t.Failed() && time.Since(began) < patience; {
				jobs := from.take("limit=7&wait=100ms")
				if len(jobs) == 0 {
					continue
				}
				to.want("POST queues/q/ack", receipts(jobs...), 200)
				finished.Add(int64(len(jobs)))
				for _, j := range jobs {
					if _, twice := done.LoadOrStore(j.Record.Value, true); twice {
						t.Errorf("%s was delivered twice", j.Record.Value)
					}
				}
			}
		})
	}
	working.Wait()
	equal(t, "finished jobs", finished.Load(), count)

	t.Log("a job whose broker dies comes again, and no other does")
	f.members[0].want("POST topics/t", "orphan", 200)
	receipt := f.members[0].takeOne("orphan", 1)
	f.halt(0)
	f.members[1].want("POST queues/q/ack?receipt="+receipt, "", 503, "broker 0")
	jobs := f.members[1].take("wait=30s&limit=100")
	if len(jobs) != 1 || jobs[0].Record.Value != "orphan" {
		t.Fatalf("took %+v", jobs)
	}
	f.members[2].want("POST queues/q/ack", receipts(jobs...), 200)
}
