package controller

import (
	"slices"
	"strings"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// sponsorKey keeps, among a group's settings, who last named its dead-letter
// topic. It is no setting, so clients can neither see nor edit it.
const sponsorKey = "sponsor"

// Policy returns the users and ACLs. Images share it until those change.
func (img *Image) Policy() *access.Policy { return img.policy }

func (p *planner) editAccess(op *access.Edit) ([]change, error) {
	edit, err := p.draft.policy.Plan(*op)
	return []change{{Kind: editAccess, Access: &edit}}, err
}

// Sponsor returns the user on whose authority a group's dead letters are copied.
// There is none if they go nowhere, or if no ACL applied to whoever said where.
func (img *Image) Sponsor(group string) (access.Identity, bool) {
	host, user, ok := strings.Cut(img.groups[group][sponsorKey], " ")
	if !ok {
		return access.Identity{}, false
	}
	return access.Identify(user, host), true
}

// noteSponsor updates the settings that op has led to.
func (op *ConfigureGroup) noteSponsor(edited topic.Overrides) {
	if !slices.ContainsFunc(op.Edits, func(e topic.Edit) bool { return e.Name == queuemsg.DeadLetters }) {
		return
	}
	delete(edited, sponsorKey)
	if op.By != nil && edited[queuemsg.DeadLetters] != "" {
		edited[sponsorKey] = op.By.Addr.String() + " " + op.By.User
	}
}
