// Package checker puts a cluster under load, keeps a history of what its clients
// were told, and judges that history against what the brokers serve and store.
// It knows nothing of faults, and no verdict depends on how fast anything ran.
package checker

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// Cluster says where the brokers are. Both lists have an item for each, by id
// from 1, and may include brokers that join later or have left.
type Cluster struct {
	Addrs []string // for clients
	Dirs  []string // data folders
}

// Workload is a set of clients and the rules for their history. Its methods are
// called once each, in order.
type Workload interface {
	// Prepare creates topics on a healthy cluster.
	Prepare(ctx context.Context, c Cluster) error
	// Run drives the clients, whatever happens to the brokers, until ctx ends.
	Run(ctx context.Context)
	// Finish writes to the healed cluster, reads everything back, and waits until
	// every replica has caught up. An error means that the cluster did not recover.
	Finish(ctx context.Context) error
	// Judge may read the files of the brokers, which have stopped. It is called
	// even if Finish failed.
	Judge() Verdict
}

// Kind is a way to break a promise.
type Kind string

// The kinds of anomaly.
const (
	Lost        Kind = "lost"            // acknowledged or read, and then missing
	Duplicated  Kind = "duplicated"      // one value at two offsets
	Revived     Kind = "revived"         // refused or aborted, yet present
	Diverged    Kind = "diverged"        // two values at one offset
	Reordered   Kind = "reordered"       // against its producer's order
	Garbled     Kind = "garbled"         // bytes that nobody sent to that partition
	Trimmed     Kind = "trimmed"         // deleted without leave from retention
	Unreadable  Kind = "unreadable"      // a replica's files are missing or damaged
	Rewound     Kind = "rewound"         // an acknowledged commit went back
	Skipped     Kind = "skipped"         // a group passed a record that no member saw
	Redelivered Kind = "redelivered"     // handed out after a confirmed accept or reject
	Early       Kind = "early"           // released before it was due
	Partial     Kind = "partial"         // only some of a transaction is visible
	Unavailable Kind = "did not recover" // after healing
)

// Anomaly is one broken promise.
type Anomaly struct {
	Kind   Kind
	Detail string
}

// Verdict is what a history shows.
type Verdict struct {
	Anomalies                      []Anomaly // the first few of each kind
	Acknowledged, Refused, Unknown int       // writes
	Reads, Commits                 int
	Evicted                        int            // records that the final read could find only in the object store
	Changes                        int            // to topics
	Deliveries, Ends, DeadLetters  int            // of queues; an end is a confirmed accept or reject
	ByTopic                        map[string]int // acknowledged writes
}

const anomaliesPerKind = 8

func (v *Verdict) flag(kind Kind, format string, args ...any) {
	if v.Count(kind) < anomaliesPerKind {
		v.Anomalies = append(v.Anomalies, Anomaly{kind, fmt.Sprintf(format, args...)})
	}
}

// Count returns how many anomalies of a kind are listed.
func (v Verdict) Count(kind Kind) (n int) {
	for _, a := range v.Anomalies {
		if a.Kind == kind {
			n++
		}
	}
	return n
}

// Add merges another verdict into v.
func (v *Verdict) Add(other Verdict) {
	for _, a := range other.Anomalies {
		v.flag(a.Kind, "%s", a.Detail)
	}
	for topic, n := range other.ByTopic {
		if v.ByTopic == nil {
			v.ByTopic = map[string]int{}
		}
		v.ByTopic[topic] += n
	}
	v.Acknowledged += other.Acknowledged
	v.Refused += other.Refused
	v.Unknown += other.Unknown
	v.Reads += other.Reads
	v.Evicted += other.Evicted
	v.Commits += other.Commits
	v.Changes += other.Changes
	v.Deliveries += other.Deliveries
	v.Ends += other.Ends
	v.DeadLetters += other.DeadLetters
}

func (v Verdict) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%d writes acknowledged %v, %d refused, %d unknown; %d reads, %d of them of evicted records; %d commits; %d changes to topics; %d deliveries, %d confirmed ends, %d dead letters",
		v.Acknowledged, v.ByTopic, v.Refused, v.Unknown, v.Reads, v.Evicted, v.Commits, v.Changes, v.Deliveries, v.Ends, v.DeadLetters)
	for _, a := range v.Anomalies {
		fmt.Fprintf(&out, "\n  %s: %s", a.Kind, a.Detail)
	}
	return out.String()
}

// Check is a set of workloads under way.
type Check struct {
	workloads  []Workload
	stop       func()
	unfinished []error
}

// Start prepares the workloads, and runs them until Finish or the end of ctx.
func Start(ctx context.Context, c Cluster, workloads ...Workload) (*Check, error) {
	var preparing errgroup.Group
	for _, w := range workloads {
		preparing.Go(func() error { return w.Prepare(ctx, c) })
	}
	if err := preparing.Wait(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, w := range workloads {
		running.Go(func() { w.Run(ctx) })
	}
	return &Check{workloads: workloads, stop: func() { cancel(); running.Wait() }}, nil
}

// Finish ends the load, and gives the healed cluster until ctx ends to recover.
func (c *Check) Finish(ctx context.Context) {
	c.stop()
	c.unfinished = make([]error, len(c.workloads))
	var finishing sync.WaitGroup
	for i, w := range c.workloads {
		finishing.Go(func() { c.unfinished[i] = w.Finish(ctx) })
	}
	finishing.Wait()
}

// Judge follows Finish, once the brokers have stopped.
func (c *Check) Judge() (v Verdict) {
	for i, w := range c.workloads {
		if err := c.unfinished[i]; err != nil {
			v.flag(Unavailable, "%v", err)
		}
		v.Add(w.Judge())
	}
	slices.SortStableFunc(v.Anomalies, func(a, b Anomaly) int { return strings.Compare(string(a.Kind), string(b.Kind)) })
	return v
}

// pace separates a client's requests. The load is light, so that it is the
// faults and not the queues that decide what happens.
const pace = 25 * time.Millisecond

// Persist calls try until it succeeds, or returns its last error once ctx ends.
func Persist(ctx context.Context, try func() error) error {
	for {
		if err := try(); err == nil || !notify.Sleep(ctx, pace, nil) {
			return err
		}
	}
}

// finishEach finishes the parts of a workload side by side, so that one which
// fails keeps no other from being audited.
func finishEach[P any](parts []P, finish func(P) error) error {
	var all errgroup.Group
	for _, part := range parts {
		all.Go(func() error { return finish(part) })
	}
	return all.Wait()
}
