package replication

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/raftwood/raftwood/internal/mesh"
	"github.com/raftwood/raftwood/log"
)

// The kinds of call between brokers. From callAppend on, the head starts with an envelope, and the reply
// is a peerStatus.
const (
	callService    uint8 = iota + 1 // a name, a zero byte and a request
	callClaims                      // the version of the callee's claims last seen
	callAppend                      // entries after Index and LogTerm, and Commit
	callVote                        // the candidate's last Index and LogTerm
	callStatus                      // asks for the status, as in a pre-vote, and gives the caller's LogTerm
	callRejoin                      // a follower that has restarted gives its Incarnation as Index, and its LogTerm
	callTimeoutNow                  // the leader tells a follower to campaign
	callDropHead                    // the leader tells a full follower its first Index
	callSetAside                    // a damaged follower asks to be set aside, and gives its Incarnation as Index
	callSnapshotBegin
	callSnapshotEntries
	callSnapshotState
	callSnapshotEnd
)

// controlTimeout is peerCalls.controlTimeout on a fast network.
const controlTimeout = 3 * time.Second

// envelope addresses a call to a group.
type envelope struct {
	Group   GroupID
	Term    uint64 // the caller's
	Index   uint64
	LogTerm uint64
	Commit  uint64
}

// presence says in what condition a broker holds a group.
type presence uint8

const (
	replicaAbsent  presence = iota // not open, or stopped by a fault
	replicaEmpty                   // has no data, and waits for a snapshot
	replicaRunning                 // a voter or a learner
)

// peerStatus is a replica's answer to a call.
type peerStatus struct {
	Presence       presence
	OK             bool // the call had its effect
	HasLeader      bool // it knows of a leader, or of an election under way
	CanLead        bool // it is healthy, and would accept leadership
	Term           uint64
	Index          uint64 // its last index, or where the caller should go on from
	LogTerm        uint64
	Incarnation    uint64 // a random id for each start of the replica
	PlacementEpoch uint64 // the epoch of the newest Placement that its broker knows

	Unclean uncleanReason
	// Commit is the last entry that it knows to be committed. Only callStatus returns it.
	Commit commitRecord
	// Recovering says that it is being re-replicated, and does not campaign.
	Recovering bool
	// Learner says that it is not a voter in its own configuration. Only callStatus returns it.
	Learner bool
}

// statusExtensionBytes covers the fields from Unclean on.
const statusExtensionBytes = 19

func (s peerStatus) isUnclean() bool  { return s.Unclean != clean }
func (s peerStatus) isRestored() bool { return s.Unclean.restored() }

// isAheadOf reports whether its log is more up to date than one that ends with the given entry.
func (s peerStatus) isAheadOf(logTerm, index uint64) bool {
	return s.LogTerm > logTerm || s.LogTerm == logTerm && s.Index > index
}

func readStatus(reply []byte, err error) (peerStatus, error) {
	var s peerStatus
	if err == nil {
		err = unpackExtended(reply, &s, statusExtensionBytes)
	}
	return s, err
}

// serve answers a peer's call.
func (h *Host) serve(ctx context.Context, from int32, m mesh.Message) ([]byte, error) {
	switch m.Kind {
	case callService:
		return h.peers.serveService(ctx, from, m.Head)
	case callClaims:
		return h.claims.serve(ctx, m.Head)
	}
	var env envelope
	rest, err := unpack(m.Head, &env)
	if err != nil {
		return nil, err
	}
	m.Head = rest
	var s peerStatus
	if g := h.groups.get(env.Group); g != nil {
		if s, err = g.serve(from, env, m); err != nil {
			return nil, err
		}
	}
	return packExtended(&s, statusExtensionBytes), nil
}

const entryHeaderBytes = 53

// appendEntryHeader encodes all of an entry but its data.
func appendEntryHeader(to []byte, e log.Entry) []byte {
	le := binary.LittleEndian
	to = le.AppendUint64(to, e.Index)
	to = le.AppendUint64(to, e.Term)
	to = le.AppendUint64(to, uint64(e.Offset))
	to = le.AppendUint64(to, uint64(e.Time))
	to = le.AppendUint64(to, uint64(e.AppendedAt))
	to = le.AppendUint32(to, uint32(e.Count))
	to = le.AppendUint32(to, e.Sum)
	to = le.AppendUint32(to, uint32(len(e.Data)))
	return append(to, e.Kind)
}

// encodeEntries adds the entries' headers to a call's head, and returns their
// data, uncopied, as its body.
func encodeEntries(head []byte, entries []log.Entry) ([]byte, [][]byte) {
	body := make([][]byte, len(entries))
	for i, e := range entries {
		head, body[i] = appendEntryHeader(head, e), e.Data
	}
	return head, body
}

// decodeEntries checks each entry's data against its checksum. The entries
// point into data.
func decodeEntries(headers, data []byte) ([]log.Entry, error) {
	if len(headers)%entryHeaderBytes != 0 {
		return nil, fmt.Errorf("%d bytes are no whole number of entry headers", len(headers))
	}
	le := binary.LittleEndian
	entries := make([]log.Entry, len(headers)/entryHeaderBytes)
	for i := range entries {
		h := headers[i*entryHeaderBytes:][:entryHeaderBytes]
		e := log.Entry{
			Index:      le.Uint64(h),
			Term:       le.Uint64(h[8:]),
			Offset:     int64(le.Uint64(h[16:])),
			Time:       int64(le.Uint64(h[24:])),
			AppendedAt: int64(le.Uint64(h[32:])),
			Count:      int32(le.Uint32(h[40:])),
			Sum:        le.Uint32(h[44:]),
			Kind:       h[52],
		}
		size := int64(le.Uint32(h[48:]))
		if size > int64(len(data)) {
			return nil, fmt.Errorf("entry %d is cut off", e.Index)
		}
		if e.Data, data = data[:size:size], data[size:]; log.Checksum(e.Data) != e.Sum {
			return nil, fmt.Errorf("entry %d has a bad checksum", e.Index)
		}
		entries[i] = e
	}
	if len(data) > 0 {
		return nil, fmt.Errorf("%d bytes follow the last entry", len(data))
	}
	return entries, nil
}
