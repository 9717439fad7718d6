package metrics

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxTopics is how many topics have counters of their own.
	maxTopics = 1000
	// otherTopics stands for the rest. No topic can have this name.
	otherTopics = "(other)"
	// pruneEvery is the least time between two searches for room on the data path.
	pruneEvery = 10 * time.Second
)

// The counters of a flow.
const (
	recordsIn = iota
	bytesIn
	recordsOut
	bytesOut
	flowCounters
)

type (
	flow   [flowCounters]atomic.Uint64
	totals [flowCounters]uint64
)

func (t *totals) add(f *flow) {
	for i := range f {
		t[i] += f[i].Load()
	}
}

// traffic counts records and bytes by topic.
type traffic struct {
	exists func(topic string) bool

	mu      sync.RWMutex // held for reading while a flow is added to
	topics  map[string]*flow
	others  flow
	retired totals    // of deleted topics
	fullAt  time.Time // when there last was no room for a topic
}

// Written counts a batch that a client has produced.
func (m *Meter) Written(topic string, records, bytes int) {
	m.traffic.add(topic, recordsIn, records, bytes)
}

// Read counts batches that a client has fetched.
func (m *Meter) Read(topic string, records, bytes int) {
	m.traffic.add(topic, recordsOut, records, bytes)
}

// add counts records in one counter, and bytes in the one after it.
func (t *traffic) add(topic string, counter, records, bytes int) {
	t.mu.RLock()
	f := t.topics[topic]
	if f == nil && len(t.topics) >= maxTopics && time.Since(t.fullAt) < pruneEvery {
		f = &t.others
	}
	if f != nil {
		defer t.mu.RUnlock()
	} else {
		t.mu.RUnlock()
		t.mu.Lock()
		defer t.mu.Unlock()
		f = t.admit(topic)
	}
	f[counter].Add(uint64(records))
	f[counter+1].Add(uint64(bytes))
}

func (t *traffic) admit(topic string) *flow {
	if len(t.topics) >= maxTopics {
		t.prune()
	}
	if t.topics[topic] == nil {
		if len(t.topics) >= maxTopics {
			t.fullAt = time.Now()
			return &t.others
		}
		t.topics[topic] = new(flow)
	}
	return t.topics[topic]
}

func (t *traffic) prune() {
	for topic, f := range t.topics {
		if !t.exists(topic) {
			t.retired.add(f)
			delete(t.topics, topic)
		}
	}
}

// read returns the totals of each topic that exists, and of all there ever were.
func (t *traffic) read() (topics map[string]totals, all totals) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.prune()
	topics, all = make(map[string]totals, len(t.topics)), t.retired
	note := func(topic string, f *flow) {
		var own totals
		if own.add(f); own != (totals{}) {
			topics[topic] = own
		}
		all.add(f)
	}
	for topic, f := range t.topics {
		note(topic, f)
	}
	note(otherTopics, &t.others)
	return topics, all
}
