package replication

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// ErrFenced is ErrRemoved for a broker that was given up as lost. Its folder may hold entries
// that the cluster lacks.
var ErrFenced = fmt.Errorf("%w as lost", ErrRemoved)

// Fence removes brokers without the controller. Like any that were removed, they are cut off,
// and stop when they next greet this one.
func (h *Host) Fence(lost []int32) error {
	m := h.identity.Load().Members
	// Version 0 would have to match the flags.
	fenced := Members{Version: max(m.Version, 1), Addrs: maps.Clone(m.Addrs), Removed: slices.Concat(m.Removed, lost), Lost: lost}
	for _, node := range lost {
		delete(fenced.Addrs, node)
	}
	if err := h.SetMembers(fenced); err != nil {
		return err
	}
	if slices.ContainsFunc(lost, h.identity.Load().Members.has) {
		return errors.New("the list of brokers has changed meanwhile")
	}
	return nil
}

// Answering returns those of the members that are up. It calls on those that seem down,
// since this broker may have only just started.
func (h *Host) Answering(ctx context.Context, nodes []int32) (up []int32) {
	ctx, cancel := context.WithTimeout(ctx, greetingPause)
	defer cancel()
	ours, answers := h.greeting(), make([]bool, len(nodes))
	var calls sync.WaitGroup
	for i, node := range nodes {
		if answers[i] = h.Alive(node); !answers[i] && ours.Members.has(node) {
			calls.Go(func() {
				theirs, err := h.greet(ctx, node, ours.Members.Addrs[node], ours)
				answers[i] = err == nil && theirs.Node == node && theirs.Cluster == ours.Cluster
			})
		}
	}
	calls.Wait()
	for i, node := range nodes {
		if answers[i] {
			up = append(up, node)
		}
	}
	return up
}
