package replication

import (
	"context"
	"fmt"

	"github.com/raftwood/raftwood/internal/base/notify"
	"github.com/raftwood/raftwood/log"
)

// Proposal is an entry on its way to being committed. Any number of goroutines
// may wait on it.
type Proposal struct {
	session *LeaderSession

	// Guarded by session.mu.
	entry     log.Entry
	index     uint64 // 0 until appended
	refusal   error  // set if it was certainly not written
	committed bool
	result    any
}

var errLeadershipLost = fmt.Errorf("%w: leadership was lost", ErrUnknown)

// Appended waits until the entry is in the leader's log, from which a change
// of leader can still remove it. If the lease has lapsed by then, a successor may have
// taken the entry's offsets, so it waits for the commit.
func (p *Proposal) Appended(ctx context.Context) error {
	if err := p.await(ctx, &p.session.appended, func() bool { return p.index != 0 }); err != nil || p.session.Serving() {
		return err
	}
	_, err := p.Committed(ctx, 0)
	return err
}

// Committed waits until the entry is committed and applied, and then until at
// least copies voters hold it. It returns what Apply returned.
func (p *Proposal) Committed(ctx context.Context, copies int) (result any, err error) {
	if err := p.await(ctx, &p.session.committed, func() bool { return p.committed }); err != nil {
		return nil, err
	}
	// A commit proves that a majority holds the entry, but the configuration may have changed since.
	t := p.session.leaderTerm
	if c := t.r.configuration(); copies > c.majority() || c.Index > p.index {
		if err := p.await(ctx, &t.replicated, func() bool { return t.replicaCount(p.index) >= copies }); err != nil {
			return nil, err
		}
	}
	return p.result, nil
}

func (p *Proposal) await(ctx context.Context, progress *notify.Broadcast, reached func() bool) (err error) {
	isKnown := func() (known bool) { known, err = p.outcome(reached); return known }
	if isKnown() || progress.Await(ctx, isKnown) { // the first check spares a channel
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnknown, context.Cause(ctx))
}

func (p *Proposal) outcome(reached func() bool) (bool, error) {
	p.session.mu.Lock()
	defer p.session.mu.Unlock()
	switch {
	case reached():
		return true, nil
	case p.refusal != nil:
		return true, p.refusal
	default:
		return p.session.ended, errLeadershipLost
	}
}
