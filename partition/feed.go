package partition

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/codec"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/log"
	"github.com/raftwood/raftwood/replication"
)

// Feed appends records that come from another Raft group, its source, exactly once. Delayed records
// and dead letters arrive this way. Each batch comes with a cursor, an opaque value that says how
// far the source has got. The two take effect together or not at all, so after a failover the
// source resumes from the last cursor without a gap or a duplicate. That cursor is kept until
// Forget.
type Feed struct {
	leader *leader
	source replication.GroupID
}

// OpenFeed fences the source's earlier Feeds, waits for their writes, and returns the cursor from
// which to resume, or nil if there is none. The Feed lasts while this replica leads.
func (p *Partition) OpenFeed(ctx context.Context, source replication.GroupID) (f *Feed, cursor []byte, err error) {
	l, err := p.serving(-1)
	if err != nil {
		return nil, nil, err
	}
	if err := l.acquire(ctx, 0); err != nil {
		return nil, nil, p.writeError(err)
	}
	f = &Feed{leader: l, source: source}
	_, fenced := l.feeds[source]
	l.feeds[source] = f
	inFlight := fenced && l.backlog.entries.Load() > 0
	l.release()
	if inFlight {
		if err := l.commit(ctx, command{kind: barrier}); err != nil {
			return nil, nil, p.writeError(err)
		}
	}
	return f, p.Cursor(source), nil
}

// Cursor returns the source's last cursor that this replica knows to have
// committed. It must not be changed.
func (p *Partition) Cursor(source replication.GroupID) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state.feeds.cursors[source]
}

// Sources returns the sources that have a Cursor, in no order.
func (p *Partition) Sources() []replication.GroupID {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.state.feeds.cursors))
}

// Forget ends the Feed and drops its source's cursor. The partition can then no longer detect
// duplicates from that source.
func (f *Feed) Forget(ctx context.Context) error {
	l, p := f.leader, f.leader.p
	if err := l.acquire(ctx, 0); err != nil {
		return p.writeError(err)
	}
	if l.feeds[f.source] != f {
		l.release()
		return f.replaced()
	}
	// The placeholder fences f, and makes a concurrent OpenFeed wait for this command to commit.
	ending := new(Feed)
	l.feeds[f.source] = ending
	proposal, err := l.propose(command{kind: forgetFeed, payload: codec.Append(nil, int64(f.source))}.entry())
	l.release()
	if err == nil {
		_, err = proposal.Committed(ctx, 0)
	}
	if err == nil {
		err = l.acquire(ctx, 0)
	}
	if err != nil {
		return p.writeError(err)
	}
	defer l.release()
	if l.feeds[f.source] == ending {
		delete(l.feeds, f.source)
	}
	return nil
}

// Move commits a cursor without any records. It needs feature level 2.
func (f *Feed) Move(ctx context.Context, cursor []byte) error {
	l, p := f.leader, f.leader.p
	if err := l.acquire(ctx, 0); err != nil {
		return p.writeError(err)
	}
	if l.feeds[f.source] != f {
		l.release()
		return f.replaced()
	}
	proposal, err := l.propose(command{kind: moveFeed, payload: announcement{source: f.source, cursor: cursor}.encode()}.entry())
	l.release()
	if err == nil {
		_, err = proposal.Committed(ctx, 0)
	}
	if err != nil {
		return p.writeError(err)
	}
	return nil
}

func (f *Feed) replaced() error {
	return kafkaerr.New(kerr.ProducerFenced, "the feed into %s has failed or been replaced", f.leader.p.name)
}

// Append queues a well-formed batch that has no producer id, and takes ownership of it. The batch
// is written with AckAll, and is synced even with Settings.WriteCaching, since the source will
// delete its own copy. No setting but MinInSync can refuse it: it gets the topic's codec only if it
// then fits MaxBatchBytes. If one write is lost, so are all later ones. After an error from Append,
// open another Feed. A private batch stays private.
func (f *Feed) Append(ctx context.Context, b batch.Batch, cursor []byte) (queued *Write, err error) {
	l, p := f.leader, f.leader.p
	settings := p.settings.Load()
	if !b.IsPrivate() {
		b.SetProducer(feedProducer)
	} else if p.extension != nil {
		return nil, kafkaerr.New(kerr.PolicyViolation, "%s takes no records for a queue alone", p.name)
	}
	if settings.LogAppendTime {
		b.SetAppendTime(b.MaxTime())
	}
	ready, err := l.acquireFor(ctx, b, settings)
	if err != nil {
		return nil, p.writeError(err)
	}
	defer l.release()
	defer func() { ready.memory.releaseAfter(queued) }()
	if b = ready.Batch; ready.err != nil && !errors.Is(ready.err, kerr.MessageTooLarge) {
		return nil, ready.err
	}
	if l.feeds[f.source] != f {
		return nil, f.replaced()
	}
	b.Stamp(l.next.Load(), l.epoch)
	w := &Write{leader: l, from: b.Producer(), acks: AckAll, minInSync: settings.MinInSync, stored: metadataOf(b)}
	if err := w.shortOfReplicas(kerr.NotEnoughReplicas); err != nil {
		l.feeds[f.source] = nil
		return nil, err
	}
	// Check for room first. A full disk refuses the batch but accepts its announcement, so endless
	// retries would use up the disk's reserve.
	err = l.session.AdmitsRecords()
	if err == nil {
		_, err = l.propose(command{kind: announceFeed, payload: announcement{f.source, log.Checksum(b), cursor}.encode()}.entry())
	}
	if err == nil {
		w.proposal, err = l.proposeBatch(b)
	}
	if err != nil {
		l.feeds[f.source] = nil
		return nil, p.writeError(err)
	}
	return w, nil
}

// Confirm waits until Settings.MinInSync replicas hold the records that the cursor from OpenFeed
// covers. OpenFeed itself shows only that a majority holds them.
func (f *Feed) Confirm(ctx context.Context) error { return f.leader.confirm(ctx) }

// Confirm waits until Settings.MinInSync replicas hold all that was committed before
// the call.
func (p *Partition) Confirm(ctx context.Context) error {
	l, err := p.serving(-1)
	if err != nil {
		return err
	}
	return l.confirm(ctx)
}

func (l *leader) confirm(ctx context.Context) error {
	p := l.p
	w := &Write{leader: l, from: feedProducer, acks: AckAll, minInSync: p.settings.Load().MinInSync}
	if w.minInSync <= 1 {
		return nil
	}
	if err := w.shortOfReplicas(kerr.NotEnoughReplicas); err != nil {
		return err
	}
	if err := l.acquire(ctx, 0); err != nil {
		return p.writeError(err)
	}
	err := l.session.AdmitsRecords()
	if err == nil { // a replica that holds the barrier holds all earlier entries
		w.proposal, err = l.propose(command{kind: barrier}.entry())
	}
	l.release()
	if err != nil {
		return p.writeError(err)
	}
	_, err = w.Wait(ctx)
	return err
}

// feedProducer marks a Feed's batches, so that a replica can recognize one from its header alone.
// Clients ignore the epoch of a batch without a producer id.
var feedProducer = batch.Producer{ID: -1, Epoch: -2, Sequence: -1}

// isFeedBatch reports whether e comes from a Feed, and so must be synced even with write caching.
func isFeedBatch(e log.Entry) bool {
	b := batch.Batch(e.Data)
	return e.Count > 0 && (b.Producer() == feedProducer || b.IsPrivate())
}

// announcement is the entry just before a Feed's batch. It carries the cursor, for which Kafka's
// batch format has no room.
type announcement struct {
	source replication.GroupID
	sum    uint32 // checksum of the batch, which covers its offset and leader epoch
	cursor []byte
}

func (a announcement) encode() []byte {
	return codec.AppendBytes(codec.Append(nil, int64(a.source), int64(a.sum)), a.cursor)
}

func decodeAnnouncement(in *codec.Reader) announcement {
	return announcement{source: replication.GroupID(in.Int()), sum: uint32(in.Int()), cursor: bytes.Clone(in.Bytes())}
}

// feedTable is the replicated part of the feeds.
type feedTable struct {
	cursors map[replication.GroupID][]byte
	// announced is the last entry applied, if that was an announcement. A leader can fail between
	// an announcement and its batch, so the cursor takes effect only if the very next entry is that
	// batch.
	announced *announcement
}

// resolveAnnouncement stores the announced cursor if e is the announced batch, and otherwise
// discards it. It is called for every entry, before that is applied.
func (t *feedTable) resolveAnnouncement(e log.Entry) {
	if a := t.announced; a != nil && e.Count > 0 && e.Sum == a.sum {
		t.set(a.source, a.cursor)
	}
	t.announced = nil
}

func (t *feedTable) announce(payload []byte) error {
	in := codec.NewReader(payload)
	t.announced = new(decodeAnnouncement(in))
	return in.Finish()
}

func (t *feedTable) move(payload []byte) error {
	in := codec.NewReader(payload)
	a := decodeAnnouncement(in)
	t.set(a.source, a.cursor)
	return in.Finish()
}

func (t *feedTable) forget(payload []byte) error {
	in := codec.NewReader(payload)
	delete(t.cursors, replication.GroupID(in.Int()))
	return in.Finish()
}

func (t *feedTable) set(source replication.GroupID, cursor []byte) {
	if t.cursors == nil {
		t.cursors = map[replication.GroupID][]byte{}
	}
	t.cursors[source] = cursor
}

func (t *feedTable) encode(out []byte) []byte {
	out = codec.Append(out, int64(len(t.cursors)))
	for _, source := range slices.Sorted(maps.Keys(t.cursors)) {
		out = codec.AppendBytes(codec.Append(out, int64(source)), t.cursors[source])
	}
	out = codec.Append(out, bit(t.announced != nil))
	if t.announced != nil {
		out = append(out, t.announced.encode()...)
	}
	return out
}

func (t *feedTable) decode(in *codec.Reader) {
	for range in.Count() {
		t.set(replication.GroupID(in.Int()), bytes.Clone(in.Bytes()))
	}
	if in.Int() == 1 {
		t.announced = new(decodeAnnouncement(in))
	}
}
