package backupapi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/topic"
)

// importsAtOnce is how many groups, queues or partitions are written together, so that they share syncs.
const importsAtOnce = 32

// importGroupCall goes to the leader of the group's shard.
var importGroupCall = stateCall[groupImport, struct{}]("backup.group")

type groupImport struct {
	Group statemsg.Group `json:"group"`
	// Index is that of an image which has the topics.
	Index uint64 `json:"index"`
}

func (s *stateServer) importAll(ctx context.Context, rights *access.Rights, in statemsg.Import) (any, error) {
	if most := max(len(in.Topics), len(in.GroupSettings), len(in.Groups), len(in.Queues), len(in.Ledgers), len(in.Open),
		len(in.Access.Users), len(in.Access.Quotas), len(in.Access.ACLs)); most > statemsg.MaxImportItems {
		return nil, kafkaerr.New(kerr.InvalidRequest, "an import has a list of %d items, over the limit of %d", most, statemsg.MaxImportItems)
	}
	var out statemsg.Imported
	for _, step := range []func() error{
		func() error { return s.Controller.Sync(ctx) },
		func() error { return s.importCluster(ctx, rights, in) },
		func() error { return s.importTopics(ctx, rights, in.Topics) },
		func() error { return s.importGroupSettings(ctx, in.GroupSettings) },
		func() error {
			return importEach(ctx, in.Groups, func(g statemsg.Group) string { return fmt.Sprintf("group %q", g.Name) }, s.importGroup)
		},
		func() error {
			return importEach(ctx, in.Queues, func(q statemsg.Queue) string { return fmt.Sprintf("queue %q", q.Name) }, s.Queues.Import)
		},
		func() error {
			return importEach(ctx, in.Ledgers, func(l statemsg.Ledgers) string { return fmt.Sprintf("partition %d of topic %s", l.Index, l.Topic) }, s.Queues.ImportLedgers)
		},
		func() error { return s.openTopics(ctx, in.Open) },
		func() (err error) { out.Notes, err = s.importAccess(ctx, rights, in.Access); return err },
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// importEach imports the items that have one name in their order, and the others side by side.
func importEach[T any](ctx context.Context, items []T, name func(T) string, do func(context.Context, T) error) error {
	byName := map[string][]T{}
	for _, item := range items {
		byName[name(item)] = append(byName[name(item)], item)
	}
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(importsAtOnce)
	for name, items := range byName {
		calls.Go(func() error {
			for _, item := range items {
				if err := do(ctx, item); err != nil {
					return fmt.Errorf("%.300s: %w", name, err)
				}
			}
			return nil
		})
	}
	return calls.Wait()
}

// submit returns the first refusal, under the name of what the operation is about.
func (s *stateServer) submit(ctx context.Context, ops []controller.Operation, name func(i int) string) error {
	for i, err := range s.Controller.Submit(ctx, ops, controller.Options{AwaitLeaders: true}) {
		if err != nil {
			return fmt.Errorf("%.300s: %w", name(i), err)
		}
	}
	return nil
}

func settingEdits(settings map[string]string) (edits []topic.Edit) {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		edits = append(edits, topic.Edit{Name: name, Value: settings[name]})
	}
	return edits
}

func (s *stateServer) importCluster(ctx context.Context, rights *access.Rights, in statemsg.Import) error {
	var ops []controller.Operation
	own := s.Controller.Image().ClusterOverrides()
	if maps.DeleteFunc(in.Settings, func(name, _ string) bool { _, set := own[name]; return set }); len(in.Settings) > 0 {
		if err := rights.CheckCluster(access.AlterConfigs); err != nil {
			return err
		}
		ops = append(ops, controller.Operation{ConfigureCluster: &controller.ConfigureCluster{Edits: settingEdits(in.Settings)}})
	}
	if in.NextProducerID != 0 {
		ops = append(ops, controller.Operation{Restore: &controller.Restore{NextProducerID: in.NextProducerID}})
	}
	return s.submit(ctx, ops, func(int) string { return "the cluster" })
}

func (s *stateServer) importTopics(ctx context.Context, rights *access.Rights, topics []statemsg.ListedTopic) error {
	for _, t := range topics {
		if err := rights.CheckCreate(t.Name); err != nil {
			return fmt.Errorf("topic %.300q: %w", t.Name, err)
		}
	}
	for len(topics) > 0 {
		var ops []controller.Operation
		for room := int64(controller.MaxPartitionsPerRequest); len(ops) < len(topics); {
			t := topics[len(ops)]
			if room -= 2 * int64(t.Partitions); room < 0 && len(ops) > 0 { // with a staging topic
				break
			}
			ops = append(ops, controller.Operation{Restore: &controller.Restore{Topic: restoreTopic(t)}})
		}
		if err := s.submit(ctx, ops, func(i int) string { return fmt.Sprintf("topic %q", topics[i].Name) }); err != nil {
			return err
		}
		topics = topics[len(ops):]
	}
	return nil
}

func restoreTopic(t statemsg.ListedTopic) *controller.RestoreTopic {
	op := &controller.RestoreTopic{
		Create:     controller.Create{Topic: t.Name, ID: t.ID, Partitions: t.Partitions, Replicas: t.Replicas, Settings: settingEdits(t.Settings)},
		Provenance: controller.Provenance{Source: t.Source, FormerIDs: t.FormerIDs, QueueKeys: t.QueueKeys},
		Level:      formats.Level(t.Level),
	}
	if t.Staging != nil {
		op.StagingID, op.IDPartitions = t.Staging.ID, t.Staging.IDPartitions
	}
	return op
}

func (s *stateServer) importGroupSettings(ctx context.Context, groups []statemsg.GroupSettings) error {
	var ops []controller.Operation
	for _, g := range groups {
		ops = append(ops, controller.Operation{Restore: &controller.Restore{Group: &controller.RestoreGroup{Group: string(g.Name), Overrides: g.Settings}}})
	}
	return s.submit(ctx, ops, func(i int) string { return fmt.Sprintf("group %q", groups[i].Name) })
}

func (s *stateServer) importGroup(ctx context.Context, g statemsg.Group) error {
	shard, err := s.Groups.Shard(string(g.Name))
	if err != nil {
		return err
	}
	group, _ := s.shardGroup(controller.GroupsTopic, shard)
	_, err = importGroupCall.RetryLeader(ctx, s.Host, group, groupImport{g, s.Controller.Image().Index()})
	return err
}

func (s *stateServer) serveImportGroup(ctx context.Context, in groupImport) (none struct{}, err error) {
	if s.Controller.Image().Index() < in.Index {
		return none, kafkaerr.New(kerr.CoordinatorLoadInProgress, "the coordinator is catching up with the cluster's metadata")
	}
	return none, s.Groups.Import(ctx, in.Group)
}

func (s *stateServer) openTopics(ctx context.Context, ids []uuid.UUID) error {
	var ops []controller.Operation
	for _, id := range ids {
		if _, exists := s.Controller.Image().TopicByID(id); !exists {
			return kafkaerr.New(kerr.PolicyViolation, "the topic with the id %s was deleted during its restore", id)
		}
		ops = append(ops, controller.Operation{Restore: &controller.Restore{Open: &controller.OpenTopic{ID: id, Time: s.Host.Now().UnixMilli()}}})
	}
	return cmp.Or(s.Controller.Submit(ctx, ops, controller.Options{})...)
}
