// Package replication hosts many Raft groups on one broker, each with a
// segmented log as its Raft log, over one shared transport.
//
// The hashicorp/raft library decides who wins a vote, which entries match and
// what is committed. It sees indexes and terms only: payloads go from the
// proposer to the log, and from the log's mapping to the socket. Its timers
// are set never to fire. A failure detector per pair of brokers starts
// elections instead, so an idle group costs no traffic. raftadapter.go is the
// only code that uses the library, and lists what it assumes of it.
//
// Raft's writes to the log and to its term and vote are not synced when it
// makes them. The transport syncs them before anything that depends on them
// leaves the broker or is counted.
//
// # Terms
//
// A [Host] has a [Group] for each Raft group on the broker. A Group runs one replica at a
// time. While that leads it has a leaderTerm, and while it serves, a [LeaderSession].
//
//   - A claim is a broker's announcement that it leads a group.
//   - A checkpoint is the state machine's stored state. A snapshot is what a follower gets
//     when appends cannot catch it up: the leader's log, and then a checkpoint.
//   - An empty replica has no data, and answers no vote or append until it has a snapshot.
//   - An unclean replica has data, but may lack entries that it once acknowledged.
//   - A replica is set aside when its folder is renamed for the operator. It is then empty.
//
// # Lock order
//
// A goroutine that holds a lock may take only those on later lines.
//
//  1. Group.lifecycle
//  2. replica.rewriting, replica.verifying, replica.receiving, leaderTerm.quorumChange
//  3. replica.saving
//  4. replica.applying, which is held for all calls of the [StateMachine]
//  5. membership.mu, folderHistory.mu, clusterClock.reading, writeCache.mu, boltLog.writing
//  6. hardState.flushing
//  7. batcher.writing
//  8. boltFile.mu
//  9. reserve.mu, diskSpace.mu, LeaderSession.mu
//  10. claims.mu
//  11. all others, which guard only memory
//
// Raft's main goroutine takes locks from line 5 on, so their holders must not wait for it. A lock
// that is held across disk or network I/O comes from package iolock.
//
// This package is not supported API, and may change in any release. Programs
// should use package broker and the SDK.
package replication

import "errors"

// What a failed operation tells its caller.
var (
	// ErrNotLeader means that the proposal was certainly not written.
	ErrNotLeader = errors.New("this replica is not the leader")
	// ErrUnknown means that the proposal may yet commit.
	ErrUnknown = errors.New("the outcome of the write is unknown")
	// ErrStorage means that the disk refused the proposal: it was not written.
	ErrStorage = errors.New("the disk refused the write")
	// ErrBusy means that nothing was done, and that a later try may succeed.
	ErrBusy = errors.New("the replica is busy")
)

var errHostClosed = errors.New("the host is closed")

// ErrUnknownEntry is wrapped by a state machine's result for an entry that it
// cannot read. To skip the entry would set this replica apart from the others, so
// it stops before the entry and keeps its data, for a release that can go on.
var ErrUnknownEntry = errors.New("this release does not know the entry")
