package queue

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

// A redrive appends dead letters to the partition that they came from, in a private batch that only
// their queue reads. The same write commits the queue's ledger, which says what has been sent, as a
// feed's cursor. So a letter enters once, whoever asks and however often.

// errConcurrentRedrive is retriable.
var errConcurrentRedrive = kafkaerr.New(kerr.RequestTimedOut, "another redrive of the queue is writing to the partition")

// maxSentRanges bounds a ledger. Only letters that are sent singly add ranges.
const maxSentRanges = 10_000

// ledger outlives the queue's state, as its dead letters do.
type ledger struct {
	Mailboxes []mailbox `json:"mailboxes"`
	redriven
}

// mailbox is a dead-letter partition, and the offsets in it that have been dealt with.
type mailbox struct {
	Partition store.Partition `json:"partition"`
	Sent      queuemsg.Ranges `json:"sent"`
}

// redriven counts the letters sent back since the state with that store.Summary.Lineage was created.
type redriven struct {
	Lineage uint64 `json:"lineage"`
	Count   int64  `json:"count"`
}

func (r redriven) since(s store.Summary) int64 {
	if r.Lineage != s.Lineage {
		return 0
	}
	return min(r.Count, s.Dead-s.Dropped)
}

// readerID addresses a private batch to a group. It is negative.
func readerID(group string, key logKey) int64 {
	return int64(sender{Group: []byte(group), Raft: uint64(key)}.source())
}

// ledgerSource is above every real Raft group, and below firstSource.
func ledgerSource(group string, key logKey) replication.GroupID {
	return replication.GroupID(readerID(group, key)) >> 1
}

// isRedriven reports whether b is a private batch for this queue. Its records are delivered whatever
// their headers say.
func (q *queue) isRedriven(b batch.Batch) bool {
	return b.IsPrivate() && b.Producer().ID == readerID(q.group, q.at.key)
}

// appendPublic appends a batch in a form that a worker can read.
func appendPublic(records []byte, b batch.Batch) []byte {
	if records = append(records, b...); b.IsPrivate() {
		batch.Batch(records[len(records)-len(b):]).SetPublic()
	}
	return records
}

func decodeLedger(cursor []byte) (l ledger, err error) {
	if cursor != nil {
		err = store.DecodeExactly(cursor, &l)
	}
	return l, err
}

// mailbox returns the entry for a dead-letter partition, which it adds if need be.
func (l *ledger) mailbox(p store.Partition) *mailbox {
	i := slices.IndexFunc(l.Mailboxes, func(m mailbox) bool { return m.Partition == p })
	if i < 0 {
		i, l.Mailboxes = len(l.Mailboxes), append(l.Mailboxes, mailbox{Partition: p})
	}
	return &l.Mailboxes[i]
}

func (l *ledger) ranges() (n int) {
	for _, box := range l.Mailboxes {
		n += len(box.Sent)
	}
	return n
}

// addRedrives adds what has been sent back to a group. It takes the bounds that consumers are shown,
// and returns those of the group's work.
func (found *inspectReply) addRedrives(group string, at namedPartition, replica *partition.Partition, shown partition.Offsets) (partition.Offsets, error) {
	cursor := replica.Cursor(ledgerSource(group, at.key))
	if cursor == nil {
		return shown, nil
	}
	l, err := decodeLedger(cursor)
	if err != nil {
		return shown, err
	}
	all, err := replica.PrivateOffsets(shown.Epoch)
	found.Redriven, found.PrivateTail = l.redriven, all.HighWatermark-shown.HighWatermark
	return all, err
}

// Redrive answers a request, whose rights have been checked. It returns what has been sent from the
// request's mailbox, and how many records it has added itself.
func (m *Manager) Redrive(ctx context.Context, req *queuemsg.RedriveRequest) (sent queuemsg.Ranges, added int, err error) {
	if err := kafkaerr.RequireLevel(m.Controller.Image().FeatureLevel(), formats.Level2, "a redrive"); err != nil {
		return nil, 0, err
	}
	from, err := m.locateNamed(req.From.Topic, Partition{req.From.TopicID, req.From.Partition})
	if err != nil {
		return nil, 0, err
	}
	to := Partition{req.TopicID, req.Partition}
	if _, err := m.locateNamed(req.Topic, to); err != nil {
		return nil, 0, err
	}
	at, replica, offsets, err := m.localLeader(to)
	if err != nil {
		return nil, 0, err
	}
	group := string(req.Queue)
	if req.Send == nil {
		l, err := decodeLedger(replica.Cursor(ledgerSource(group, at.key)))
		return l.mailbox(from.Partition).Sent, 0, err
	}
	if err := checkRedrive(req.Send); err != nil {
		return nil, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	state, err := m.receivingState(ctx, group, at, replica, offsets.Epoch)
	if err != nil {
		return nil, 0, err
	}
	sent, added, err = m.sendBack(ctx, group, at.key, state, replica, from.Partition, req.Send)
	if errors.Is(err, kerr.ProducerFenced) {
		err = errConcurrentRedrive
	}
	return sent, added, err
}

// locateNamed also checks the name, for which the caller's rights were checked.
func (m *Manager) locateNamed(name string, p Partition) (namedPartition, error) {
	if t, ok := m.Controller.Image().TopicByID(p.Topic); !ok || t.Name != name {
		return namedPartition{}, errUnknownTopic
	}
	return m.locate(p)
}

func checkRedrive(r *queuemsg.Redrive) error {
	if n := len(r.Earlier) + len(r.Offsets); n < 1 || n > queuemsg.MaxRedriveLetters {
		return kafkaerr.New(kerr.InvalidRequest, "a redrive has 1 to %d letters, not %d", queuemsg.MaxRedriveLetters, n)
	}
	previous := max(r.Range.First, 0) - 1
	for _, offset := range slices.Concat(r.Earlier, r.Offsets) {
		if offset <= previous || offset >= r.Range.End {
			return kafkaerr.New(kerr.InvalidRequest, "a redrive's offsets must ascend within its range, and %d does not", offset)
		}
		previous = offset
	}
	if len(r.Offsets) == 0 && len(r.Records) == 0 {
		return nil
	}
	b, err := batch.Validate(r.Records, batch.Rules{MaxBytes: queuemsg.MaxRedriveBytes})
	if err == nil && (b.Codec() != batch.None || int(b.Count()) != len(r.Offsets)) {
		return kafkaerr.New(kerr.InvalidRequest, "a redrive needs an uncompressed batch with a record for each of its %d offsets", len(r.Offsets))
	}
	return err
}

// receivingState returns the group's state in a partition. It fails unless the group will read what is
// appended now, since a letter would otherwise count as sent and never arrive.
func (m *Manager) receivingState(ctx context.Context, group string, at namedPartition, replica *partition.Partition, epoch int32) (store.Summary, error) {
	var states []store.Summary
	incarnation, err := m.incarnation(ctx, group)
	if err == nil {
		states, err = m.summarize(ctx, group, incarnation)
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return store.Summary{}, kafkaerr.New(kerr.CoordinatorNotAvailable, "the queue's state is not available: %v", err)
	}
	i := slices.IndexFunc(states, func(s store.Summary) bool { return s.Partition.Raft == at.Raft })
	if i < 0 {
		return store.Summary{}, kafkaerr.New(kerr.PolicyViolation, "the queue does not read %s any more: start a worker on that topic first", at)
	}
	offsets, err := replica.PrivateOffsets(epoch)
	if err == nil && states[i].Start > offsets.HighWatermark {
		err = kafkaerr.New(kerr.PolicyViolation, "the queue starts at offset %d, beyond the end of %s", states[i].Start, at)
	}
	return states[i], err
}

func (m *Manager) sendBack(ctx context.Context, group string, key logKey, state store.Summary, replica *partition.Partition, from store.Partition, r *queuemsg.Redrive) (queuemsg.Ranges, int, error) {
	feed, cursor, err := replica.OpenFeed(ctx, ledgerSource(group, key))
	if err != nil {
		return nil, 0, err
	}
	l, err := decodeLedger(cursor)
	if err != nil {
		return nil, 0, err
	}
	l.Mailboxes = slices.DeleteFunc(l.Mailboxes, func(box mailbox) bool { return m.deleted(box.Partition) })
	box := l.mailbox(from)
	records, earlier, err := unsent(r, box.Sent)
	added := records.Count()
	if err != nil || added+earlier == 0 {
		return box.Sent, 0, errors.Join(err, feed.Confirm(ctx)) // the cursor proves a majority, but not min.insync.replicas
	}
	if box.Sent = box.Sent.With(r.Range); r.Range.First > 0 && l.ranges() > maxSentRanges {
		return nil, 0, kafkaerr.New(kerr.PolicyViolation, "%d letters have been sent back singly to this partition: send back all of them", maxSentRanges)
	}
	// Letters of a deleted queue of the same name must not count against later ones.
	l.redriven = redriven{state.Lineage, min(l.since(state)+int64(added+earlier), state.Dead-state.Dropped)}

	if added == 0 {
		return box.Sent, 0, feed.Move(ctx, store.Encode(l))
	}
	b := records.Finish(m.Host.Now().UnixMilli())
	b.SetPrivate(readerID(group, key))
	write, err := feed.Append(ctx, b, store.Encode(l))
	if err == nil {
		_, err = write.Wait(ctx)
	}
	return box.Sent, added, err
}

// unsent returns the records of the letters that are not in sent, and counts such ones among r.Earlier.
func unsent(r *queuemsg.Redrive, sent queuemsg.Ranges) (records *batch.Builder, earlier int, err error) {
	records = new(batch.Builder)
	for _, offset := range r.Earlier {
		if !sent.Contains(offset) {
			earlier++
		}
	}
	if offsets := r.Offsets; len(offsets) > 0 {
		err = batch.Batch(r.Records).Each(func(record batch.Record) bool {
			if !sent.Contains(offsets[0]) {
				records.Add(record)
			}
			offsets = offsets[1:]
			return true
		})
	}
	return records, earlier, err
}
