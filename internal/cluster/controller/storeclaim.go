package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/replication"
)

// maxFormerOwners limits StoreClaim.Kept. The objects of an owner that is dropped are kept for ever.
const maxFormerOwners = 256

// Claim names an object by which the cluster recognises its object store, and notices copies of
// itself. Package tiering has the protocol.
type Claim struct {
	Owner  uint64 `json:"owner"`  // is part of the key of every upload
	Serial uint64 `json:"serial"` // rises with each claim
	Token  string `json:"token"`  // random
	// Groups is the first group id that had not been issued when the claim was made.
	Groups replication.GroupID `json:"groups"`
}

// Covers reports whether t was created before the claim was made.
func (c Claim) Covers(t *Topic) bool { return t.Partitions[0].Group < c.Groups }

// StoreClaim is the cluster's hold on its object store.
type StoreClaim struct {
	Version uint64 `json:"version"` // rises with every change
	// Held is in the store, and Next is being put there. Either may be zero.
	Held Claim `json:"held,omitzero"`
	Next Claim `json:"next,omitzero"`
	// Shared says that another copy of the cluster may refer to the objects of Held's owner.
	Shared bool `json:"shared,omitempty"`
	// Kept and Reclaimed are the former owners. The objects of the first are never removed.
	Kept      []uint64 `json:"kept,omitempty"`
	Reclaimed []uint64 `json:"reclaimed,omitempty"`
}

// StoreClaim returns the cluster's hold on its object store.
func (img *Image) StoreClaim() StoreClaim { return img.storeClaim }

// ClaimStep is what a ClaimStore does.
type ClaimStep string

const (
	// ClaimAfresh gives up the store that was claimed, if any, and proposes a claim of Owner.
	ClaimAfresh ClaimStep = "afresh"
	// ClaimRenew proposes a claim of the same owner.
	ClaimRenew ClaimStep = "renew"
	// ClaimFork marks the present owner as shared, and proposes a claim of Owner.
	ClaimFork ClaimStep = "fork"
	// ClaimHold records that the proposed claim is in the store.
	ClaimHold ClaimStep = "hold"
	// ClaimReclaim is the operator's word that no other copy of the cluster needs the kept objects.
	// It ignores Version.
	ClaimReclaim ClaimStep = "reclaim"
)

// ClaimStore changes the StoreClaim, provided that it is still at Version.
type ClaimStore struct {
	Step    ClaimStep `json:"step"`
	Version uint64    `json:"version,omitempty"`
	Owner   uint64    `json:"owner,omitempty"`
	Token   string    `json:"token,omitempty"`
}

// NeedsClaimedStore reports whether any topic may have records in the store that was claimed.
func (img *Image) NeedsClaimedStore() bool {
	for _, t := range img.topics {
		if t.Tiered && img.storeClaim.Held.Covers(t) {
			return true
		}
	}
	return false
}

func (p *planner) claimStore(op *ClaimStore) ([]change, error) {
	s := p.draft.storeClaim
	proposed := Claim{Owner: op.Owner, Serial: max(s.Held.Serial, s.Next.Serial) + 1, Token: op.Token, Groups: p.draft.nextGroup}
	switch {
	case op.Step == ClaimReclaim && s.Shared:
		return nil, kafkaerr.New(kerr.InvalidRequest, "the cluster has yet to record in the object store that it was copied or restored: try again once the brokers reach the store")
	case op.Step == ClaimReclaim && len(s.Kept) == 0:
		return nil, nil
	case op.Step == ClaimReclaim:
		s.Kept, s.Reclaimed = nil, slices.Concat(s.Reclaimed, s.Kept)
	case op.Version != s.Version:
		return nil, kafkaerr.New(kerr.InvalidUpdateVersion, "another broker has changed the claim on the object store")
	case op.Step == ClaimAfresh && !p.draft.NeedsClaimedStore():
		s = StoreClaim{Version: s.Version, Next: proposed}
	case op.Step == ClaimRenew && s.Next == Claim{} && !s.Shared:
		proposed.Owner = s.Held.Owner
		s.Next = proposed
	case op.Step == ClaimFork:
		s.Next, s.Shared = proposed, true
	case op.Step == ClaimHold && s.Next != Claim{}:
		s = s.holdingNext()
	default:
		return nil, kafkaerr.New(kerr.InvalidUpdateVersion, "the claim on the object store does not allow the step %q", op.Step)
	}
	s.Version++
	return []change{{Kind: claimStore, StoreClaim: &s}}, nil
}

func (s StoreClaim) holdingNext() StoreClaim {
	if s.Shared {
		kept := slices.Concat(s.Kept, s.Reclaimed, []uint64{s.Held.Owner})
		s.Kept, s.Reclaimed = kept[max(0, len(kept)-maxFormerOwners):], nil
	}
	s.Held, s.Next, s.Shared = s.Next, Claim{}, false
	return s
}

// doubted returns s as it is after a restore or a recovery. The original cluster may still run, and
// this one may have forgotten records whose only copy is in the store.
func (s StoreClaim) doubted() StoreClaim {
	if s.Version > 0 {
		s.Version, s.Next, s.Shared = s.Version+1, Claim{}, s.Held != Claim{}
	}
	return s
}
