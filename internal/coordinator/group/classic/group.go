// Package classic is the membership logic of Kafka's classic group protocol:
// JoinGroup, SyncGroup, Heartbeat and LeaveGroup. It does no I/O and reads no
// clock. Requests and the time go in, and [Actions] come out.
package classic

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// State is a group's place in the rebalance cycle, under Kafka's name for it.
type State string

const (
	Empty               State = "Empty"
	PreparingRebalance  State = "PreparingRebalance"  // waiting for members to join
	CompletingRebalance State = "CompletingRebalance" // waiting for the assignment
	Stable              State = "Stable"
	Dead                State = "Dead" // describes a group that does not exist
)

// Ticket names a join or sync until its reply comes out. It is never zero.
type Ticket uint64

// Actions is what the owner of a Group must do.
type Actions struct {
	Joins []JoinReply
	Syncs []SyncReply
	// Saves are to be stored in order, and each reported with [Group.Saved].
	Saves []Save
	// Rebalances gives the reason for each rebalance that began.
	Rebalances []string
}

// Identity is how a request names its member.
type Identity struct {
	MemberID   string
	InstanceID string // empty unless the member is static
}

// Group is one group's membership. It is not safe for concurrent use. After any call, the owner
// must carry out the actions from [Group.Drain], and call Tick at [Group.Wake].
type Group struct {
	state        State
	generation   int32
	protocolType string
	protocol     string
	leader       string

	members   map[string]*member
	instances map[string]*member   // the static members, by instance id
	pending   map[string]time.Time // ids handed out but not yet used, and when they lapse
	support   map[string]int       // how many members offer each protocol
	admitted  uint64               // members ever added
	joined    int                  // members with a parked join
	bytes     int

	// deadline ends the wait for joins, or after that the wait for syncs.
	deadline time.Time
	wake     time.Time
	// A group that was empty gathers members until gatherUntil, which each new one moves, but never
	// past gatherLimit. gatherUntil is zero at all other times.
	gatherUntil, gatherLimit time.Time

	saves            uint64 // the number of the latest Save
	savedBytes       int    // the group's size at that Save
	assignmentSave   uint64 // the Save that makes this generation stable; 0 before the leader syncs
	unsavedInstances bool   // a static member has an id that no Save holds
	held             []heldJoin

	actions Actions
}

// newGroup returns an empty group.
func newGroup() *Group {
	return &Group{
		state:     Empty,
		members:   map[string]*member{},
		instances: map[string]*member{},
		pending:   map[string]time.Time{},
		support:   map[string]int{},
	}
}

// Drain returns the actions that have built up since the last call.
func (g *Group) Drain() Actions {
	actions := g.actions
	g.actions = Actions{}
	return actions
}

func (g *Group) State() State         { return g.state }
func (g *Group) ProtocolType() string { return g.protocolType }

// Idle reports whether the group holds nothing beyond its last Save.
func (g *Group) Idle() bool {
	return g.state == Empty && len(g.pending) == 0 && len(g.held) == 0
}

// Bytes estimates the memory that the group takes, or that its last Save takes
// if that is more.
func (g *Group) Bytes() int { return max(g.bytes, g.savedBytes) }

// Reset makes an Empty group forget its past, for when it is deleted.
func (g *Group) Reset() {
	for id := range g.pending {
		g.dropPending(id)
	}
	g.generation, g.protocolType = 0, ""
}

// Heartbeat renews a member's session, and tells it if it must join again.
func (g *Group) Heartbeat(now time.Time, who Identity, generation int32) error {
	m, err := g.current(who, generation)
	if err != nil {
		return err
	}
	g.renew(now, m)
	if g.state == PreparingRebalance {
		return errRebalancing
	}
	return nil
}

// AllowCommit reports whether who may commit offsets now. A negative
// generation commits from outside the group, which only an Empty one allows.
func (g *Group) AllowCommit(now time.Time, who Identity, generation int32) error {
	if generation < 0 && g.state == Empty {
		return nil
	}
	m, err := g.current(who, generation)
	if err != nil {
		return err
	}
	if g.state == CompletingRebalance {
		return errRebalancing
	}
	g.renew(now, m)
	return nil
}

// AllowStage is AllowCommit for offsets in a transaction. Those are taken
// during a rebalance too, and from a producer that names no member.
func (g *Group) AllowStage(who Identity, generation int32) error {
	if generation < 0 && (g.state == Empty || who == Identity{}) {
		return nil
	}
	_, err := g.current(who, generation)
	return err
}

var (
	errRebalancing   = kafkaerr.New(kerr.RebalanceInProgress, "the group is rebalancing")
	errUnknownMember = kafkaerr.New(kerr.UnknownMemberID, "the group has no such member")
	errFenced        = kafkaerr.New(kerr.FencedInstanceID, "another member has taken this instance id")
	errGeneration    = kafkaerr.New(kerr.IllegalGeneration, "the group is in another generation")
	errProtocol      = kafkaerr.New(kerr.InconsistentGroupProtocol, "the member shares no protocol with the group")
)

func (g *Group) find(who Identity) (*member, error) {
	m := g.members[who.MemberID]
	if who.InstanceID != "" {
		m = g.instances[who.InstanceID]
	}
	switch {
	case m == nil:
		return nil, errUnknownMember
	case m.MemberID != who.MemberID:
		return nil, errFenced
	}
	return m, nil
}

// current finds a member that claims to be in the present generation.
func (g *Group) current(who Identity, generation int32) (*member, error) {
	m, err := g.find(who)
	if err == nil && generation != g.generation {
		return nil, errGeneration
	}
	return m, err
}
