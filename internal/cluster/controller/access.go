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

// noteSponsor records under key who sent op, if op has an edit of this name. The dead-letter topic
// that such an edit sets is under topicKey.
func (op *ConfigureGroup) noteSponsor(edited topic.Overrides, name, topicKey, key string) {
	named := slices.ContainsFunc(op.Edits, func(e topic.Edit) bool { return e.Name == name })
	if named || edited[topicKey] == "" {
		delete(edited, key)
	}
	if named && op.By != nil && edited[topicKey] != "" {
		edited[key] = op.By.Addr.String() + " " + op.By.User
	}
}

// noteSponsors keeps a sponsor for each source's dead-letter topic. So a topic that comes back into
// force is written to with the rights of whoever named it.
func (op *ConfigureGroup) noteSponsors(stored, edited topic.Overrides) {
	if source, _ := stored.Source(queuemsg.DeadLetters); source == queuemsg.Initial && stored[sponsorKey] != "" {
		edited[topic.SourceKey(source, sponsorKey)] = stored[sponsorKey] // it may be from level 1
	}
	for _, source := range queuemsg.Sources {
		op.noteSponsor(edited, source.Name(queuemsg.DeadLetters), topic.SourceKey(source, queuemsg.DeadLetters), topic.SourceKey(source, sponsorKey))
	}
	delete(edited, sponsorKey)
	source, _ := edited.Source(queuemsg.DeadLetters)
	if sponsor, ok := edited[topic.SourceKey(source, sponsorKey)]; ok {
		edited[sponsorKey] = sponsor
	}
}
