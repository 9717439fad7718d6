package replication

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// ErrFenced is ErrRemoved for a broker that was given up as lost. Its folder may hold entries
// that the cluster lacks.
var ErrFenced = fmt.Errorf("%w as lost", ErrRemoved)

func (m *membership) answering(ctx context.Context, nodes []int32) (up []int32) {
	ctx, cancel := context.WithTimeout(ctx, greetingPause)
	defer cancel()
	ours := m.greeting()
	answers := maps.Collect(askAll(ctx, nodes, func(ctx context.Context, node int32) bool {
		if alive := m.mesh.Alive(node); alive || !ours.Members.has(node) {
			return alive
		}
		theirs, err := m.greet(ctx, node, ours.Members.Addrs[node], ours)
		return err == nil && theirs.Node == node && theirs.Cluster == ours.Cluster
	}))
	for _, node := range nodes {
		if answers[node] {
			up = append(up, node)
		}
	}
	return up
}

// Fence removes lost brokers without the controller. Like any removed broker, they are disconnected, and
// stop when they next greet this one.
func (h *Host) Fence(lost []int32) error {
	old := h.members.stored()
	// A list of version 0 would have to match Config.Peers at the next start.
	fenced := Members{Version: max(old.Version, 1), Addrs: maps.Clone(old.Addrs), Removed: slices.Concat(old.Removed, lost), Lost: lost}
	for _, node := range lost {
		delete(fenced.Addrs, node)
	}
	if err := h.SetMembers(fenced); err != nil {
		return err
	}
	if slices.ContainsFunc(lost, h.members.stored().has) {
		return errors.New("the list of brokers has changed meanwhile")
	}
	return nil
}

// Answering returns those of the given members that are up. It greets the ones that seem down, since this
// broker may have only just started.
func (h *Host) Answering(ctx context.Context, nodes []int32) (up []int32) {
	return h.members.answering(ctx, nodes)
}
