package controller

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// AllowTiering says that this broker has an object store, so that the operations that it submits
// may turn tiered storage on.
func (c *Controller) AllowTiering() { c.hasStore.Store(true) }

// TieringInert reports whether t stored remote.storage.enable=true while that had no effect. It still
// has none, until it is set again.
func (t *Topic) TieringInert() bool { return !t.Tiered && t.Overrides[topic.RemoteStorage] == "true" }

// EffectiveOverrides returns t's overrides without an inert remote.storage.enable. They are what
// to show or to copy, since a tool that sets them again then changes nothing.
func (t *Topic) EffectiveOverrides() topic.Overrides {
	if !t.TieringInert() {
		return t.Overrides
	}
	overrides := maps.Clone(t.Overrides)
	delete(overrides, topic.RemoteStorage)
	return overrides
}

// tiered decides whether a new topic with these overrides is tiered, or one on which they turn it on.
func (p *planner) tiered(defaults topic.Defaults, overrides topic.Overrides) (bool, error) {
	if overrides[topic.RemoteStorage] != "true" {
		return false, nil
	}
	if err := kafkaerr.RequireLevel(p.draft.FeatureLevel(), formats.Level2, "tiered storage"); err != nil {
		return false, err
	}
	if !p.hasStore {
		return false, kafkaerr.New(kerr.InvalidConfig, "%s=true needs an object store, and this broker has none: start every broker with --object-store", topic.RemoteStorage)
	}
	return true, defaults.CheckTiered(overrides)
}

// tieredAfter decides whether t is tiered once op has given it these overrides.
func (p *planner) tieredAfter(t *Topic, op *Configure, overrides topic.Overrides) (bool, error) {
	wanted := overrides[topic.RemoteStorage] == "true"
	switch {
	case t.Tiered && wanted:
		return true, t.defaults.CheckTiered(overrides)
	case t.Tiered:
		return false, t.defaults.CheckUntiered(overrides)
	case t.TieringInert():
		// A request that replaces all settings repeats the old value whatever it means to change. So may
		// any request while brokers of the first release still describe that value.
		named := slices.ContainsFunc(op.Edits, func(e topic.Edit) bool { return e.Name == topic.RemoteStorage })
		if !named || op.Reset || p.draft.FeatureLevel() < formats.Level2 {
			return false, nil
		}
	}
	return p.tiered(t.defaults, overrides)
}

// checkDefaults fails if t would contradict itself under these defaults of the cluster.
func (t *Topic) checkDefaults(defaults topic.Defaults) error {
	if t.Tiered {
		return cmp.Or(defaults.Check(t.Overrides), defaults.CheckTiered(t.Overrides))
	}
	return defaults.Check(t.Overrides)
}
