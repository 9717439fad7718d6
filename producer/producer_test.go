package producer_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestMessageComesBackAsSent(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	codecs := []producer.Compression{producer.NoCompression, producer.Gzip, producer.Snappy, producer.LZ4, producer.Zstd}
	m := producer.Message{
		Topic: topic, Partition: new(int32(2)), Key: []byte{}, Value: bytes.Repeat([]byte("wood"), 100),
		Headers: []producer.Header{{Key: "full", Value: []byte("v")}, {Key: "null"}},
		Time:    time.Now().Add(-time.Hour).Truncate(time.Millisecond), // older than the timeout
	}
	for i, codec := range codecs {
		want := producer.Result{Topic: topic, Partition: 2, Offset: int64(i)}
		if got := mustSend(t, newProducer(t, producer.Config{Compression: codec}), m); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	for _, r := range read(t, brokers, topic, len(codecs)) {
		if r.Key == nil || !bytes.Equal(r.Value, m.Value) || !reflect.DeepEqual(r.Headers, m.Headers) || !r.Time.Equal(m.Time) {
			t.Errorf("read %+v", r)
		}
	}
}

func TestKeysMapAsInJava(t *testing.T) {
	t.Parallel()
	p := newProducer(t, producer.Config{Topic: newTopic(t, nil)})
	// The hashes are those of Kafka's Utils.murmur2.
	for key, hash := range map[string]int32{"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536, "abc": 479470107} {
		if got, want := mustSend(t, p, producer.Message{Key: []byte(key)}).Partition, hash&0x7fffffff%3; got != want {
			t.Errorf("%q went to partition %d, want %d", key, got, want)
		}
	}
}

// sendNumbered sends 0 to n-1 over a few keys, reusing one buffer.
func sendNumbered(t *testing.T, p *producer.Producer, n int, before func(i int)) {
	t.Helper()
	var value []byte
	for i := range n {
		before(i)
		value = strconv.AppendInt(value[:0], int64(i), 10)
		p.SendAsync(t.Context(), producer.Message{Key: []byte{byte(i % 7)}, Value: value}, nil)
	}
	if err := p.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func checkNumbered(t *testing.T, brokers []string, topic string, n int) {
	t.Helper()
	seen := map[byte]int{}
	for _, r := range read(t, brokers, topic, n) {
		key := r.Key[0]
		if want := strconv.Itoa(seen[key]*7 + int(key)); string(r.Value) != want {
			t.Fatalf("key %d: got %s, want %s", key, r.Value, want)
		}
		seen[key]++
	}
}

func TestOrderPerKeyAtEveryAcks(t *testing.T) {
	t.Parallel()
	for _, acks := range []producer.Acks{producer.AckAll, producer.Ack1, producer.Ack0} {
		topic := newTopic(t, nil)
		p := newProducer(t, producer.Config{Topic: topic, Acks: acks, MaxBatchBytes: 512, BufferBytes: 64 << 10})
		sendNumbered(t, p, 1000, func(int) {})
		checkNumbered(t, brokers, topic, 1000)
		if offset := mustSend(t, p, producer.Message{}).Offset; (offset == -1) != (acks == producer.Ack0) {
			t.Errorf("acks %d gave offset %d", acks, offset)
		}
	}
}

func TestStoredOnceThroughTheLossOfABroker(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	p := newProducer(t, producer.Config{Brokers: cluster.Addrs(), Topic: "made-on-first-use", BufferBytes: 64 << 10, MaxBatchBytes: 512})
	sendNumbered(t, p, 2000, func(i int) {
		if i == 1000 {
			if err := cluster.StopNode(1); err != nil {
				t.Fatal(err)
			}
		}
	})
	checkNumbered(t, cluster.Addrs(), "made-on-first-use", 2000)
}

func TestMessageNearTheLargestLimit(t *testing.T) {
	t.Parallel()
	const limit = 64 << 20
	topic := rand.Text()
	_, err := kadm.NewClient(brokertest.Client(t, brokers)).CreateTopic(t.Context(), 1, 1, map[string]*string{"max.message.bytes": new(strconv.Itoa(limit))}, topic)
	if err != nil {
		t.Fatal(err)
	}
	value := bytes.Repeat([]byte("0123456789abcdef"), (limit-1024)/16)
	mustSend(t, newProducer(t, producer.Config{MaxBatchBytes: limit}), producer.Message{Topic: topic, Value: value})
	if got := read(t, brokers, topic, 1)[0].Value; !bytes.Equal(got, value) {
		t.Errorf("read back %d other bytes", len(got))
	}
}

func TestFlushEndsLingerAndReportsFailuresOnce(t *testing.T) {
	t.Parallel()
	p := newProducer(t, producer.Config{Topic: newTopic(t, nil), Linger: time.Minute, Timeout: time.Hour})
	called := false
	p.SendAsync(t.Context(), producer.Message{}, func(_ producer.Result, err error) { called = err == nil })
	p.SendAsync(t.Context(), producer.Message{Partition: new(int32(3))}, nil)
	ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
	defer cancel()
	wantVerdict(t, p.Flush(ctx), producer.ErrNotWritten)
	if err := p.Flush(ctx); err != nil || !called {
		t.Errorf("second flush: %v; callback succeeded: %v", err, called)
	}
}

func TestCloseDeliversThenRefuses(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, nil)
	p := newProducer(t, producer.Config{Topic: topic})
	p.SendAsync(t.Context(), producer.Message{Value: []byte("last")}, nil)
	if err := p.Close(); err != nil {
		t.Fatal(err)
	}
	if got := read(t, brokers, topic, 1)[0].Value; string(got) != "last" {
		t.Errorf("read %q", got)
	}
	_, err := p.Send(t.Context(), producer.Message{})
	if wantVerdict(t, err, producer.ErrNotWritten); !errors.Is(err, producer.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
}

func TestBadMessagesAreNotWritten(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, map[string]string{"max.message.bytes": "2000"})
	p := newProducer(t, producer.Config{NoAutoCreate: true})
	for cause, m := range map[string]producer.Message{
		"names a topic":              {},
		"MaxBatchBytes is 1048576":   {Topic: topic, Value: make([]byte, 2<<20)},
		"MESSAGE_TOO_LARGE":          {Topic: topic, Value: make([]byte, 3000)},
		"has 3 partitions":           {Topic: topic, Partition: new(int32(3))},
		"outside the years":          {Topic: topic, Time: time.Unix(-1, 0)},
		"may hold only":              {Topic: "../x"},
		"UNKNOWN_TOPIC_OR_PARTITION": {Topic: "missing"},
	} {
		result, err := p.Send(t.Context(), m)
		if wantVerdict(t, err, producer.ErrNotWritten); !strings.Contains(err.Error(), cause) || result.Offset != -1 {
			t.Errorf("got %+v and %v, want %s", result, err, cause)
		}
	}
	mustSend(t, p, producer.Message{Topic: topic})
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = l.Close() }()
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	for cause, cfg := range map[string]producer.Config{
		fmt.Sprint("no broker is reachable at ", l.Addr()): {},
		"Acks":          {Acks: 3},
		"Compression":   {Compression: 9},
		"Linger":        {Linger: time.Hour},
		"Timeout":       {Timeout: -1},
		"MaxBatchBytes": {MaxBatchBytes: 65 << 20},
		"BufferBytes":   {BufferBytes: 1},
	} {
		cfg.Brokers = []string{l.Addr().String()}
		if _, err := producer.New(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
}

func TestSDKDoesNotLinkTheBroker(t *testing.T) {
	t.Parallel()
	const module = "github.com/raftwood/raftwood/"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"producer", module+"consumer", module+"worker").Output()
	if err != nil || !bytes.Contains(out, []byte("franz-go/pkg/kgo")) {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	allowed := map[string]bool{
		"producer": true, "consumer": true, "worker": true, "credentials": true, "internal/base/certs": true, "internal/base/settings": true,
		"internal/client": true, "internal/kafka/delaymsg": true, "internal/kafka/queuemsg": true, "internal/kafka/clustermsg": true,
		"internal/base/formats": true, "internal/kafka/kafkaerr": true, "internal/base/notify": true, "internal/kafka/topicname": true, "internal/kafka/batch": true,
		"internal/kafka/routing": true, "internal/kafka/topic": true, "internal/kafka/txnmsg": true, "internal/kafka/tiermsg": true,
	}
	for pkg := range strings.FieldsSeq(string(out)) {
		own, isOwn := strings.CutPrefix(pkg, module)
		if isOwn && !allowed[own] || strings.Contains(pkg, "hashicorp") || strings.Contains(pkg, "bolt") || strings.Contains(pkg, "prometheus") {
			t.Errorf("the SDK links %s", pkg)
		}
	}
}
