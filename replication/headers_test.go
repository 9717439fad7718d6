package replication_test

import (
	"sync/atomic"
	"testing"

	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

const longPadding = 500

// headerList is a list that takes its long values from their headers.
type headerList struct {
	*list
	t           *testing.T
	fromHeaders *atomic.Int64
}

func (headerList) HeaderSuffices(e log.Entry) bool { return len(e.Data) > longPadding }

func (l headerList) ApplyHeader(e log.Entry, size int) any {
	if size != valueBytes+longPadding || len(e.Data) != 64 {
		l.t.Errorf("entry %d came with %d of %d bytes", e.Index, len(e.Data), size)
	}
	l.fromHeaders.Add(1)
	return l.Apply(e)
}

func startHeaderCluster(t *testing.T, voters int) (*cluster, *atomic.Int64) {
	c, fromHeaders := newCluster(t, voters, replication.RecordLog), new(atomic.Int64)
	c.wrap = func(_ int32, l *list) replication.StateMachine { return headerList{l, t, fromHeaders} }
	c.openAll()
	return c, fromHeaders
}

func TestHeadersAndWholeEntriesAreAppliedInOrder(t *testing.T) {
	t.Parallel()
	c, fromHeaders := startHeaderCluster(t, 3)
	for range 20 {
		for _, c.padding = range []int{longPadding, 0} {
			c.write(3)
		}
	}
	c.converge()
	if got := fromHeaders.Load(); got != 3*20*3 {
		t.Errorf("%d entries were applied from their headers, want 180", got)
	}
	c.padding = longPadding
	c.write(5000) // more than a replica keeps the headers of
	c.converge()
	c.restart(1)
	c.converge()
}

func TestTheHeadersOfATruncatedTailAreForgotten(t *testing.T) {
	t.Parallel()
	c, _ := startHeaderCluster(t, 3)
	c.write(5)
	old := c.leader()
	for _, id := range c.others(old) {
		if err := c.groups[id].Close(); err != nil {
			t.Fatal(err)
		}
	}
	c.padding = longPadding
	for range 10 {
		_, p, err := c.propose(old)
		if err == nil {
			err = p.Appended(t.Context())
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	c.Isolate(old)
	for _, id := range c.others(old) {
		c.restart(id)
	}
	c.padding = 0
	c.write(20, c.others(old)...)
	c.Heal()
	c.converge()
}

func TestALoneVoterReadsItsEntriesBack(t *testing.T) {
	t.Parallel()
	c, fromHeaders := startHeaderCluster(t, 1)
	c.padding = longPadding
	c.write(3)
	if got := fromHeaders.Load(); got != 0 {
		t.Errorf("%d entries were acknowledged unchecked", got)
	}
}
