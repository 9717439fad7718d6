package replication

import (
	"errors"
	"fmt"
	"slices"

	"github.com/raftwood/raftwood/log"
)

// configuration is a group's Raft configuration. It takes effect on a replica as soon as it is in that
// replica's log. It is immutable.
type configuration struct {
	configurationHeader
	voters   []int32 // in order of preference for leadership
	learners []int32 // receive the log, and count for no quorum
}

// configurationHeader precedes the voters and the learners, each a count and the ids.
type configurationHeader struct {
	// Index is that of the entry that holds the configuration.
	Index uint64
	// Epoch is that of the Placement that the group is moving to, and CompletedEpoch that of the last one
	// it reached.
	Epoch, CompletedEpoch uint64
	// Paired says that there are two voters, and that neither can be elected or commit anything without
	// the other. Counting the voters does not show that, since a replica may have missed a change. So
	// Paired is set only once no other configuration can come back into force, and a committed entry
	// clears it before the voters change.
	Paired bool
}

func bootstrapConfiguration(voters []int32) *configuration {
	return &configuration{configurationHeader: configurationHeader{Index: bootstrapIndex, Paired: len(voters) == 2}, voters: voters}
}

func (c *configuration) isVoter(node int32) bool { return slices.Contains(c.voters, node) }

func (c *configuration) isMember(node int32) bool {
	return c.isVoter(node) || slices.Contains(c.learners, node)
}

func (c *configuration) members() []int32 { return slices.Concat(c.voters, c.learners) }

func (c *configuration) majority() int { return len(c.voters)/2 + 1 }

// hasQuorum reports whether up holds for a majority of the voters.
func (c *configuration) hasQuorum(up func(node int32) bool) bool {
	missing := c.majority()
	for _, node := range c.voters {
		if missing > 0 && up(node) {
			missing--
		}
	}
	return missing == 0
}

func without(nodes []int32, node int32) []int32 {
	return slices.DeleteFunc(slices.Clone(nodes), func(other int32) bool { return other == node })
}

func (c *configuration) encode(to []byte) []byte {
	to = pack(to, &c.configurationHeader)
	for _, nodes := range [][]int32{c.voters, c.learners} {
		to = pack(pack(to, uint32(len(nodes))), nodes)
	}
	return to
}

// decodeConfiguration reads a configuration from the start of data, and returns the rest.
func decodeConfiguration(data []byte) (*configuration, []byte, error) {
	c := new(configuration)
	whole := data
	data, err := unpack(data, &c.configurationHeader)
	// Paired is the header's last byte, and unpack would accept any value there.
	if err == nil && whole[len(whole)-len(data)-1] > 1 {
		err = errors.New("its paired flag is neither 0 nor 1")
	}
	for _, nodes := range []*[]int32{&c.voters, &c.learners} {
		var count uint32
		if err == nil {
			data, err = unpack(data, &count)
		}
		if err == nil {
			*nodes, data, err = unpackSlice[int32](data, count)
		}
	}
	if err == nil {
		err = checkMembers(c.voters, c.learners)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("configuration: %w", err)
	}
	return c, data, nil
}

func checkMembers(voters, others []int32) error {
	if len(voters) == 0 {
		return errors.New("there is no voter")
	}
	all := slices.Concat(voters, others)
	if slices.Sort(all); len(slices.Compact(all)) < len(voters)+len(others) {
		return fmt.Errorf("a broker is named twice in %v", slices.Concat(voters, others))
	}
	return nil
}

// configurationIn decodes an entry of kindConfiguration.
func configurationIn(e log.Entry) (*configuration, error) {
	c, rest, err := decodeConfiguration(e.Data)
	if err == nil && (len(rest) > 0 || c.Index != e.Index) {
		err = errors.New("its configuration is out of place")
	}
	if err != nil {
		return nil, fmt.Errorf("entry %d: %w: %w", e.Index, err, log.ErrDamaged)
	}
	return c, nil
}
