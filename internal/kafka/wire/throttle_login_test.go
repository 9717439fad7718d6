package wire

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/quota"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

const tokenLife = 10 * time.Second

// expiring is a fixture with quotas whose clients log in with tokens.
type expiring struct {
	*throttled
	withdrawn atomic.Bool
}

func withTokens(t *testing.T, kind quota.Kind, rate float64, test func(*testing.T, *expiring)) {
	synctest.Test(t, func(t *testing.T) {
		s := new(expiring)
		s.throttled = startThrottled(t, kind, rate, make(chan net.Conn), func(m *Mux) {
			Handle(m, 1, 1, func(_ context.Context, _ Client, req *kmsg.ShareFetchRequest) kmsg.Response {
				<-time.After(millis(req.MaxWaitMillis))
				return new(kmsg.ShareFetchResponse)
			})
			gate := access.NewGate(access.Config{Required: true, Verify: func(context.Context, string) (access.Token, error) {
				return access.Token{User: "alice", Expiry: time.Now().Add(tokenLife), Withdrawn: &s.withdrawn}, nil
			}})
			if err := m.Guard(gate, noRules(m)); err != nil {
				t.Fatal(err)
			}
		})
		s.listener.Insecure = true
		test(t, s)
	})
}

func (s *expiring) logIn(t *testing.T) *wiretest.Conn {
	c := s.pipe()
	assertLogin(t, c.Login(oauth.Auth{Token: "alice"}.AsMechanism()), nil)
	_ = c.SetDeadline(time.Time{})
	return c
}

// writeUnanswered returns once the server has read all the requests, or has closed the connection.
func writeUnanswered(c *wiretest.Conn, count, size int) {
	req := produce("ok", size)
	req.Acks = 0
	buffers := net.Buffers(slices.Repeat([][]byte{wiretest.Frame(req, 0)}, count))
	_, _ = buffers.WriteTo(c.Conn)
	synctest.Wait()
}

func TestHeldWritesAtAcks0AreTakenBeforeTheLoginExpires(t *testing.T) {
	for kind, rate := range map[quota.Kind]float64{quota.Produce: quotaRate, quota.Request: 1e-6} {
		withTokens(t, kind, rate, func(t *testing.T, s *expiring) {
			began := time.Now()
			writeUnanswered(s.logIn(t), 30, quotaRate)
			if got := s.started.Load(); got != 30 || time.Since(began) != tokenLife-time.Second {
				t.Errorf("under %s, %d of 30 requests were written, in %v", kind, got, time.Since(began))
			}
			if kind == quota.Produce {
				assertAbout(t, "the debt", s.ledger.Delay(tenant, kind), 20*time.Second)
			}
		})
	}
}

func TestExpiringLoginsOweNoMoreThanTheLargestRequest(t *testing.T) {
	withTokens(t, quota.Produce, quotaRate, func(t *testing.T, s *expiring) {
		s.ledger.Charge(tenant, quota.Produce, maxProduceBytes)
		go writeUnanswered(s.logIn(t), 30, quotaRate*3/4)
		<-time.After(tokenLife * 2)
		if got := s.started.Load(); got != 13 { // what the burst and 9 s have paid for
			t.Errorf("%d requests were written", got)
		}
	})
}

func TestLongPollEndsWithItsLogin(t *testing.T) {
	withTokens(t, quota.Fetch, 0, func(t *testing.T, s *expiring) {
		for _, req := range []kmsg.Request{&kmsg.FetchRequest{Version: 12, MaxWaitMillis: 60_000}, &kmsg.ShareFetchRequest{Version: 1, MaxWaitMillis: 60_000}} {
			began := time.Now()
			wiretest.Ask[kmsg.Response](s.logIn(t), req)
			assertAbout(t, "the wait of "+kmsg.NameForKey(req.Key()), time.Since(began), tokenLife)
		}
	})
}

func TestHeldRequestIsDroppedWithItsTokensKey(t *testing.T) {
	withTokens(t, quota.Produce, quotaRate, func(t *testing.T, s *expiring) {
		s.ledger.Charge(tenant, quota.Produce, 3*quotaRate)
		c := s.logIn(t)
		c.Send(produce("ok", 1))
		synctest.Wait()
		s.withdrawn.Store(true)
		<-time.After(tokenLife)
		if s.started.Load() > 0 {
			t.Error("the request was written")
		}
	})
}
