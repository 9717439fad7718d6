package producer_test

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/wait"
)

const remade = "remade"

var presentID, formerID = client.TopicID{1}, client.TopicID{2}

// A laggard stands for a cluster in which a broker has not heard that a topic was
// made again. Like a real one, it takes a batch with a known number for a retry.
type laggard struct {
	*producer.Producer
	mu        sync.Mutex
	stale     bool // the next answer about the topic gives formerID
	producers int64
	stored    []batchNumber
	onStore   func()
}

type batchNumber struct {
	producer int64
	epoch    int16
	sequence int32
}

func newLaggard(t *testing.T) *laggard {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	wantErrors(t, err, nil)
	l, mux := &laggard{onStore: func() {}}, wire.NewMux()
	wire.Handle(mux, 1, 12, func(_ context.Context, _ wire.Client, req *kmsg.MetadataRequest) kmsg.Response {
		resp := kmsg.NewPtrMetadataResponse()
		resp.Brokers = []kmsg.MetadataResponseBroker{{Host: "127.0.0.1", Port: int32(listener.Addr().(*net.TCPAddr).Port)}}
		for _, topic := range req.Topics {
			resp.Topics = append(resp.Topics, l.describe(topic))
		}
		return resp
	})
	wire.Handle(mux, 0, 4, func(context.Context, wire.Client, *kmsg.InitProducerIDRequest) kmsg.Response {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.producers++
		return &kmsg.InitProducerIDResponse{ProducerID: l.producers}
	})
	wire.Handle(mux, 3, 13, func(_ context.Context, _ wire.Client, req *kmsg.ProduceRequest) kmsg.Response {
		resp := kmsg.NewPtrProduceResponse()
		for _, topic := range req.Topics {
			answer := l.store(topic.TopicID, topic.Partitions[0].Records)
			resp.Topics = append(resp.Topics, kmsg.ProduceResponseTopic{TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{answer}})
		}
		return resp
	})
	server := wire.Serve(listener, mux, slog.New(slog.DiscardHandler))
	t.Cleanup(func() { _ = server.Close() })
	l.Producer = newProducer(t, producer.Config{Brokers: []string{listener.Addr().String()}, Topic: remade})
	return l
}

func (l *laggard) describe(asked kmsg.MetadataRequestTopic) kmsg.MetadataResponseTopic {
	l.mu.Lock()
	defer l.mu.Unlock()
	topic := kmsg.MetadataResponseTopic{Topic: new(remade), TopicID: presentID, Partitions: []kmsg.MetadataResponseTopicPartition{{}}}
	switch {
	case asked.TopicID == presentID:
	case asked.Topic == nil:
		return kmsg.MetadataResponseTopic{TopicID: asked.TopicID, ErrorCode: kerr.UnknownTopicID.Code}
	case *asked.Topic != remade:
		topic.Topic, topic.TopicID = asked.Topic, client.TopicID{3, (*asked.Topic)[0]}
	case l.stale:
		topic.TopicID, l.stale = formerID, false
	}
	return topic
}

func (l *laggard) store(id client.TopicID, records []byte) (answer kmsg.ProduceResponseTopicPartition) {
	var batch kmsg.RecordBatch
	if batch.ReadFrom(records) != nil || id == formerID {
		answer.ErrorCode = kerr.UnknownTopicID.Code
	}
	if id != presentID {
		return answer
	}
	l.mu.Lock()
	number := batchNumber{batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence}
	if !slices.Contains(l.stored, number) {
		l.stored = append(l.stored, number)
	}
	answer.BaseOffset = int64(slices.Index(l.stored, number))
	onStore := l.onStore
	l.mu.Unlock()
	onStore()
	return answer
}

// mislead has the producer told the former id, once. A first send to another topic
// has the metadata of all of them asked for.
func (l *laggard) mislead(t *testing.T) {
	l.mu.Lock()
	l.stale = true
	l.mu.Unlock()
	l.SendAsync(t.Context(), producer.Message{Topic: "other"}, nil)
}

// awaitStaleAnswer waits until kgo has acted on the stale answer. It takes one answer at a time.
func (l *laggard) awaitStaleAnswer(t *testing.T) {
	wantErrors(t, l.Flush(t.Context()), nil)
	mustSend(t, l.Producer, producer.Message{Topic: "last"})
}

func TestAStaleTopicIDLosesNoSend(t *testing.T) {
	l := newLaggard(t)
	mustSend(t, l.Producer, producer.Message{})
	l.mislead(t)
	l.awaitStaleAnswer(t)
	for want := int64(1); want < 4; want++ {
		if result := mustSend(t, l.Producer, producer.Message{}); result.Offset != want {
			t.Fatalf("message %d was taken for a retry of message %d", want, result.Offset)
		}
	}
}

func TestAStaleTopicIDStoresNoSendTwice(t *testing.T) {
	l := newLaggard(t)
	stored, answer := make(chan struct{}), make(chan struct{})
	var first sync.Once
	l.mu.Lock()
	l.onStore = func() {
		first.Do(func() {
			close(stored)
			<-answer
		})
	}
	l.mu.Unlock()
	result := make(chan error, 1)
	l.SendAsync(t.Context(), producer.Message{}, func(_ producer.Result, err error) { result <- err })
	<-stored
	l.mislead(t)
	wait.For(t, "the stale answer", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return !l.stale
	})
	close(answer)
	// The acknowledgement may have come in time.
	if err := <-result; err != nil {
		wantVerdict(t, err, producer.ErrUnknown)
	}
	l.awaitStaleAnswer(t)
	if next := mustSend(t, l.Producer, producer.Message{}); next.Offset != 1 {
		t.Fatalf("the second message has offset %d", next.Offset)
	}
}
