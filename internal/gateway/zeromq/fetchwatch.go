package zeromq

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// lastFetchTimeout is how long a take outlasts its wait for a fetch that is under way.
const lastFetchTimeout = time.Second

// noWait is the nil context, with which a poll returns what is buffered.
var noWait context.Context

// A fetchWatch keeps a taker's client from holding records that no take returns.
// They would be locked to a peer that may never ask again, and lose an attempt unseen.
//
// kgo fetches from one broker at a time, from the start of a poll to the end of any.
// So a fetch could start between a poll's taking its records and its return, or
// outlast a poll that times out. A second, empty poll stops the fetching sooner.
type fetchWatch struct {
	active     atomic.Bool  // a fetch is under way
	unbuffered atomic.Int64 // records so far; a poll may report them while mu is held

	mu       sync.Mutex
	buffered int64       // records so far
	polling  *kgo.Client // set while a poll is sure to have taken no record
}

// poll is PollRecords, for a caller that has acknowledged all earlier records.
func (w *fetchWatch) poll(ctx context.Context, cl *kgo.Client, limit int) kgo.Fetches {
	w.mu.Lock()
	if w.buffered == w.unbuffered.Load() {
		w.polling = cl
	}
	w.mu.Unlock()

	polling, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		defer stop()
		select {
		case <-polling.Done():
		case <-ctx.Done():
			w.awaitLastFetch(polling)
		}
	})
	fetches := cl.PollRecords(polling, limit)
	stop()
	watching.Wait()

	w.mu.Lock()
	defer w.mu.Unlock()
	w.polling = nil
	return fetches
}

// awaitLastFetch lets no further fetch start, and returns once none is under way.
func (w *fetchWatch) awaitLastFetch(ctx context.Context) {
	// kgo takes a moment before it writes a request, and after it reads the answer.
	const step, quietSteps = 2 * time.Millisecond, 10
	ctx, cancel := context.WithTimeout(ctx, lastFetchTimeout)
	defer cancel()
	for quiet := 0; quiet < quietSteps; quiet++ {
		if w.active.Load() {
			quiet = 0
		}
		// The first poll may have begun late. But between fetches, a second can start one.
		if quiet == 0 {
			w.mu.Lock()
			w.stopFetching()
			w.mu.Unlock()
		}
		if !notify.Sleep(ctx, step, nil) {
			return
		}
	}
}

// stopFetching needs mu. It does not poll once records are out, as that accepts them.
func (w *fetchWatch) stopFetching() {
	if w.polling == nil {
		return
	}
	for r := range w.polling.PollRecords(noWait, 1).RecordsAll() {
		r.Ack(kgo.AckRelease) // there is none, unless kgo changes when it calls its hooks
	}
}

// OnFetchRecordBuffered runs before a poll can take the record.
func (w *fetchWatch) OnFetchRecordBuffered(*kgo.Record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopFetching()
	w.buffered, w.polling = w.buffered+1, nil
}

func (w *fetchWatch) OnFetchRecordUnbuffered(*kgo.Record, bool) { w.unbuffered.Add(1) }

func (w *fetchWatch) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if kmsg.Key(key) == kmsg.ShareFetch {
		w.active.Store(err == nil)
	}
}

func (w *fetchWatch) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if kmsg.Key(key) == kmsg.ShareFetch {
		w.active.Store(false)
	}
}
