package partition

import (
	"fmt"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// state is the partition's replicated state. It depends only on the committed entries, never on a
// setting or a local clock, so it is the same on every replica.
type state struct {
	start, highWatermark int64 // the committed records are those in [start, highWatermark)
	producers            producerTable
	transactions         transactionTable
	compaction           compactionState
	feeds                feedTable
	private              privateRuns
	tier                 tierState

	// revokedBelow is above the Invitation.End of every invitation that may have been revoked. It is not
	// in a checkpoint, so Restore assumes the worst, and it can differ between replicas.
	revokedBelow int64
	// jobsBelow is the offset after the last batch that HasJobs. Checkpoints have it from feature level 2.
	jobsBelow int64
}

// apply applies an entry whose data has size bytes. For a batch of records, e.Data need hold only
// the batch's header.
func (s *state) apply(e log.Entry, size int) error {
	s.producers.expire(e.AppendedAt)
	s.feeds.resolveAnnouncement(e)
	if e.Count > 0 {
		s.highWatermark = e.Offset + int64(e.Count)
		s.compaction.dirtyBytes += int64(size)
		if batch.Batch(e.Data).IsPrivate() {
			s.private = s.private.with(privateRun{e.Offset, s.highWatermark})
		}
		if batch.Batch(e.Data).HasJobs() {
			s.jobsBelow = s.highWatermark
		}
		s.record(batch.Batch(e.Data), e.AppendedAt)
		return nil
	}
	c, err := decodeCommand(e.Data)
	if err != nil {
		return err
	}
	switch c.kind {
	case moveStart:
		s.moveStart(c.offset)
	case recordObject:
		return s.recordObject(c.payload)
	case moveLocalStart:
		s.moveLocalStart(c.offset)
	case clearCatalog:
		s.moveStart(s.tier.localStart)
		s.tier.catalog.Clear()
	case planCompaction:
		s.compaction.adopt(plan{index: e.Index, end: c.offset, horizon: c.tombstones}, s.highWatermark, e.AppendedAt)
	case announceFeed:
		return s.feeds.announce(c.payload)
	case forgetFeed:
		return s.feeds.forget(c.payload)
	case moveFeed:
		return s.feeds.move(c.payload)
	case forgetProducers:
		s.producers = producerTable{age: s.producers.age, agedAt: s.producers.agedAt}
	case revokeInvitations:
		s.revokedBelow = s.highWatermark + 1
	}
	return nil
}

func (s *state) moveStart(offset int64) {
	s.start = max(s.start, min(offset, s.highWatermark))
	s.transactions.forgetAborted(s.start)
	s.private = s.private.from(s.start + 1)
	s.tier.catalog.Trim(s.start)
}

// record notes a batch's producer and transaction.
func (s *state) record(b batch.Batch, appendedAt int64) {
	id := b.Producer().ID
	if id < 0 {
		return
	}
	h := s.producers.touch(id, appendedAt)
	if m, ok := b.Marker(); ok {
		h.end(m, b.BaseOffset())
		s.transactions.end(m, b.BaseOffset())
		return
	}
	h.add(b)
	if b.IsTransactional() {
		s.transactions.begin(id, b.BaseOffset())
	}
}

// lastStableOffset returns the first offset of the oldest open transaction, or else the high
// watermark. It is never below the start.
func (s *state) lastStableOffset() int64 { return max(s.start, s.transactions.stable(s.highWatermark)) }

// machine adapts the partition to replication.StateMachine.
type machine struct{ *Partition }

func (m machine) Apply(e log.Entry) any { return m.ApplyHeader(e, len(e.Data)) }

// HeaderSuffices reports whether e can be applied from its batch header alone, which saves reading
// the records back from the log.
func (m machine) HeaderSuffices(e log.Entry) bool {
	return m.extension == nil && e.Count > 0 && len(e.Data) >= batch.HeaderBytes && !batch.Batch(e.Data).IsControl()
}

func (m machine) ApplyHeader(e log.Entry, size int) any {
	m.mu.Lock()
	err := m.state.apply(e, size)
	m.mu.Unlock()
	if err == nil {
		err = m.extend(e)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", replication.ErrUnknownEntry, err)
	}
	if l := m.leader.Load(); l != nil {
		l.backlog.remove(size)
	}
	if e.Count > 0 {
		m.watchers.wake()
	}
	return nil
}

// Freeze returns the encoder of a checkpoint: the partition's state with its length, and then the
// extension's state.
func (m machine) Freeze() func() []byte {
	m.mu.Lock()
	own := m.state.frozen()
	m.mu.Unlock()
	if own.jobsBelow > 0 && m.host.FeatureLevel() < formats.Level2 { // a client may have set a batch's bit
		own.jobsBelow = 0
	}
	if m.extension == nil {
		return func() []byte { return codec.AppendBytes(nil, own.encode()) }
	}
	appendExtension := m.extension.Freeze()
	return func() []byte { return appendExtension(codec.AppendBytes(nil, own.encode())) }
}

func (m machine) Restore(data []byte) error {
	in := codec.NewReader(data)
	restored, err := decodeState(in.Bytes())
	extension := in.Rest()
	switch {
	case err != nil:
	case len(data) > 0 && in.Err() != nil, m.extension == nil && len(extension) > 0:
		err = codec.ErrMalformed
	case m.extension != nil:
		err = m.extension.Restore(extension)
	}
	if err != nil {
		return fmt.Errorf("cannot read the saved state of partition %s: %w", m.name, err)
	}
	if len(data) > 0 {
		restored.revokedBelow = restored.highWatermark + 1
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = restored
	m.revision++
	return nil
}

func (m machine) Lead(session *replication.LeaderSession) {
	m.leader.Store(newLeader(m.Partition, session))
	m.watchers.follow(session.Done())
	m.becameLeader.Fire()
}
