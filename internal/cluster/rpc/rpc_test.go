package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
	"github.com/raftwood/raftwood/test/rig/hosttest"
)

const group replication.GroupID = 1

type stateless struct{}

func (stateless) Restore([]byte) error            { return nil }
func (stateless) Apply(log.Entry) any             { return nil }
func (stateless) Freeze() func() []byte           { return func() []byte { return nil } }
func (stateless) Lead(*replication.LeaderSession) {}

func start(t *testing.T, size int) *hosttest.Cluster {
	t.Parallel()
	c := hosttest.Start(t, size)
	for _, id := range c.IDs() {
		_, err := c.Host(id).Open(replication.GroupConfig{
			ID: group, Name: "rpc", Voters: c.IDs(), Bootstrap: true, Storage: replication.StateLog, Machine: stateless{},
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return c
}

func encode(v any) []byte {
	data, _ := json.Marshal(v)
	return data
}

var enveloped = Method[int, int32]{
	Name: "enveloped", Encode: encode, Decode: json.Unmarshal,
	Envelope: func(value *int32, status *Status) any {
		return &struct {
			Value *int32 `json:"value"`
			*Status
		}{value, status}
	},
}

func TestRepliesOnTheWire(t *testing.T) {
	host := start(t, 1).Host(1)
	bare := Method[int, int32]{Name: "bare", Encode: encode, Decode: json.Unmarshal}
	none := Method[int, None]{Name: "none", Encode: encode, Decode: json.Unmarshal}
	bare.Handle(host, func(context.Context, int) (int32, error) { return 7, nil })
	none.Handle(host, func(context.Context, int) (None, error) { return None{}, nil })
	enveloped.Handle(host, func(context.Context, int) (int32, error) { return 7, kafkaerr.New(kerr.PolicyViolation, "full") })
	for name, want := range map[string]string{"bare": "7", "none": "", "enveloped": `{"value":7,"code":44,"message":"full"}`} {
		if got, err := host.Call(t.Context(), 1, name, []byte("0")); string(got) != want || err != nil {
			t.Errorf("%s replied %q (%v), want %q", name, got, err, want)
		}
		if _, err := host.Call(t.Context(), 1, name, []byte("{")); err == nil {
			t.Errorf("%s took a malformed request", name)
		}
	}
	if got, err := bare.Call(t.Context(), host, 1, 0); got != 7 || err != nil {
		t.Errorf("bare gave %d, %v", got, err)
	}
	if _, err := none.Call(t.Context(), host, 1, 0); err != nil {
		t.Errorf("none gave %v", err)
	}
}

func TestARequestOfNoneTakesNoBytes(t *testing.T) {
	host := start(t, 1).Host(1)
	JSON[None, int]("served").Handle(host, func(context.Context, None) (int, error) { return 7, nil })
	if got, err := host.Call(t.Context(), 1, "served", nil); string(got) != "7" || err != nil {
		t.Errorf("an empty request got %q, %v", got, err)
	}
	host.Handle("length", func(_ context.Context, _ int32, request []byte) ([]byte, error) { return encode(len(request)), nil })
	if got, err := JSON[None, int]("length").Call(t.Context(), host, 1, None{}); got != 0 || err != nil {
		t.Errorf("the request had %d bytes (%v)", got, err)
	}
}

func TestOnlyRetriableErrorsAreRetried(t *testing.T) {
	host := start(t, 1).Host(1)
	script := []error{kerr.NotCoordinator, kerr.ConcurrentTransactions, kerr.PolicyViolation, nil}
	enveloped.Handle(host, func(context.Context, int) (_ int32, err error) {
		err, script = script[0], script[1:]
		return 0, err
	})
	if _, err := enveloped.RetryLeader(t.Context(), host, group, 0); !errors.Is(err, kerr.PolicyViolation) || len(script) != 1 {
		t.Errorf("got %v, with %d answers left", err, len(script))
	}
}

func TestACallFollowsTheLeader(t *testing.T) {
	c := start(t, 3)
	var refusing atomic.Int32 // the first broker to be asked
	asked := make(chan int32, 1)
	for _, id := range c.IDs() {
		enveloped.Handle(c.Host(id), func(context.Context, int) (int32, error) {
			if refusing.CompareAndSwap(0, id) {
				asked <- id
			}
			if refusing.Load() == id {
				return 0, kerr.NotCoordinator
			}
			return id, nil
		})
	}
	resigned := make(chan struct{})
	go func() {
		c.Host(<-asked).Resign(t.Context())
		close(resigned)
	}()
	if got, err := enveloped.RetryLeader(t.Context(), c.Host(3), group, 0); err != nil || got == 0 || got == refusing.Load() {
		t.Errorf("broker %d answered (%v), after %d had resigned", got, err, refusing.Load())
	}
	<-resigned
}

func TestACallerGivesUp(t *testing.T) {
	c := start(t, 1)
	host, brief := c.Host(1), enveloped
	brief.Timeout = 20 * time.Millisecond
	brief.Handle(host, func(context.Context, int) (int32, error) { return 0, kerr.NotCoordinator })
	for _, to := range []replication.GroupID{group, group + 1} {
		if _, err := brief.CallLeader(t.Context(), host, to, 0); !errors.Is(err, ErrNoAnswer) || errors.Is(err, kerr.NotCoordinator) {
			t.Errorf("group %d gave %v", to, err)
		}
	}
	if _, err := brief.TryLeader(t.Context(), host, group+1, 0); !errors.Is(err, errNoLeader) {
		t.Errorf("without a leader: %v", err)
	}
	c.Stop(1)
	if _, err := brief.RetryLeader(t.Context(), host, group, 0); !errors.Is(err, ErrNoAnswer) {
		t.Errorf("on a closed host: %v", err)
	}
}
