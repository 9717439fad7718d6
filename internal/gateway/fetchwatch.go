package gateway

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// lastFetchTimeout is how long a take outlasts its wait for a fetch that is under way.
const lastFetchTimeout = time.Second

// A fetchWatch knows whether a taker's client is fetching, which it does from one
// broker at a time. A take must see its last fetch out: the records would be locked
// to a peer that may never ask again, and lose an attempt unseen.
type fetchWatch struct{ active atomic.Bool }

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

// bringsRecords follows a poll that has timed out, and reports whether its last
// fetch has buffered records since.
func (w *fetchWatch) bringsRecords(ctx context.Context, cl *kgo.Client) bool {
	// kgo takes a moment before it writes a request, and after it reads the answer.
	const step, quietSteps = 2 * time.Millisecond, 10
	ctx, cancel := context.WithTimeout(ctx, lastFetchTimeout)
	defer cancel()
	for quiet := 0; quiet < quietSteps && cl.BufferedFetchRecords() == 0 && pause(ctx, step); {
		if quiet++; w.active.Load() {
			quiet = 0
		}
	}
	return cl.BufferedFetchRecords() > 0
}
