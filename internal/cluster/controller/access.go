package controller

import (
	"slices"
	"strings"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// sponsorKey is the key, among a group's settings, that records the user who last set its
// dead-letter topic. It is not a real setting, so clients can neither see nor edit it.
const sponsorKey = "sponsor"

// Policy returns the users and ACLs. Images share it until those change.
func (img *Image) Policy() *access.Policy { return img.policy }

func (p *planner) editAccess(op *access.Edit) ([]change, error) {
	edit, err := p.draft.policy.Plan(*op)
	return []change{{Kind: editAccess, Access: &edit}}, err
}

// Sponsor returns the user whose ACLs authorize the writes to a group's dead-letter topic: the one
// who set that topic. It is false if the group has no such topic, or if ACLs did not apply to that
// user.
func (img *Image) Sponsor(group string) (access.Identity, bool) {
	host, user, ok := strings.Cut(img.groups[group][sponsorKey], " ")
	if !ok {
		return access.Identity{}, false
	}
	return access.Identify(user, host), true
}

// noteSponsor records who sent op in the edited settings, if op sets the dead-letter topic.
func (op *ConfigureGroup) noteSponsor(edited topic.Overrides) {
	if !slices.ContainsFunc(op.Edits, func(e topic.Edit) bool { return e.Name == queuemsg.DeadLetters }) {
		return
	}
	delete(edited, sponsorKey)
	if op.By != nil && edited[queuemsg.DeadLetters] != "" {
		edited[sponsorKey] = op.By.Addr.String() + " " + op.By.User
	}
}
