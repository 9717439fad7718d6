package node

import "github.com/raftwood/raftwood/partition/remote"

// minTierCache holds a few blocks, so that readers do not take turns for the cache.
const minTierCache = 8 << 20

// startTier comes after the store's keeper has started, and before any replica is opened.
func (n *Node) startTier(cfg remote.Config) {
	if cfg.Store = n.tiering.Store(); cfg.Store == nil {
		return
	}
	n.tier = remote.New(cfg)
	n.onClose(func() error { n.tier.Close(); return nil })
}
