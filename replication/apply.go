package replication

import (
	"errors"
	"fmt"

	"github.com/raftwood/raftwood/log"
)

func (r *replica) applyThrough(index uint64) {
	r.applying.Lock()
	defer r.applying.Unlock()
	if r.ctx.Err() != nil {
		return
	}
	var session *LeaderSession
	if t := r.leaderTerm.Load(); t != nil {
		session = t.session.Load()
	}
	var weight int64
	err := r.scanCommitted(r.applied.index+1, index+1, func(e log.Entry, size int, headerOnly bool) error {
		result, err := r.apply(e, size, headerOnly)
		if err != nil {
			return err
		}
		r.appliedIndex.Store(e.Index)
		if e.Kind == kindConfiguration {
			r.committedConfiguration.Store(r.applied.configuration)
			r.requestReview()
		}
		weight += int64(size) + entryWeight
		if session != nil {
			session.applied(e, result)
		}
		return nil
	})
	if err != nil {
		r.fail(err)
	}
	if session != nil {
		session.committed.Fire()
	}
	r.unsavedWeight.Add(weight)
	r.host.history.noteChange()
	if session != nil {
		for _, f := range session.leaderTerm.followers() {
			if session.leaderTerm.prompts(f) {
				session.leaderTerm.startSendingCommit(f)
			}
		}
	}
}

// apply applies one committed entry. It needs r.applying.
func (r *replica) apply(e log.Entry, size int, headerOnly bool) (result any, err error) {
	switch {
	case e.Kind == kindNoOp, e.Kind == kindConfiguration:
	case headerOnly:
		result = r.cfg.Machine.(HeaderApplier).ApplyHeader(e, size)
	case e.Kind == KindProposal:
		result = r.cfg.Machine.Apply(e)
	default:
		result = fmt.Errorf("%w: its kind is %d", ErrUnknownEntry, e.Kind)
	}
	if err, _ := result.(error); errors.Is(err, ErrUnknownEntry) {
		r.outdated.Store(true)
		r.logger.Error("stopping the replica until this broker is upgraded", "index", e.Index, "cause", err)
		return nil, err
	}
	return result, r.applied.advance(e)
}
