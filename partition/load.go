package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// A restore loads a backup's batches at their own offsets. Raft's entries leave no offset out, so a gap
// becomes empty batches, which no reader is sent.
//
// A loaded batch counts as appended at the restore, so that retention does not delete an old backup as
// soon as it is back. Where the append time decides when a record is due, it stays as it was. To make
// room for such times, the log's clock stands still while Settings.Restoring is set.

const (
	// maxLoadedOffset bounds the empty batches that a gap takes, at half a million.
	maxLoadedOffset = 1 << 50
	// maxClockLag is how far this cluster's clock may be behind the append time of a delayed record.
	maxClockLag = 24 * time.Hour
	// maxPendingUpload is how far the load of a tiered partition may run ahead of its uploads.
	maxPendingUpload = 512 << 20
	// earliestTime has an entry take the append time of the one before it.
	earliestTime = 1
)

// Loader appends a backup's batches for as long as this replica leads and the topic is being restored.
// Its errors with the codes INVALID_RECORD, INVALID_REQUEST and POLICY_VIOLATION are final.
type Loader struct{ leader *leader }

// Loader fails unless this replica leads.
func (p *Partition) Loader() (Loader, error) {
	l, err := p.serving(-1)
	return Loader{l}, err
}

// Next returns the offset after all that has been loaded, some of which a change of leader may yet undo.
func (ld Loader) Next() int64 { return ld.leader.next.Load() }

// Append validates entries, and appends those that end after Next. The caller promises that the backup
// has nothing between Next and the first of them. check, unless nil, may refuse an entry that is well
// formed. Append takes ownership of the entries, and returns once they are in the leader's log.
func (ld Loader) Append(ctx context.Context, entries backupmsg.Entries, check func(backupmsg.Entry) error) error {
	l, p := ld.leader, ld.leader.p
	if len(entries) == 0 {
		return nil
	}
	if err := ld.checkUploads(); err != nil {
		return err
	}
	var last *replication.Proposal
	for previous := int64(0); len(entries) > 0; {
		e, rest, err := entries.Cut()
		if err != nil {
			return err
		}
		if _, err = batch.ValidateStored(e.Batch); err == nil && (e.Batch.BaseOffset() < previous || e.End() > maxLoadedOffset) {
			err = kafkaerr.New(kerr.InvalidRecord, "batches must ascend, and stay below offset %d", int64(maxLoadedOffset))
		}
		if err == nil && check != nil && e.End() > l.next.Load() {
			err = check(e)
		}
		if errors.Is(err, kerr.CorruptMessage) { // which a client would retry
			err = kafkaerr.New(kerr.InvalidRecord, "%s", *kafkaerr.Message(err))
		}
		if err != nil {
			return fmt.Errorf("offset %d of %s: %w", e.Batch.BaseOffset(), p.name, err)
		}
		if proposal, err := ld.append(ctx, e); err != nil {
			return err
		} else if proposal != nil {
			last = proposal
		}
		entries, previous = rest, e.End()
	}
	if last != nil {
		if err := last.Appended(ctx); err != nil {
			return p.writeError(err)
		}
	}
	return nil
}

// append returns nil for an entry that the log has already.
func (ld Loader) append(ctx context.Context, e backupmsg.Entry) (*replication.Proposal, error) {
	l, p := ld.leader, ld.leader.p
	if err := ld.skipTo(ctx, e.Batch.BaseOffset()); err != nil {
		return nil, err
	}
	if err := ld.acquire(ctx, len(e.Batch)); err != nil {
		return nil, err
	}
	defer l.release()
	if next := l.next.Load(); e.End() <= next {
		return nil, nil
	} else if e.Batch.BaseOffset() != next {
		return nil, kafkaerr.New(kerr.InvalidRequest, "%s ends at offset %d, inside a batch of the backup: delete the topic and restore it again", p.name, next)
	}
	appendedAt, err := ld.appendTime(e.AppendedAt)
	if err = cmp.Or(err, ld.checkTransactions(e.Batch)); err != nil {
		return nil, err
	}
	return ld.propose(e.Batch, appendedAt)
}

// acquire takes proposeLock, unless the topic is no longer being restored.
func (ld Loader) acquire(ctx context.Context, bytes int) error {
	l, p := ld.leader, ld.leader.p
	if err := l.acquire(ctx, bytes); err != nil {
		return p.writeError(err)
	}
	if !p.settings.Load().Restoring {
		l.release()
		return kafkaerr.New(kerr.PolicyViolation, "%s is not being restored", p.name)
	}
	return nil
}

// propose is leader.proposeBatch for a batch that may have fewer records than offsets.
func (ld Loader) propose(b batch.Batch, appendedAt int64) (*replication.Proposal, error) {
	l := ld.leader
	offset, count := l.next.Load(), b.LastOffset()+1-b.BaseOffset()
	b.Stamp(offset, l.epoch)
	l.next.Add(count)
	proposal, err := l.propose(log.Entry{Offset: offset, Count: int32(count), Time: max(b.MaxTime(), -1), AppendedAt: appendedAt, Data: b})
	if err != nil {
		l.next.Store(offset)
		return nil, l.p.writeError(err)
	}
	return proposal, nil
}

// skipTo fills the log up to an offset with empty batches.
func (ld Loader) skipTo(ctx context.Context, offset int64) (err error) {
	for err == nil && ld.Next() < offset {
		if err := ld.acquire(ctx, batch.HeaderBytes); err != nil {
			return err
		}
		if gap := offset - ld.Next(); gap > 0 {
			_, err = ld.propose(batch.Empty(int32(min(gap, math.MaxInt32))), earliestTime)
		}
		ld.leader.release()
	}
	return err
}

// appendTime takes the time at which a batch was first appended.
func (ld Loader) appendTime(original int64) (int64, error) {
	p := ld.leader.p
	now := p.Now().UnixNano()
	if p.extension == nil {
		return min(max(original, now-int64(p.settings.Load().Delay), earliestTime), now), nil
	}
	lg := p.group.Log()
	if lg == nil {
		return 0, p.notLeader()
	}
	segments := lg.Segments()
	switch {
	case original > now+int64(maxClockLag):
		return 0, kafkaerr.New(kerr.PolicyViolation, "the backup of %s has a record from %s, and this cluster's clock is over a day behind that", p.name, time.Unix(0, original).UTC())
	case original < max(earliestTime, segments[len(segments)-1].LastAppendedAt):
		return 0, kafkaerr.New(kerr.PolicyViolation, "%s has entries that are newer than its records, which would come due late: delete the topic and restore it again", p.name)
	}
	return original, nil
}

// checkTransactions bounds the transaction table. A source can be somewhat past the limits that it
// applies to producers, so these are twice as high.
func (ld Loader) checkTransactions(b batch.Batch) error {
	p := ld.leader.p
	if !b.IsTransactional() {
		return nil
	}
	p.mu.Lock()
	open, aborted := len(p.state.transactions.open), p.state.transactions.abortedCount
	p.mu.Unlock()
	if open >= 2*maxOpenTransactions || aborted >= 2*maxAborted {
		return kafkaerr.New(kerr.PolicyViolation, "%s holds %d open and %d aborted transactions, and the limits of a restore are %d and %d",
			p.name, open, aborted, 2*maxOpenTransactions, 2*maxAborted)
	}
	return nil
}

// checkUploads returns a retriable error while the object store has to catch up, so that a history
// larger than the disk can be restored.
func (ld Loader) checkUploads() error {
	p := ld.leader.p
	if !uploads(p.settings.Load()) {
		return nil
	}
	status := p.TierStatus()
	p.mu.Lock()
	stable := p.state.lastStableOffset()
	p.mu.Unlock()
	if status.PendingBytes < maxPendingUpload || status.End >= stable { // an open transaction needs more entries to end
		return nil
	}
	return kafkaerr.New(kerr.RequestTimedOut, "%d bytes of %s await their upload (last error: %v)", status.PendingBytes, p.name, status.Err)
}

// Finish gives the log the backup's start and end, aborts the transactions that are open, and forgets
// all producers, whose ids mean nothing in this cluster. It returns once Settings.MinInSync replicas hold
// all that was loaded. It may be repeated.
func (ld Loader) Finish(ctx context.Context, start, end int64) error {
	l, p := ld.leader, ld.leader.p
	if start < 0 || end < start || end > maxLoadedOffset {
		return kafkaerr.New(kerr.InvalidRequest, "a partition cannot span offsets %d to %d", start, end)
	}
	// Only abort markers may lie past the end. An unclean election skips far more offsets.
	if next := ld.Next(); next > end+2*maxOpenTransactions+maxBacklogEntries {
		return kafkaerr.New(kerr.InvalidRequest, "%s ends at offset %d, and its backup at %d: delete the topic and restore it again", p.name, next, end)
	}
	if err := ld.skipTo(ctx, end); err != nil {
		return err
	}
	if err := ld.commit(ctx, command{kind: barrier}); err != nil {
		return err
	}
	for _, m := range p.AbortMarkers() {
		b := m.Encode(p.Now().UnixMilli())
		if err := ld.acquire(ctx, len(b)); err != nil {
			return err
		}
		_, err := ld.propose(b, earliestTime)
		if l.release(); err != nil {
			return err
		}
	}
	for _, c := range []command{{kind: moveStart, offset: start}, {kind: forgetProducers}} {
		if err := ld.commit(ctx, c); err != nil {
			return err
		}
	}
	return l.confirm(ctx)
}

// Note is Partition.Note within the Loader's term, so all that was appended before it has been applied too.
func (ld Loader) Note(ctx context.Context, note []byte) error {
	return ld.commit(ctx, command{kind: extensionNote, payload: note})
}

func (ld Loader) commit(ctx context.Context, c command) error {
	l, e := ld.leader, c.entry()
	if err := ld.acquire(ctx, len(e.Data)); err != nil {
		return err
	}
	proposal, err := l.propose(e)
	if l.release(); err == nil {
		_, err = proposal.Committed(ctx, 0)
	}
	if err != nil {
		return l.p.writeError(err)
	}
	return nil
}
