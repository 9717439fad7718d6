package classic

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	MinSessionTimeout = 100 * time.Millisecond
	MaxSessionTimeout = time.Hour

	MaxMembers = 5000
	maxPending = 5000 // member ids handed out and not yet used

	maxNameBytes = 255 // an instance id, a protocol type or a protocol name
	maxProtocols = 32  // offered by one member

	MaxMetadataBytes   = 1 << 20 // of one member, over all its protocols
	maxAssignmentBytes = 1 << 20 // of one member
	maxGroupBytes      = 8 << 20 // all members with their metadata and assignments
)

// newMemberTimeout is how long a new member's first JoinGroup may wait for the rebalance. Its
// client may be gone, and it has no session yet that could time out.
const newMemberTimeout = 5 * time.Minute

// A group that was empty waits for more members for at most so many initial delays, and so long.
const (
	maxInitialDelays = 10
	maxGathering     = time.Minute
)

// What a member, a protocol and a pending id cost beyond their own bytes.
const (
	memberOverhead   = 384
	protocolOverhead = 96
	pendingOverhead  = 96
)

// CheckLimits refuses a join that no group could take.
func (r *JoinRequest) CheckLimits() error {
	switch {
	case r.SessionTimeout < MinSessionTimeout || r.SessionTimeout > MaxSessionTimeout:
		return kafkaerr.New(kerr.InvalidSessionTimeout, "a session timeout of %v is outside %v to %v",
			r.SessionTimeout, MinSessionTimeout, MaxSessionTimeout)
	case len(r.InstanceID) > maxNameBytes || len(r.ProtocolType) > maxNameBytes:
		return kafkaerr.New(kerr.InvalidRequest, "an instance id or protocol type is over %d bytes", maxNameBytes)
	case len(r.Protocols) > maxProtocols:
		return kafkaerr.New(kerr.InvalidRequest, "a member offers %d protocols; the limit is %d", len(r.Protocols), maxProtocols)
	}
	metadata := 0
	for _, p := range r.Protocols {
		if len(p.Name) > maxNameBytes {
			return kafkaerr.New(kerr.InvalidRequest, "a protocol name is over %d bytes", maxNameBytes)
		}
		metadata += len(p.Metadata)
	}
	if metadata > MaxMetadataBytes {
		return kafkaerr.New(kerr.MessageTooLarge, "a member has %d bytes of metadata; the limit is %d", metadata, MaxMetadataBytes)
	}
	return nil
}

// checkGrowth refuses to let the group pass its own limit, or let Bytes rise
// by more than room.
func (g *Group) checkGrowth(growth, room int) error {
	switch size := g.bytes + growth; {
	case size <= g.Bytes():
		return nil
	case size > maxGroupBytes:
		return kafkaerr.New(kerr.GroupMaxSizeReached, "the group's members would take %d bytes; the limit is %d", size, maxGroupBytes)
	case size > g.Bytes()+room:
		return kafkaerr.New(kerr.PolicyViolation, "the coordinator has reached its memory limit for group members")
	}
	return nil
}
