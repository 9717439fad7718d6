package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/raftwood/raftwood/internal/base/notify"
)

// enterCluster makes a broker with an empty folder part of a cluster, by joining one or by founding one
// with its peers.
func (m *membership) enterCluster(ctx context.Context) error {
	const reportEvery = 10 * time.Second
	if m.identity.Load().Cluster != uuid.Nil {
		return nil
	}
	try, pause := m.tryPeers, 20*time.Millisecond
	waiting, failure := "waiting for all brokers, to found the cluster", "the cluster was not founded"
	if m.cfg.Join != "" {
		try, pause = (&joiner{membership: m}).try, 100*time.Millisecond
		waiting, failure = "waiting to join the cluster", "cannot join the cluster at "+m.cfg.Join
	}
	var obstacle error
	for report := time.Now().Add(time.Second); ; {
		cluster, err := try(ctx)
		switch {
		case err == nil:
			return m.adopt(cluster)
		case errors.Is(err, ErrRefused):
			return fmt.Errorf("%s: %w", failure, err)
		case obstacle == nil || ctx.Err() == nil:
			obstacle = err
		}
		if time.Now().After(report) {
			report = time.Now().Add(reportEvery)
			m.cfg.Logger.Info(waiting, "cause", obstacle)
		}
		if !notify.Sleep(ctx, pause, nil) {
			return fmt.Errorf("%s: %w: %w", failure, context.Cause(ctx), obstacle)
		}
	}
}

// tryPeers learns the cluster from any peer that has one. The lowest id founds a cluster only when every
// peer answers that it has none, so a broker that lost its folder never founds a second.
func (m *membership) tryPeers(ctx context.Context) (*identity, error) {
	ours, peers := m.greeting(), m.cfg.peerIDs()
	// If configured peers have left the cluster, rely on the greeting of a member that replaced them.
	if inviter := m.invitation.Load(); inviter != nil && slices.ContainsFunc(peers, func(node int32) bool {
		return slices.Contains(inviter.Members.Removed, node)
	}) {
		return &inviter.identity, nil
	}
	folders := map[int32]string{m.cfg.ID: ours.Folder}
	level := m.cfg.MaxLevel
	var obstacles []error
	for _, node := range without(peers, m.cfg.ID) {
		peer, err := m.greet(ctx, node, m.cfg.Peers[node], ours)
		switch {
		case err == nil && peer.Cluster != uuid.Nil:
			return &peer.identity, nil
		case err == nil && peer.Joining:
			err = errors.New("it is trying to join a cluster")
		}
		level = min(level, peer.Supports)
		if folders[node] = peer.Folder; err != nil {
			obstacles = append(obstacles, fmt.Errorf("broker %d at %s: %w", node, m.cfg.Peers[node], err))
		}
	}
	if len(obstacles) > 0 {
		return nil, errors.Join(obstacles...)
	}
	if m.cfg.ID != peers[0] {
		return nil, fmt.Errorf("broker %d has yet to found it", peers[0])
	}
	return &identity{Cluster: uuid.New(), Founders: folders, Members: Members{Addrs: maps.Clone(m.cfg.Peers)}, Level: level}, nil
}

// adopt makes this folder part of another broker's cluster, or of a new one.
func (m *membership) adopt(cluster *identity) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	id := *m.identity.Load()
	id.Cluster, id.Founders, id.Members, id.Level = cluster.Cluster, cluster.Founders, cluster.Members, cluster.Level
	if err := cmp.Or(id.checkNotRemoved(), id.checkLevel(m.cfg.MaxLevel)); err != nil {
		return err
	}
	if !id.Members.has(id.Node) || !m.cfg.fits(id.Members) {
		return fmt.Errorf("the peers form a cluster of brokers %v, not %v; a new broker must join it", id.Members.ids(), m.cfg.peerIDs())
	}
	if err := m.storeIdentity(&id); err != nil {
		return err
	}
	m.identity.Store(&id)
	return nil
}
