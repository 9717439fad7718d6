package delayq

import (
	"context"
	"crypto/rand"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	// maxSchedules limits the schedules of one partition.
	maxSchedules = 1000
	// admittedMillis is how long a new schedule counts towards maxSchedules without having committed.
	admittedMillis = 10_000
	// enableMillis bounds a batch's wait for the note that enables names.
	enableMillis = 2000
)

// PlaceIDs says that this is partition number index. idPartitions returns over how many of the first
// partitions ids and schedules are spread, which must never change, or an error while the cluster
// does not support them. Call PlaceIDs before the partition takes records.
func (q *Queue) PlaceIDs(index int32, idPartitions func() (int32, error)) {
	q.index, q.idPartitions = index, idPartitions
}

// checkPartition refuses a name that belongs elsewhere. Every name has one partition for good, so
// two records with one id always meet.
func (q *Queue) checkPartition(name []byte) error {
	count, err := q.idPartitions()
	if err != nil {
		return err
	}
	if home := delaymsg.PartitionOf(name, count); home != q.index {
		return invalid("%.40q belongs in partition %d, not %d: ids and schedules are placed as Java's client places keys, over the first %d partitions",
			name, home, q.index, count)
	}
	return nil
}

// admitNamed is the part of Check for a record that has an id or a schedule's name.
func (q *Queue) admitNamed(d directive, now int64) error {
	err := q.checkPartition(d.name)
	if err == nil && !q.sealed.Load().named {
		err = q.enableNames(now)
	}
	if err == nil && d.header == delaymsg.Schedule {
		err = q.admitSchedule(d.name, now)
	}
	return err
}

// enableNames commits the note after which the headers of ids and schedules have a meaning. Earlier
// records may have such headers too, since the first release stored them like any other, and all
// replicas must go on ignoring those.
func (q *Queue) enableNames(now int64) error {
	// All the records of a batch have the same now, and so share the time limit.
	ctx, cancel := context.WithTimeout(context.Background(), time.UnixMilli(now+enableMillis).Sub(q.staging.Now()))
	defer cancel()
	err := ctx.Err()
	if err == nil {
		var n note
		_, _ = rand.Read(n.salt[:]) // which never fails
		err = q.staging.Note(ctx, n.encode())
	}
	if err != nil {
		return kafkaerr.New(kerr.NotLeaderForPartition, "the partition could not prepare for ids and schedules: %v", err)
	}
	return nil
}

// admitSchedule enforces maxSchedules. It counts the declarations that are on their way too, since
// one that has been acknowledged cannot be refused when it is applied.
func (q *Queue) admitSchedule(name []byte, now int64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := q.state.names
	if n == nil {
		n = newNames(salt{})
	}
	isFull := func() bool { return len(n.schedules)+len(n.openDeclared)+len(q.admitted) >= maxSchedules }
	if len(n.openDeclared) >= maxSchedules {
		return kafkaerr.New(kerr.PolicyViolation, "open transactions hold the partition's limit of %d schedules", maxSchedules)
	} else if n.hasSchedule(string(name)) {
		return nil
	}
	if delete(q.admitted, string(name)); isFull() && now != q.prunedAt {
		maps.DeleteFunc(q.admitted, func(_ string, at int64) bool { return now-at > admittedMillis })
		q.prunedAt = now
	}
	if isFull() {
		return kafkaerr.New(kerr.PolicyViolation, "the partition holds its limit of %d schedules", maxSchedules)
	}
	q.admitted[string(name)] = now
	return nil
}

// forgetDeclared stops counting as admitted the schedules that the state now has.
func (q *Queue) forgetDeclared() {
	maps.DeleteFunc(q.admitted, func(name string, _ int64) bool { return q.state.names.hasSchedule(name) })
}

func (n *names) hasSchedule(name string) bool {
	return n != nil && n.schedules[n.digest([]byte(name), true)] != nil
}
