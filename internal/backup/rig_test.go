package backup

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, why string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), why) {
		t.Fatalf("got %v, want an error with %q", err, why)
	}
}

// site is a cluster of real brokers.
type site struct {
	*admin.Client
	addrs []string
	own   *kgo.Client
	kafka *kgo.Client
}

func startSite(t *testing.T, cfg broker.ClusterConfig) *site {
	s := &site{addrs: brokertest.StartWith(t, cfg).Addrs()}
	s.own = brokertest.Client(t, s.addrs, client.OwnRequests())
	s.kafka = brokertest.Client(t, s.addrs, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	s.Client = admin.Wrap(s.own)
	return s
}

// write adds records of random bytes to a partition.
func (s *site) write(t *testing.T, topic string, partition int32, count, size int) {
	t.Helper()
	records := make([]*kgo.Record, count)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Key: []byte(rand.Text()), Value: make([]byte, size)}
		_, _ = rand.Read(records[i].Value)
	}
	check(t, s.kafka.ProduceSync(t.Context(), records...).FirstErr())
}

// read describes a topic's partitions and records. Each partition must end with a record.
func (s *site) read(t *testing.T, topic string) (lines []string) {
	t.Helper()
	ends := map[int32]int64{}
	for _, span := range must(s.Offsets(t.Context(), topic, admin.AtEnd()))(t) {
		if lines = append(lines, fmt.Sprint(span)); span.End > span.Start {
			ends[span.Partition] = span.End
		}
	}
	cl := brokertest.Client(t, s.addrs, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(20*time.Millisecond))
	defer cl.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for len(ends) > 0 {
		fetches := cl.PollFetches(ctx)
		check(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			lines = append(lines, fmt.Sprintf("%d %d %d %s %.8x", r.Partition, r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value))
			if r.Offset == ends[r.Partition]-1 {
				delete(ends, r.Partition)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func (s *site) create(t *testing.T, store objects.Store) Created {
	t.Helper()
	return must(Create(t.Context(), s.own, store, CreateOptions{}))(t)
}

// intact fails unless the store has just these backups, and all of them verify.
func intact(t *testing.T, store *memory, ids ...string) {
	t.Helper()
	var got []string
	if len(must(List(t.Context(), store, ""))(t)) > 0 {
		for _, v := range must(Verify(t.Context(), store.clone(), VerifyOptions{}))(t).Backups {
			if got = append(got, v.ID); len(v.Damage) > 0 {
				t.Fatalf("backup %s is damaged: %+v", v.ID, v.Damage)
			}
		}
	}
	if !slices.Equal(got, ids) {
		t.Fatalf("the store has the backups %q, and not %q", got, ids)
	}
}

// memory is a store with a clock that a test sets, which is cheap to copy.
type memory struct {
	mu      sync.Mutex
	objects map[string]stored
	now     time.Time
}

type stored struct {
	data     []byte
	modified time.Time
}

func newMemory() *memory { return &memory{objects: map[string]stored{}, now: time.Now()} }

func (m *memory) clone() *memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &memory{objects: maps.Clone(m.objects), now: m.now}
}

func (m *memory) age(by time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.now = m.now.Add(by)
}

// keys returns the keys that contain some text, the largest object's first.
func (m *memory) keys(text string) []string {
	all := m.clone().objects
	maps.DeleteFunc(all, func(key string, _ stored) bool { return !strings.Contains(key, text) })
	return slices.SortedFunc(maps.Keys(all), func(a, b string) int { return cmp.Compare(len(all[b].data), len(all[a].data)) })
}

func (m *memory) flipBit(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	data := slices.Clone(m.objects[key].data)
	data[len(data)/2] ^= 1
	m.objects[key] = stored{data, m.now}
}

func (m *memory) String() string { return "the store" }

func (m *memory) Put(ctx context.Context, key string, data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx.Err() == nil {
		m.objects[key] = stored{slices.Clone(data), m.now}
	}
	return ctx.Err()
}

func (m *memory) Get(ctx context.Context, key string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	object, ok := m.objects[key]
	if !ok {
		return nil, objects.ErrNotFound
	}
	return slices.Clone(object.data), ctx.Err()
}

func (m *memory) ReadAt(context.Context, string, []byte, int64) error {
	return fmt.Errorf("backups read whole objects")
}

func (m *memory) List(_ context.Context, prefix, after string) iter.Seq2[objects.Object, error] {
	return func(yield func(objects.Object, error) bool) {
		all := m.clone().objects
		for _, key := range slices.Sorted(maps.Keys(all)) {
			if strings.HasPrefix(key, prefix) && key > after &&
				!yield(objects.Object{Key: key, Bytes: int64(len(all[key].data)), Modified: all[key].modified}, nil) {
				return
			}
		}
	}
}

func (m *memory) Delete(_ context.Context, keys ...string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range keys {
		delete(m.objects, key)
	}
	return nil
}

// watched is a store that calls before ahead of each call, one at a time, and fails the call if that does.
type watched struct {
	objects.Store
	before func(n int, method, key string) error
	mu     sync.Mutex
	calls  int
}

func (w *watched) call(method, key string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls++
	return w.before(w.calls-1, method, key)
}

func (w *watched) Put(ctx context.Context, key string, data []byte) error {
	if err := w.call("Put", key); err != nil {
		return err
	}
	return w.Store.Put(ctx, key, data)
}

func (w *watched) Get(ctx context.Context, key string) ([]byte, error) {
	if err := w.call("Get", key); err != nil {
		return nil, err
	}
	return w.Store.Get(ctx, key)
}

func (w *watched) Delete(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		if err := w.call("Delete", key); err != nil {
			return err
		}
		if err := w.Store.Delete(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

func (w *watched) List(ctx context.Context, prefix, after string) iter.Seq2[objects.Object, error] {
	if err := w.call("List", prefix); err != nil {
		return func(yield func(objects.Object, error) bool) { yield(objects.Object{}, err) }
	}
	return w.Store.List(ctx, prefix, after)
}

// crashAt returns a view of a store for a process that dies at its nth call.
func crashAt(store objects.Store, n int) *watched {
	return &watched{Store: store, before: func(call int, _, _ string) error {
		if call >= n {
			return fmt.Errorf("crashed at call %d", n)
		}
		return nil
	}}
}

// pauseAt runs a command up to its nth call of the store. finish lets it end, and returns its error.
func pauseAt(store objects.Store, n int, command func(objects.Store) error) (paused bool, finish func() error) {
	reached, resume, done := make(chan bool, 2), make(chan struct{}), make(chan error, 1)
	go func() {
		done <- command(&watched{Store: store, before: func(call int, _, _ string) error {
			if call == n {
				reached <- true
				<-resume
			}
			return nil
		}})
		reached <- false
	}()
	return <-reached, func() error {
		close(resume)
		return <-done
	}
}
