package dataapi

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/raftwood/raftwood/partition"
)

const (
	// concurrentLookups is how many of a request's partitions wait for the object store at once.
	concurrentLookups = 16
	// lookupTimeout serves for a request that has no timeout. It is below those of the clients, which
	// would otherwise drop the connection with the other partitions' answers.
	lookupTimeout = 8 * time.Second
)

// usesStore reports whether a lookup in a partition may have to wait for the object store.
func usesStore(p *partition.Partition) bool {
	if p == nil {
		return false
	}
	offsets, err := p.Offsets(-1)
	return err == nil && offsets.Start < p.LocalStart()
}

// storeLookups are the parts of a request that may wait for the object store.
type storeLookups[Answer any] []storeLookup[Answer]

type storeLookup[Answer any] struct {
	into *Answer
	find func() Answer
}

// add has find replace an answer, which must until then be the one for a timeout.
func (l *storeLookups[Answer]) add(into *Answer, find func() Answer) {
	*l = append(*l, storeLookup[Answer]{into, find})
}

// run returns when all are answered, or the time is up. A lookup that is still running then ends by
// the store's own timeout, and leaves what it has loaded in the cache for the client's next try.
func (l storeLookups[Answer]) run(ctx context.Context, limit time.Duration) {
	if len(l) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	finished := make(chan func(), concurrentLookups) // each is called on this goroutine
	for started, done := 0, 0; done < len(l); done++ {
		for ; started < min(len(l), done+concurrentLookups); started++ {
			go l[started].report(finished)
		}
		select {
		case finish := <-finished:
			finish()
		case <-ctx.Done():
			return
		}
	}
}

// report passes a panic on too, since on the request's goroutine it costs only the connection.
func (l storeLookup[Answer]) report(finished chan<- func()) {
	debug.SetPanicOnFault(true) // a lookup also reads the mapping
	defer func() {
		if p := recover(); p != nil {
			panicked := fmt.Errorf("%v\n%s", p, debug.Stack())
			finished <- func() { panic(panicked) }
		}
	}()
	answer := l.find()
	finished <- func() { *l.into = answer }
}
