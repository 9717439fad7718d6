package controller

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// ConfigureCluster changes the cluster's settings. It needs feature level 2.
type ConfigureCluster struct {
	Reset bool         `json:"reset,omitempty"` // edit the defaults, not the present settings
	Edits []topic.Edit `json:"edits,omitempty"`
}

// clusterSettings is what was set for the cluster, and what follows from that.
type clusterSettings struct {
	overrides     topic.Overrides
	values        topic.ClusterSettings
	user, staging topic.Defaults
}

func newClusterSettings(overrides topic.Overrides) clusterSettings {
	defaults := overrides.Defaults()
	return clusterSettings{overrides, overrides.ClusterSettings(), defaults, defaults.ForStaging()}
}

// ClusterOverrides returns the settings that were given for the cluster.
func (img *Image) ClusterOverrides() topic.Overrides { return img.settings.overrides }

// Settings returns the cluster's settings.
func (img *Image) Settings() topic.ClusterSettings { return img.settings.values }

// Defaults returns the cluster's defaults for the topic of that name, whether or not it exists.
// The coordinators' topics have none.
func (img *Image) Defaults(name string) topic.Defaults {
	if _, staging := delaymsg.Target(name); staging {
		return img.settings.staging
	}
	if t, ok := img.topics[name]; ok && t.Internal {
		return nil
	}
	return img.settings.user
}

// DefaultReplicas returns the replication factor of a new topic that asks for none.
func (img *Image) DefaultReplicas() int {
	if set := img.Settings().Replicas; set > 0 {
		return set
	}
	return min(DefaultReplicas, len(img.Staying()))
}

// setCluster applies a configureCluster to a draft. If a default changes, the topics are replaced, so
// that their replicas are configured as after a change of their own. That includes every staging
// topic, whose replicas also admit records by the settings of its target.
func (img *Image) setCluster(overrides topic.Overrides) {
	old := img.settings.user
	if img.settings = newClusterSettings(overrides); maps.Equal(old, img.settings.user) {
		return
	}
	for _, t := range img.topics {
		if !t.Internal {
			img.put(*t)
		}
	}
}

// checkLevel refuses an operation that the feature level does not allow. The broker that submits
// it checks too, since a leader of an older release could not read the request.
func (img *Image) checkLevel(op Operation) error {
	if op.ConfigureCluster != nil {
		return kafkaerr.RequireLevel(img.FeatureLevel(), formats.Level2, "a cluster setting")
	}
	if op.ClaimStore != nil {
		return kafkaerr.RequireLevel(img.FeatureLevel(), formats.Level2, "tiered storage")
	}
	if op.Restore != nil {
		return kafkaerr.RequireLevel(img.FeatureLevel(), formats.Level2, "a restore")
	}
	if op.ConfigureGroup != nil {
		return op.ConfigureGroup.checkLevel(img.FeatureLevel())
	}
	return nil
}

func (p *planner) configureCluster(op *ConfigureCluster) (change, error) {
	overrides := p.draft.ClusterOverrides()
	if op.Reset {
		overrides = nil
	}
	overrides, err := overrides.EditedCluster(op.Edits)
	if err != nil {
		return change{}, err
	}
	next, old := newClusterSettings(overrides), p.draft.settings
	if replicas, brokers := next.values.Replicas, len(p.draft.Staying()); replicas > brokers && replicas != old.values.Replicas {
		return change{}, kafkaerr.New(kerr.InvalidConfig, "%s of %d is more than the number of brokers, %d", topic.ReplicasSetting, replicas, brokers)
	}
	if err := next.user.Check(nil); err != nil {
		return change{}, err
	}
	for _, t := range p.draft.Topics() {
		if _, staging := delaymsg.Target(t.Name); staging || t.Internal {
			continue
		}
		// A topic that an earlier release let contradict itself must not block every change.
		if err := t.checkDefaults(next.user); err != nil && t.checkDefaults(old.user) == nil {
			return change{}, kafkaerr.New(kerr.InvalidConfig, "with the settings of topic %q, %s", t.Name, *kafkaerr.Message(err))
		}
	}
	return change{Kind: configureCluster, Overrides: overrides}, nil
}
