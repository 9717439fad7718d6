package producer_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/producer"
)

// scriptedBroker leads the one partition of every topic, and answers the nth
// produce request, from 0, with the code that script gives. Real brokers cannot
// be made to give these answers in a chosen order.
func scriptedBroker(t *testing.T, script func(ctx context.Context, n int) int16) (addrs []string, stop func()) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	mux := wire.NewMux()
	wire.Handle(mux, 1, 8, func(_ context.Context, _ wire.Client, req *kmsg.MetadataRequest) kmsg.Response {
		resp := kmsg.NewPtrMetadataResponse()
		resp.Brokers = []kmsg.MetadataResponseBroker{{Host: "127.0.0.1", Port: int32(l.Addr().(*net.TCPAddr).Port)}}
		for _, topic := range req.Topics {
			resp.Topics = append(resp.Topics, kmsg.MetadataResponseTopic{Topic: topic.Topic, Partitions: []kmsg.MetadataResponseTopicPartition{{}}})
		}
		return resp
	})
	wire.Handle(mux, 0, 4, func(context.Context, wire.Client, *kmsg.InitProducerIDRequest) kmsg.Response {
		return &kmsg.InitProducerIDResponse{ProducerID: 1}
	})
	var requests atomic.Int32
	wire.Handle(mux, 3, 8, func(ctx context.Context, _ wire.Client, req *kmsg.ProduceRequest) kmsg.Response {
		answer := kmsg.ProduceResponseTopicPartition{ErrorCode: script(ctx, int(requests.Add(1)-1))}
		return &kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{Topic: req.Topics[0].Topic, Partitions: []kmsg.ProduceResponseTopicPartition{answer}}}}
	})
	server := wire.Serve(l, mux, slog.New(slog.DiscardHandler))
	stop = func() { _ = server.Close() }
	t.Cleanup(stop)
	return []string{l.Addr().String()}, stop
}

func TestVerdictFollowsEveryAttempt(t *testing.T) {
	t.Parallel()
	var sends sync.WaitGroup
	defer sends.Wait()
	timedOut, invalid := kerr.RequestTimedOut.Code, kerr.InvalidRecord.Code
	for name, test := range map[string]struct {
		answers []int16 // the last one repeats; nil for silence
		want    error
	}{
		"refused":                    {[]int16{invalid}, producer.ErrNotWritten},
		"refused after a time-out":   {[]int16{timedOut, invalid}, producer.ErrUnknown},
		"denied":                     {[]int16{kerr.TopicAuthorizationFailed.Code}, producer.ErrNotWritten},
		"denied after a time-out":    {[]int16{timedOut, kerr.TopicAuthorizationFailed.Code}, producer.ErrUnknown},
		"no leader after a time-out": {[]int16{timedOut, kerr.NotLeaderForPartition.Code}, producer.ErrUnknown},
		"only time-outs":             {[]int16{timedOut}, producer.ErrUnknown},
		"no answer":                  {nil, producer.ErrUnknown},
		"the broker cannot tell":     {[]int16{kerr.UnknownServerError.Code}, producer.ErrUnknown},
	} {
		for _, acks := range []producer.Acks{producer.AckAll, producer.Ack1} {
			addrs, _ := scriptedBroker(t, func(ctx context.Context, n int) int16 {
				if test.answers == nil {
					<-ctx.Done()
					return timedOut
				}
				return test.answers[min(n, len(test.answers)-1)]
			})
			// The sends run side by side, since some last the whole timeout.
			p := newProducer(t, producer.Config{Brokers: addrs, Topic: "t", Acks: acks, Timeout: 2 * time.Second})
			sends.Go(func() {
				if _, err := p.Send(t.Context(), producer.Message{}); !errors.Is(err, test.want) {
					t.Errorf("%s, acks %d: got %v, want %v", name, acks, err, test.want)
				}
			})
		}
	}
}

func TestEndOfContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	release := make(chan struct{})
	addrs, _ := scriptedBroker(t, func(context.Context, int) int16 {
		cancel()
		<-release
		return 0
	})
	p := newProducer(t, producer.Config{Brokers: addrs, Topic: "t", MaxBatchBytes: 512, BufferBytes: 512})
	defer close(release)

	_, err := p.Send(ctx, producer.Message{})
	if wantVerdict(t, err, producer.ErrUnknown); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	// The first message still fills the buffer.
	brief, stop := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer stop()
	_, err = p.Send(brief, producer.Message{})
	wantVerdict(t, err, producer.ErrNotWritten)
	if err := p.Flush(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Flush gave %v with a message unanswered", err)
	}
}

func TestSendsFailOnceTheClusterIsGone(t *testing.T) {
	t.Parallel()
	addrs, stop := scriptedBroker(t, func(context.Context, int) int16 { return 0 })
	p := newProducer(t, producer.Config{Brokers: addrs, Topic: "t", Timeout: time.Second})
	mustSend(t, p, producer.Message{})
	stop()
	// This one may go out on the dead connection, so either verdict is right.
	if _, err := p.Send(t.Context(), producer.Message{}); err == nil {
		t.Fatal("a send succeeded with no broker")
	}
	_, err := p.Send(t.Context(), producer.Message{})
	if wantVerdict(t, err, producer.ErrNotWritten); !strings.Contains(err.Error(), addrs[0]) {
		t.Errorf("%q does not name the broker", err)
	}
}
