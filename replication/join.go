package replication

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/mesh"
)

// ErrRefused marks the error of a join that a retry cannot fix.
var ErrRefused = errors.New("refused")

// admissionTimeout bounds one attempt to admit a joining broker, which then asks again.
const admissionTimeout = 8 * time.Second

// contactRestartTimeout is how long a joining broker keeps trying an address that does not answer like a
// Raft port. A proxy behaves that way while the broker behind it restarts.
const contactRestartTimeout = 5 * time.Second

// JoinRequest describes a broker with an empty folder that asks to be a member.
type JoinRequest struct {
	ID int32
	// Addr is its Raft address, at which it has answered.
	Addr string
	// Folder is its Host.Folder.
	Folder string

	supports formats.Level
}

func (m *membership) answerJoiner(ctx context.Context, a JoinRequest) greeting {
	err := m.considerJoin(ctx, a)
	answer := m.greeting()
	if err != nil {
		answer.Objection, answer.Final = err.Error(), errors.Is(err, ErrRefused)
	}
	return answer
}

func (m *membership) considerJoin(ctx context.Context, a JoinRequest) error {
	if err := m.identity.Load().checkLevel(a.supports); err != nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	members := m.list()
	switch addr := members.Addrs[a.ID]; {
	case slices.Contains(members.Removed, a.ID):
		return nil // it learns of its removal from the list in our answer
	case a.ID < 0 || !isReachable(a.Addr):
		return fmt.Errorf("%w: a broker cannot have the id %d and the Raft address %q", ErrRefused, a.ID, a.Addr)
	case addr == a.Addr && a.ID != m.cfg.ID:
		return nil
	case m.mesh.Alive(a.ID):
		return fmt.Errorf("%w: the id %d belongs to the running broker at %s", ErrRefused, a.ID, addr)
	}
	if _, err := m.greet(ctx, a.ID, a.Addr, m.greeting()); err != nil {
		return fmt.Errorf("broker %d cannot reach this broker at %s: %w", m.cfg.ID, a.Addr, err)
	}
	admit := m.admit.Load()
	if admit == nil {
		return fmt.Errorf("broker %d is still starting", m.cfg.ID)
	}
	ctx, cancel := context.WithTimeout(ctx, timeoutOn(m.mesh, admissionTimeout, 6))
	defer cancel()
	return (*admit)(ctx, a)
}

// joiner is the joining broker's side of a join.
type joiner struct {
	*membership
	// notRaftSince is when the contact began to answer with something other than our protocol.
	notRaftSince time.Time
}

func (a *joiner) try(ctx context.Context) (*identity, error) {
	if !isReachable(a.cfg.Advertise) {
		return nil, fmt.Errorf("%w: the Raft address %s names no host that the other brokers could connect to", ErrRefused, a.cfg.Advertise)
	}
	// Members greet a member that is down. So one that lost its folder finds them even if its contact is
	// gone.
	if inviter := a.invitation.Load(); inviter != nil {
		return &inviter.identity, nil
	}
	ours := a.greeting()
	ours.Applies = true
	peer, err := a.greet(ctx, mesh.AnyNode, a.cfg.Join, ours)
	notRaft := errors.Is(err, mesh.ErrNotRaft)
	if !notRaft {
		a.notRaftSince = time.Time{}
	} else if a.notRaftSince.IsZero() {
		a.notRaftSince = time.Now()
	}
	switch {
	case notRaft && time.Since(a.notRaftSince) >= contactRestartTimeout, errors.Is(err, mesh.ErrVersion):
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	case err != nil:
		return nil, err
	case peer.Folder == ours.Folder:
		return nil, fmt.Errorf("%w: that is this broker's own address, and not a member's", ErrRefused)
	case peer.Joining:
		return nil, fmt.Errorf("%w: broker %d there is not a member of a cluster, and is trying to join one itself", ErrRefused, peer.Node)
	case peer.Cluster == uuid.Nil:
		return nil, fmt.Errorf("broker %d there is not a member of a cluster yet, and waits for its peers to found one", peer.Node)
	case peer.checkNotRemoved() != nil:
		return nil, fmt.Errorf("%w: broker %d there is not a member any more", ErrRefused, peer.Node)
	case peer.Final:
		return nil, refusal(peer.Objection)
	case peer.Objection != "":
		return nil, errors.New(peer.Objection)
	case peer.Members.Addrs[a.cfg.ID] != a.cfg.Advertise && !slices.Contains(peer.Members.Removed, a.cfg.ID):
		return nil, fmt.Errorf("broker %d does not list this broker yet", peer.Node)
	}
	if !isReachable(peer.Addr) {
		peer.Members.Addrs[peer.Node] = a.cfg.Join
	}
	return &peer.identity, nil
}

// refusal is the text of another broker's ErrRefused.
type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) Unwrap() error   { return ErrRefused }

// HandleJoins makes admit decide on the brokers that ask this one to join. A broker has joined once
// SetMembers lists it here. It asks again until then, unless the error wraps ErrRefused. admit never sees
// the id of a removed or live broker, nor a member that has come back at its own address.
func (h *Host) HandleJoins(admit func(context.Context, JoinRequest) error) {
	h.members.admit.Store(&admit)
}
