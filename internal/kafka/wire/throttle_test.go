package wire

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/test/rig/wait"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

const quotaRate = 100_000

var tenant = quota.Client{User: "ANONYMOUS", ID: "wiretest"}

// throttled is a fixture with quotas. Its fetches find all the bytes that they ask for.
type throttled struct {
	*fixture
	ledger  *quota.Ledger
	quotas  atomic.Pointer[quota.Table]
	fetched atomic.Int64
	pipes   chan net.Conn // nil on TCP
}

func startThrottled(t *testing.T, kind quota.Kind, rate float64, p chan net.Conn, finish ...func(*Mux)) *throttled {
	s := &throttled{pipes: p}
	s.ledger = quota.NewLedger(s.quotas.Load)
	s.set(kind, rate)
	s.fixture = startOn(t, nil, func(f *fixture, l net.Listener) net.Listener {
		f.handlers.Throttle(s.ledger)
		delete(f.handlers.routes, kmsg.Fetch.Int16())
		Handle(f.handlers, 4, 12, func(_ context.Context, c Client, req *kmsg.FetchRequest) kmsg.Response {
			<-time.After(time.Duration(req.MaxWaitMillis) * time.Millisecond)
			if c.OverQuota {
				return new(kmsg.FetchResponse)
			}
			s.fetched.Add(int64(req.MaxBytes))
			return &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{{RecordBatches: make([]byte, req.MaxBytes)}}}}}
		})
		for _, fn := range finish {
			fn(f.handlers)
		}
		if p == nil {
			return l
		}
		l.Close()
		return pipes{arriving: p}
	})
	return s
}

// withQuota runs a test on a fake clock.
func withQuota(t *testing.T, kind quota.Kind, rate float64, test func(*testing.T, *throttled)) {
	synctest.Test(t, func(t *testing.T) { test(t, startThrottled(t, kind, rate, make(chan net.Conn))) })
}

func (s *throttled) set(kind quota.Kind, rate float64) {
	s.quotas.Store(s.quotas.Load().With([]quota.Quota{{Key: quota.Key{Entity: quota.Entity{ClientID: tenant.ID}, Kind: kind}, Rate: rate}}))
}

func (s *throttled) pipe() *wiretest.Conn {
	near, far := net.Pipe()
	s.pipes <- far
	c := wiretest.Over(s.t, near)
	_ = c.SetDeadline(time.Time{})
	return c
}

func (s *throttled) awaitHeld(kind quota.Kind, delay time.Duration) {
	wait.For(s.t, "a held request", func() bool { return s.ledger.Delay(tenant, kind) > delay })
}

func assertAbout(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	if (got - want).Abs() > want/50 {
		t.Errorf("%s is %v, want about %v", what, got, want)
	}
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

func TestThrottledProduceIsAnsweredAtOnceAndTheNextIsHeld(t *testing.T) {
	withQuota(t, quota.Produce, quotaRate, func(t *testing.T, s *throttled) {
		c, other, began := s.pipe(), s.pipe(), time.Now()
		told := wiretest.Ask[*kmsg.ProduceResponse](c, produce("ok", 4*quotaRate)).ThrottleMillis
		assertAbout(t, "the throttle time", millis(told), 3*time.Second)
		wiretest.Ask[*kmsg.HeartbeatResponse](c, heartbeat("ok"))
		other.ClientID = "other"
		if wiretest.Ask[*kmsg.ProduceResponse](other, produce("ok", 4*quotaRate)).ThrottleMillis != 0 || time.Since(began) > 0 {
			t.Error("the answer, a heartbeat or another client was held back")
		}
		wiretest.Ask[*kmsg.ProduceResponse](c, produce("ok", 1))
		assertAbout(t, "the hold", time.Since(began), 3*time.Second)
		key := s.quotas.Load().All()[0].Key
		assertAbout(t, "the time that was counted", s.ledger.Throttled()[key], 3*time.Second)
	})
}

func TestOldProduceGetsADelayedAnswer(t *testing.T) {
	withQuota(t, quota.Produce, quotaRate, func(t *testing.T, s *throttled) {
		req, began := produce("ok", 4*quotaRate), time.Now()
		req.Version = producePauses - 1
		told := wiretest.Ask[*kmsg.ProduceResponse](s.pipe(), req).ThrottleMillis
		assertAbout(t, "the throttle time", millis(told), 3*time.Second)
		assertAbout(t, "the delay", time.Since(began), 3*time.Second)
	})
}

func TestProduceQuotaBindsAClientThatNeverPauses(t *testing.T) {
	for name, test := range map[string]struct {
		connections, pipelined int
		acks                   int16
		reconnects             bool
	}{
		"one at a time": {1, 1, -1, false}, "acks=0": {1, 1, 0, false}, "pipelining": {1, 50, -1, false},
		"reconnecting": {1, 1, -1, true}, "many connections": {50, 1, -1, false},
	} {
		t.Run(name, func(t *testing.T) {
			withQuota(t, quota.Produce, quotaRate, func(t *testing.T, s *throttled) {
				req := produce("ok", quotaRate/2)
				req.Acks = test.acks
				var clients sync.WaitGroup
				for range test.connections {
					clients.Go(func() {
						for c := s.pipe(); s.started.Load() < 100; {
							if test.reconnects {
								c.Close()
								c = s.pipe()
							}
							sent := make(chan struct{})
							go func() { c.Send(slices.Repeat([]kmsg.Request{req}, test.pipelined)...); close(sent) }()
							for range test.pipelined * -int(test.acks) {
								c.ReceiveBody(req)
							}
							<-sent
						}
					})
				}
				<-time.After(20*time.Second + time.Second/4)
				if got := s.started.Load(); got != 43 { // the burst, and one on credit
					t.Errorf("%d requests got in, at a quota of two a second for 20 s", got)
				}
				clients.Wait()
			})
		})
	}
}

func TestHeldClientHasNoMemoryAndOutlastsEveryTimeout(t *testing.T) {
	withQuota(t, quota.Produce, 100, func(t *testing.T, s *throttled) {
		c, req := s.pipe(), produce("ok", 360_000)
		told := millis(wiretest.Ask[*kmsg.ProduceResponse](c, req).ThrottleMillis)
		assertAbout(t, "the throttle time", told, time.Hour)
		<-time.After(told) // it obeys once, and is not idle
		wiretest.Ask[*kmsg.ProduceResponse](c, req)
		go c.Send(req)
		<-time.After(told / 2)
		if used := usedOf(s.produceBudget); used > 0 || s.started.Load() != 2 {
			t.Errorf("%d bytes are held, after %d requests", used, s.started.Load())
		}
		lifted := time.Now()
		s.set(quota.Produce, 0)
		if c.ReceiveBody(req); time.Since(lifted) > time.Second {
			t.Errorf("the request was held for %v after its quota was gone", time.Since(lifted))
		}
	})
}

func TestFetchQuotaBindsAnyNumberOfConnections(t *testing.T) {
	for _, connections := range []int{1, 30} {
		withQuota(t, quota.Fetch, quotaRate, func(t *testing.T, s *throttled) {
			s.ledger.Charge(tenant, quota.Fetch, quotaRate*1.5)
			var clients sync.WaitGroup
			for range connections {
				clients.Go(func() {
					for c, began := s.pipe(), time.Now(); time.Since(began) < 20*time.Second; {
						asked := time.Now()
						resp := wiretest.Ask[*kmsg.FetchResponse](c, &kmsg.FetchRequest{Version: 12, MaxBytes: 50 * quotaRate, MaxWaitMillis: 500})
						if resp.ThrottleMillis == 0 || time.Since(asked) > fetchHold {
							t.Errorf("a fetch took %v, and has the throttle time %d", time.Since(asked), resp.ThrottleMillis)
						}
					}
				})
			}
			<-time.After(20 * time.Second)
			if got := s.fetched.Load(); got != 20*quotaRate {
				t.Errorf("%d connections fetched %d bytes in 20 s", connections, got)
			}
			clients.Wait()
		})
	}
}

func TestAFetchWithoutItsRecordsAlwaysHasAThrottleTime(t *testing.T) {
	withQuota(t, quota.Fetch, quotaRate, func(t *testing.T, s *throttled) {
		s.ledger.Charge(tenant, quota.Fetch, 1e9)
		time.AfterFunc(fetchHold-time.Millisecond, func() { s.set(quota.Fetch, 0) }) // too late for the hold to notice
		resp := wiretest.Ask[*kmsg.FetchResponse](s.pipe(), &kmsg.FetchRequest{Version: 12, MaxBytes: quotaRate})
		if s.fetched.Load() == 0 && resp.ThrottleMillis == 0 {
			t.Error("the response looks as if the partition had no records")
		}
	})
}

func TestHeartbeatGetsPastAnyDebt(t *testing.T) {
	withQuota(t, quota.Fetch, 1, func(t *testing.T, s *throttled) {
		s.set(quota.Request, 1)
		s.ledger.Charge(tenant, quota.Fetch, 1e9)
		s.ledger.Charge(tenant, quota.Request, 1e9)
		c, fetch, began := s.pipe(), &kmsg.FetchRequest{Version: 12, MaxBytes: 1, MaxWaitMillis: 60_000}, time.Now()
		wiretest.Ask[*kmsg.JoinGroupResponse](c, &kmsg.JoinGroupRequest{Version: 9})
		c.Send(fetch, heartbeat("ok"))
		if resp := wiretest.Receive[*kmsg.FetchResponse](c, fetch); len(resp.Topics) > 0 || millis(resp.ThrottleMillis) != memberHold {
			t.Errorf("the fetch got %+v", resp)
		}
		if told := wiretest.Receive[*kmsg.HeartbeatResponse](c, heartbeat("ok")).ThrottleMillis; told != 0 || time.Since(began) != memberHold+2*briefHold {
			t.Errorf("the heartbeat came back after %v, with the throttle time %d", time.Since(began), told)
		}
	})
}

func TestRequestQuotaChargesCPUTime(t *testing.T) {
	withQuota(t, quota.Request, 1e-6, func(t *testing.T, s *throttled) {
		c, began := s.pipe(), time.Now()
		told := wiretest.Ask[*kmsg.ProduceResponse](c, produce("ok", 1)).ThrottleMillis
		wiretest.Ask[*kmsg.FetchResponse](s.pipe(), &kmsg.FetchRequest{Version: 12})
		if millis(told) != memberHold || time.Since(began) < 5*time.Second {
			t.Errorf("the throttle time was %d, and the next request took %v", told, time.Since(began))
		}
	})
}

func TestLongPollIsNoRequestTime(t *testing.T) {
	s := startThrottled(t, quota.Request, 5, nil) // 50 ms a second
	if told := wiretest.Ask[*kmsg.FetchResponse](s.dial(), &kmsg.FetchRequest{Version: 12, MaxWaitMillis: 300}).ThrottleMillis; told != 0 {
		t.Errorf("the throttle time is %d", told)
	}
}

func TestHeldRequestOfAClientThatLeaves(t *testing.T) {
	s := startThrottled(t, quota.Produce, 1, nil)
	s.ledger.Charge(tenant, quota.Produce, 1000)
	for i, acks := range []int16{0, -1} {
		c, req := s.dial(), produce("ok", 1000)
		req.Acks, req.TransactionID = acks, new("")
		c.Send(req)
		s.awaitHeld(quota.Produce, time.Duration(i+1)*1000*time.Second+500*time.Second)
		c.Close()
	}
	wait.For(t, "only the write at acks=0 to be kept", func() bool { return s.Connections() == 1 && s.handlers.throttling.departed.Load() == 1 })

	s.handlers.throttling.departed.Add(maxDeparted)
	c, req := s.dial(), produce("ok", 1000)
	req.Acks = 0
	c.Send(req)
	if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	c.AwaitClose()

	s.set(quota.Produce, 0)
	wait.For(t, "the last connection to end", func() bool { return s.Connections() == 0 })
	if got := s.started.Load(); got != 1 {
		t.Errorf("%d requests were written", got)
	}
}

func TestWritesAtAcks0BehindAnotherHeldRequestOutlastTheirClient(t *testing.T) {
	s := startThrottled(t, quota.Request, 1e-6, nil)
	c, req := s.dial(), produce("ok", 1)
	req.Acks = 0
	c.Send(req, &kmsg.FetchRequest{Version: 12}, req)
	if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	s.await("write", &s.started, 1)
	wait.For(t, "the hang-up to be seen", func() bool { return s.handlers.throttling.departed.Load() == 1 || s.Connections() == 0 })
	s.set(quota.Request, 0)
	wait.For(t, "the connection to end", func() bool { return s.Connections() == 0 })
	if got := s.started.Load(); got != 2 {
		t.Errorf("%d of 2 requests were written", got)
	}
}

func TestHeldRequestDoesNotDelayClose(t *testing.T) {
	s := startThrottled(t, quota.Produce, 1, nil)
	s.ledger.Charge(tenant, quota.Produce, 10_000)
	c := s.dial()
	c.Send(produce("ok", 1000))
	s.awaitHeld(quota.Produce, 10_500*time.Second)
	go s.Close()
	c.AwaitClose()
}
