package controller

import "github.com/raftwood/raftwood/internal/kafka/topic"

// checkHonoured refuses a change that would newly store a setting that the cluster cannot honour.
// Only the planner checks, so a change that an earlier release committed still applies.
func (p *planner) checkHonoured(c change) error {
	var stored topic.Overrides
	if c.Kind == configureGroup {
		stored = p.draft.GroupOverrides(c.Group)
	} else if t, exists := p.draft.Topic(c.Topic); exists {
		stored = t.Overrides
	}
	return c.Overrides.CheckHonoured(stored, p.draft.FeatureLevel())
}
