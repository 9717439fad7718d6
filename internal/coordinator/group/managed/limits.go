package managed

import (
	"regexp/syntax"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

const (
	SessionTimeout    = 45 * time.Second
	HeartbeatInterval = time.Second
	// reconcilingInterval is the heartbeat interval of a member that has not reached its target.
	reconcilingInterval = 200 * time.Millisecond
	maxAssignmentDelay  = 2 * time.Second // between one set of targets and the next

	MaxMembers    = 5000
	MaxIDBytes    = 512    // a member id
	MaxNameBytes  = 255    // an instance id, a rack or a topic
	MaxTopics     = 10_000 // named by one member
	MaxPatterns   = 100    // different ones in a group
	MaxPattern    = 16_000 // bytes as written, and terms once repeats are spelled out
	MaxGroupBytes = 8 << 20
)

// What a member, a topic's name and a partition cost beyond their own bytes.
const (
	memberOverhead = 512
	nameOverhead   = 16
	topicOverhead  = 48
	targetBytes    = 20
	grantBytes     = 60
)

func (p *Profile) size() int {
	size := memberOverhead + len(p.ID) + len(p.InstanceID) + len(p.RackID) + len(p.ClientID) + len(p.ClientHost) + len(p.Pattern)
	size += len(p.Classic.Protocol)
	for _, name := range p.Topics {
		size += nameOverhead + len(name)
	}
	return size
}

func (m *Member) size() int {
	return m.Profile.size() + targetBytes*len(m.Target) + grantBytes*len(m.Grants)
}

func (v *view) size() int {
	if v == nil {
		return 0
	}
	size := topicOverhead * len(v.topics)
	for _, names := range v.matches {
		size += nameOverhead * len(names)
	}
	return size
}

func invalid(format string, args ...any) error {
	return kafkaerr.New(kerr.InvalidRequest, format, args...)
}

// Check refuses a heartbeat that no group of the kind could take.
func (r *Request) Check(kind Kind) error {
	tooLong := func(name string) bool { return len(name) > MaxNameBytes }
	switch {
	case r.MemberID == "":
		return invalid("the member id is empty")
	case len(r.MemberID) > MaxIDBytes:
		return invalid("the member id is over %d bytes", MaxIDBytes)
	case tooLong(r.InstanceID) || r.RackID != nil && tooLong(*r.RackID) || slices.ContainsFunc(r.Topics, tooLong):
		return invalid("an instance id, rack or topic is over %d bytes", MaxNameBytes)
	case len(r.Topics) > MaxTopics:
		return invalid("a member names %d topics; the limit is %d", len(r.Topics), MaxTopics)
	case r.Epoch < AwayEpoch || r.Epoch == AwayEpoch && r.InstanceID == "":
		return invalid("member epoch %d is invalid: the least is -1, or -2 with an instance id", r.Epoch)
	case r.Assignor != nil && consumerAssignors[*r.Assignor] == nil:
		return kafkaerr.New(kerr.UnsupportedAssignor, "there is no assignor %q; there are uniform and range", *r.Assignor)
	}
	if r.Epoch == JoinEpoch {
		if err := r.checkJoin(kind); err != nil {
			return err
		}
	}
	if r.Pattern != nil {
		return checkPattern(*r.Pattern)
	}
	return nil
}

func (r *Request) checkJoin(kind Kind) error {
	switch {
	case r.Topics == nil && r.Pattern == nil, kind == Share && len(r.Topics) == 0:
		return invalid("a member that joins must subscribe to topics")
	case kind == Share:
		return nil
	case r.RebalanceTimeout == nil:
		return invalid("a member that joins must give a rebalance timeout")
	case r.Owned == nil || len(*r.Owned) > 0:
		return invalid("a member that joins must give an empty list of partitions")
	}
	return nil
}

var errLargePattern = kafkaerr.New(kerr.InvalidRegularExpression, "the pattern is over %d bytes, or as many terms with its repeats spelled out", MaxPattern)

func checkPattern(pattern string) error {
	if len(pattern) > MaxPattern {
		return errLargePattern
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return kafkaerr.New(kerr.InvalidRegularExpression, "%v", err)
	}
	if terms(parsed) > MaxPattern {
		return errLargePattern
	}
	return nil
}

// terms is about the size that an expression would compile to.
func terms(re *syntax.Regexp) int {
	count := 0
	for _, sub := range re.Sub {
		count += terms(sub)
	}
	switch re.Op {
	case syntax.OpLiteral:
		return len(re.Rune)
	case syntax.OpRepeat:
		return count * max(re.Min, re.Max, 1)
	default:
		return max(count, 1)
	}
}

// checkGrowth fails if the limits leave no room for m's new profile, or for a new member if m is
// nil. The partitions that a subscription brings are not known yet, so they count only in later
// checks.
func (g *Group) checkGrowth(m *member, profile Profile, room int) error {
	growth := profile.size()
	if m != nil {
		growth -= m.Profile.size()
	}
	switch {
	case m == nil && len(g.members) >= MaxMembers:
		return kafkaerr.New(kerr.GroupMaxSizeReached, "the group has %d members, which is the limit", MaxMembers)
	case profile.Pattern != "" && g.patterns[profile.Pattern] == 0 && len(g.patterns) >= MaxPatterns:
		return kafkaerr.New(kerr.GroupMaxSizeReached, "the group has %d different patterns, which is the limit", MaxPatterns)
	case growth <= 0:
		return nil
	case g.Bytes()+growth > MaxGroupBytes:
		return kafkaerr.New(kerr.GroupMaxSizeReached, "the group's members would take %d bytes; the limit is %d", g.Bytes()+growth, MaxGroupBytes)
	case growth > room:
		return kafkaerr.New(kerr.PolicyViolation, "the coordinator has reached its memory limit for group members")
	}
	return nil
}
