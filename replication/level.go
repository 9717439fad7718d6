package replication

import (
	"context"
	"fmt"

	"github.com/raftwood/raftwood/internal/base/formats"
)

// levelService answers with the newest feature level that a broker supports. A
// broker of level 1 does not serve it.
const levelService = "replication.level"

func (m *membership) setFeatureLevel(level formats.Level) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	id := *m.identity.Load()
	if level <= id.featureLevel() {
		return nil
	}
	id.Level = level
	if err := m.storeIdentity(&id); err != nil {
		return fmt.Errorf("cannot store the feature level: %w", err)
	}
	m.identity.Store(&id)
	return nil
}

func (id *identity) featureLevel() formats.Level { return max(id.Level, formats.Level1) }

// checkLevel refuses a broker that supports less than the cluster uses.
func (id *identity) checkLevel(supported formats.Level) error {
	if supported = max(supported, formats.Level1); supported < id.featureLevel() {
		return fmt.Errorf("the cluster is at feature level %d, and this broker's release supports only level %d: upgrade it", id.Level, supported)
	}
	return nil
}

func (m *membership) featureLevel() formats.Level { return m.identity.Load().featureLevel() }

func (m *membership) serveLevel(context.Context, int32, []byte) ([]byte, error) {
	return pack(nil, m.cfg.MaxLevel), nil
}

// SetFeatureLevel stores the cluster's level, unless it has one as high. From then
// on, a release that does not support the level refuses the data folder.
func (h *Host) SetFeatureLevel(level formats.Level) error { return h.members.setFeatureLevel(level) }

// FeatureLevel returns a level that the cluster has reached. It survives a restart.
// A new cluster starts at the newest level that all of its founders support.
func (h *Host) FeatureLevel() formats.Level { return h.members.featureLevel() }

// SupportedLevel asks a broker, this one included, for the newest level that it
// supports. An error means that it is down, or that it supports level 1 only.
func (h *Host) SupportedLevel(ctx context.Context, node int32) (level formats.Level, err error) {
	reply, err := h.Call(ctx, node, levelService, nil)
	if err == nil {
		_, err = unpack(reply, &level)
	}
	return level, err
}
