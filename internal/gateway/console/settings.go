package console

import (
	"context"
	"strings"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// listQueueSettings has those that a queue acts on, in the order of their table.
func listQueueSettings(ctx context.Context, c call) (any, error) {
	name, err := c.groupName()
	if err != nil {
		return nil, err
	}
	present, err := c.admin.QueueSettings(ctx, name)
	type row struct {
		Name string `json:"name"`
		Doc  string `json:"doc"`
		admin.QueueSetting
	}
	rows := []row{}
	for _, s := range topic.GroupTable {
		if setting, known := present[s.Name]; known && !strings.Contains(s.Name, ".heartbeat.") && !strings.Contains(s.Name, ".session.") {
			rows = append(rows, row{s.Name, s.Doc, setting})
		}
	}
	return rows, err
}

// An edit changes one setting of the topic or queue that the URL names.
type edit struct {
	Setting   string
	Value     *string // nil for the default
	Confirmed bool    // the user has seen the risks
}

func (e edit) changes() admin.Changes {
	if e.Value == nil {
		return admin.Changes{Reset: []string{e.Setting}}
	}
	return admin.Changes{Set: map[string]string{e.Setting: *e.Value}}
}

// An editResult with risks says that nothing has changed, for want of a confirmation.
type editResult struct {
	Risks []string `json:"risks,omitempty"`
}

func editTopic(ctx context.Context, c call) (any, error) {
	var e edit
	name, err := c.topicWith(ctx, &e)
	if err != nil {
		return nil, err
	}
	var result editResult
	if !e.Confirmed {
		plan, err := c.admin.PlanAlterTopic(ctx, name, e.changes())
		if plan.DeletesRecords {
			result.Risks = append(result.Risks, "The topic will keep less. Records that it no longer keeps are deleted for good.")
		}
		if plan.CachesWrites {
			result.Risks = append(result.Risks, "Writes will be acknowledged before they are synced, so a power cut can lose them.")
		}
		if err != nil || len(result.Risks) > 0 {
			return result, err
		}
	}
	changes := e.changes()
	return result, c.admin.AlterTopic(ctx, name, admin.TopicChanges{Set: changes.Set, Reset: changes.Reset})
}

// queueRisk says how an edit could cost a queue records, or is empty.
func (e edit) queueRisk() string {
	cleared := e.Value == nil || *e.Value == ""
	switch {
	case e.Setting == queuemsg.Bindings && (e.Value == nil || !cleared): // the workers' bindings may apply after a reset
		return "The queue will pass over the records that its bindings do not match. Changing back does not return them."
	case e.Setting == queuemsg.DeadLetters && cleared:
		return "Without a dead-letter topic, dead records are only counted, and cannot be sent back."
	}
	return ""
}

func editQueue(ctx context.Context, c call) (any, error) {
	var e edit
	name, err := c.groupWith(&e)
	if err != nil {
		return nil, err
	}
	if risk := e.queueRisk(); risk != "" && !e.Confirmed {
		return editResult{[]string{risk}}, nil
	}
	return editResult{}, c.admin.AlterQueue(ctx, name, e.changes())
}
