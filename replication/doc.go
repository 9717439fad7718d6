// Package replication hosts many Raft groups on one broker, each with a
// segmented log as its Raft log, over one shared transport.
//
// The hashicorp/raft library decides who wins a vote, which entries match and
// what is committed. It sees indexes and terms only: payloads go from the
// proposer to the log, and from the log's mapping to the socket. Its timers
// are set never to fire. A failure detector per pair of brokers starts
// elections instead, so an idle group costs no traffic.
//
// Raft's writes to the log and to its term and vote are not synced when it
// makes them. The transport syncs them before anything that depends on them
// leaves the broker or is counted.
//
// This package is not supported API, and may change in any release. Programs
// should use package broker and the SDK.
package replication

import "errors"

// What a failed proposal or call tells its caller.
var (
	// ErrNotLeader means that the proposal was certainly not written.
	ErrNotLeader = errors.New("this replica is not the leader")
	// ErrUnknown means that the proposal may yet commit.
	ErrUnknown = errors.New("the outcome of the write is unknown")
	// ErrStorage means that the disk refused the proposal: it was not written.
	ErrStorage = errors.New("the disk refused the write")
	// ErrUnreachable means that the call was never sent.
	ErrUnreachable = errors.New("the broker is unreachable")
	// ErrBusy means that nothing was done, and that a later try may succeed.
	ErrBusy = errors.New("the replica is busy")
)

var errHostClosed = errors.New("the host is closed")

// ErrUnknownEntry is wrapped by a state machine's result for an entry that it
// cannot read. To skip the entry would set this replica apart from the others, so
// it stops before the entry and keeps its data, for a release that can go on.
var ErrUnknownEntry = errors.New("this release does not know the entry")
