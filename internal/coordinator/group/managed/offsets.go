package managed

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/coordinator/group/assign"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

var errStale = kafkaerr.New(kerr.StaleMemberEpoch, "the member is in another epoch")

func (m *Member) errStale() error {
	if m.IsClassic() {
		return errGeneration
	}
	return errStale
}

// NeedsEpochs reports whether a member exists and speaks the consumer protocol.
func (g *Group) NeedsEpochs(memberID string) bool {
	m := g.members[memberID]
	return m != nil && !m.IsClassic()
}

// AllowCommit reports whether a member may commit offsets. A negative epoch commits from outside
// the group, which only an empty group allows. An earlier epoch is accepted for partitions that
// the member has held ever since (KIP-1251), so that another member's arrival does not fail a
// transaction. A member that is revoking gets the same check in its present epoch, since it may
// already have released some partitions.
func (g *Group) AllowCommit(memberID string, epoch int32, partitions []assign.Partition) error {
	m := g.members[memberID]
	switch {
	case epoch < 0 && len(g.members) == 0:
		return nil
	case m == nil:
		return errUnknownMember
	case m.Away || epoch > m.Epoch:
		return m.errStale()
	case epoch == m.Epoch && !m.revoking():
		return nil
	}
	for _, p := range partitions {
		if grant, held := m.grant(p); !held || grant.Since > epoch {
			return m.errStale()
		}
	}
	return nil
}

// AllowFetch reports whether a member may read the group's offsets.
func (g *Group) AllowFetch(memberID string, epoch int32) error {
	switch m := g.members[memberID]; {
	case m == nil:
		return errUnknownMember
	case m.Away || epoch != m.Epoch:
		return errStale
	}
	return nil
}
