package queue

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/coordinator/queue/store"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/replication"
)

const (
	// firstLedger is the lowest ledgerSource.
	firstLedger = firstSource >> 1
	// ledgerCalls is how many partitions are asked for their ledgers at once.
	ledgerCalls = 64
)

// These go to a partition's leader, from feature level 2.
var (
	readLedgersRPC  = method[Partition, statemsg.Ledgers]("queue.ledgers.read", store.Decode)
	writeLedgersRPC = method[statemsg.Ledgers, struct{}]("queue.ledgers.write", store.DecodeExactly)
)

// ServeBackups starts to answer the calls of backups and restores. restoring returns the local
// replica of a partition that is being restored.
func (m *Manager) ServeBackups(restoring func(topicID [16]byte, index int32) (*partition.Partition, error)) {
	readLedgersRPC.Handle(m.Host, m.serveReadLedgers)
	writeLedgersRPC.Handle(m.Host, func(ctx context.Context, in statemsg.Ledgers) (none struct{}, err error) {
		if err := m.Controller.Sync(ctx); err != nil {
			return none, err
		}
		replica, err := restoring(in.Topic, in.Index)
		if err != nil {
			return none, err
		}
		return none, m.writeLedgers(ctx, replica, in)
	})
}

// ExportLedgers returns what queues keep in the partitions of all topics. A ledger outlives its
// queue's state, so every partition is asked.
func (m *Manager) ExportLedgers(ctx context.Context) ([]statemsg.Ledgers, error) {
	if err := m.Controller.Sync(ctx); err != nil {
		return nil, err
	}
	var partitions []namedPartition
	for _, t := range m.Controller.Image().Topics() {
		if _, staging := delaymsg.Target(t.Name); staging || t.Internal || t.Restoring {
			continue
		}
		for i, p := range t.Partitions {
			partitions = append(partitions, namedPartition{Partition: store.Partition{Topic: t.ID, Index: int32(i), Raft: uint64(p.Group)}, topic: t.Name})
		}
	}
	all := make([]statemsg.Ledgers, len(partitions))
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(ledgerCalls)
	for i, at := range partitions {
		calls.Go(func() (err error) {
			all[i], err = readLedgersRPC.CallLeader(ctx, m.Host, replication.GroupID(at.Raft), Partition{at.Topic, at.Index})
			if err != nil && !m.deleted(at.Partition) {
				return kafkaerr.New(kerr.LeaderNotAvailable, "%s: %v", at, err)
			}
			return nil
		})
	}
	err := calls.Wait()
	return slices.DeleteFunc(all, func(l statemsg.Ledgers) bool { return !l.DeadLetters && len(l.Redrives) == 0 }), err
}

// serveReadLedgers needs no quorum: an older ledger can only let a letter be sent back again.
func (m *Manager) serveReadLedgers(_ context.Context, p Partition) (statemsg.Ledgers, error) {
	out := statemsg.Ledgers{Partition: statemsg.Partition{Topic: p.Topic, Index: p.Index}}
	_, replica, _, err := m.localLeader(p)
	if err != nil {
		return out, err
	}
	out.DeadLetters = receivesDeadLetters(replica)
	for _, source := range slices.Sorted(slices.Values(replica.Sources())) {
		if source < firstLedger || source >= firstSource {
			continue
		}
		l, err := decodeLedger(replica.Cursor(source))
		if err != nil {
			return out, err
		}
		exported := statemsg.Ledger{ID: uint64(source), Lineage: l.Lineage, Redriven: l.Count}
		for _, box := range l.Mailboxes {
			sent := statemsg.Mailbox{Partition: statemsg.Partition{Topic: box.Partition.Topic, Index: box.Partition.Index}}
			for _, r := range box.Sent {
				sent.Sent = append(sent.Sent, [2]int64{r.First, r.End})
			}
			exported.Mailboxes = append(exported.Mailboxes, sent)
		}
		out.Redrives = append(out.Redrives, exported)
	}
	return out, nil
}

// ImportLedgers stores ledgers in a partition that is being restored, and whose records are loaded.
func (m *Manager) ImportLedgers(ctx context.Context, in statemsg.Ledgers) error {
	at, err := m.locateRestoring(in.Partition)
	if err == nil {
		_, err = writeLedgersRPC.RetryLeader(ctx, m.Host, replication.GroupID(at.Raft), in)
	}
	return err
}

func (m *Manager) writeLedgers(ctx context.Context, replica *partition.Partition, in statemsg.Ledgers) error {
	write := func(source replication.GroupID, cursor any) error {
		feed, _, err := replica.OpenFeed(ctx, source)
		if err == nil {
			err = feed.Move(ctx, store.Encode(cursor))
		}
		if errors.Is(err, kerr.ProducerFenced) {
			return errConcurrentRedrive
		}
		return err
	}
	if in.DeadLetters {
		// Restored queues number their letters anew, so no old cursor is of use. This one, of a queue that
		// never was, shows that the partition has dead letters until a real one replaces it.
		nobody := dedupCursor{sender: sender{CreationIndex: 1}}
		if err := write(nobody.source(), nobody); err != nil {
			return err
		}
	}
	for _, imported := range in.Redrives {
		l, err := m.importLedger(ctx, in.Partition, imported)
		if err == nil {
			err = write(replication.GroupID(imported.ID), l)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) importLedger(ctx context.Context, p statemsg.Partition, in statemsg.Ledger) (l ledger, err error) {
	if source := replication.GroupID(in.ID); source < firstLedger || source >= firstSource || in.Redriven < 0 {
		return l, errMalformed("a ledger whose id or count is out of range")
	}
	for _, box := range in.Mailboxes {
		from, err := m.locate(Partition{box.Topic, box.Index})
		if err != nil {
			continue // it has been deleted, with its letters
		}
		mailbox := l.mailbox(from.Partition)
		for _, r := range box.Sent {
			if r[0] < 0 || r[0] >= r[1] {
				return l, errMalformed("a ledger with an empty range")
			}
			mailbox.Sent = mailbox.Sent.With(queuemsg.Range{First: r[0], End: r[1]})
		}
	}
	if in.Queue == "" {
		return l, nil
	}
	incarnation, err := m.incarnation(ctx, string(in.Queue))
	if err != nil {
		return l, err
	}
	states, err := m.summarize(ctx, string(in.Queue), incarnation)
	for _, s := range states {
		if s.Partition.Topic == p.Topic && s.Partition.Index == p.Index {
			l.redriven = redriven{s.Lineage, in.Redriven}
		}
	}
	return l, err
}
