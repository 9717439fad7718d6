package backupapi

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg/statemsg"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
)

// exportCall goes to the leader of a section's shard, or else of the controller. So all pages of a
// section come from one broker, whichever ones the client asks.
var exportCall = stateCall[statemsg.Export, statemsg.Page]("backup.export")

func (s *stateServer) export(ctx context.Context, rights *access.Rights, req statemsg.Export) (_ any, err error) {
	group := s.Controller.Image().Quorum().Group
	switch req.Section {
	case statemsg.GroupsSection:
		group, err = s.shardGroup(controller.GroupsTopic, req.Shard)
	case statemsg.QueuesSection:
		group, err = s.shardGroup(controller.QueuesTopic, req.Shard)
	case statemsg.UsersSection:
		// Alter can replace a password but not learn one. A hash lets its reader guess at the password,
		// and pose as a broker to that user, so it takes the right that stands for being a broker.
		if err = rights.CheckCluster(kmsg.ACLOperationClusterAction); err != nil {
			err = fmt.Errorf("%w, which it takes to read password hashes: grant it, or leave the users out of the backup", err)
		}
	case statemsg.CatalogSection, statemsg.PolicySection, statemsg.LedgersSection:
	default:
		err = kafkaerr.New(kerr.InvalidRequest, "there is no section %.100q", req.Section)
	}
	if err != nil {
		return nil, err
	}
	return exportCall.TryLeader(ctx, s.Host, group, req)
}

func (s *stateServer) serveExport(ctx context.Context, req statemsg.Export) (statemsg.Page, error) {
	if req.Snapshot != 0 {
		return s.sections.next(req)
	}
	value, err := s.readSection(ctx, req)
	if err != nil {
		return statemsg.Page{}, err
	}
	return s.sections.first(req, statemsg.Encode(value)), nil
}

func (s *stateServer) readSection(ctx context.Context, req statemsg.Export) (any, error) {
	switch req.Section {
	case statemsg.GroupsSection:
		return s.Groups.Export(ctx, req.Shard)
	case statemsg.QueuesSection:
		return s.Queues.Export(ctx, req.Shard)
	case statemsg.LedgersSection:
		return s.Queues.ExportLedgers(ctx)
	}
	if err := s.Controller.Sync(ctx); err != nil {
		return nil, err
	}
	img := s.Controller.Image()
	switch policy := img.Policy(); req.Section {
	case statemsg.UsersSection:
		var users []statemsg.User
		for _, name := range slices.Sorted(maps.Keys(policy.Users)) {
			users = append(users, statemsg.User{Name: name, Credentials: policy.Users[name]})
		}
		return users, nil
	case statemsg.PolicySection:
		return statemsg.Access{ACLs: policy.ACLs, Quotas: policy.Quotas.All()}, nil
	}
	return s.catalog(img), nil
}

func (s *stateServer) catalog(img *controller.Image) statemsg.Catalog {
	c := statemsg.Catalog{
		ClusterID: s.Host.ClusterID(), Time: s.Host.Now().UnixMilli(), NextProducerID: img.NextProducerID(), Settings: img.ClusterOverrides(),
		Brokers: len(img.Staying()), HasStore: s.HasStore, Users: len(img.Policy().Users),
		GroupShards: controller.GroupsPartitions, QueueShards: controller.QueuesPartitions,
	}
	for _, t := range img.Topics() {
		if _, staging := delaymsg.Target(t.Name); !staging && !t.Internal {
			c.Topics = append(c.Topics, listTopic(img, t))
		}
	}
	for _, name := range img.ConfiguredGroups() {
		c.GroupSettings = append(c.GroupSettings, statemsg.GroupSettings{Name: statemsg.Text(name), Settings: img.GroupOverrides(name)})
	}
	return c
}

func listTopic(img *controller.Image, t *controller.Topic) statemsg.ListedTopic {
	listed := statemsg.ListedTopic{Restoring: t.Restoring, Topic: statemsg.Topic{
		Name: t.Name, ID: t.ID, Partitions: int32(len(t.Partitions)), Replicas: int16(len(t.Partitions[0].TargetReplicas())),
		Settings: t.EffectiveOverrides(), Compacted: t.AskedSettings().Compact, Level: int(max(t.Level, formats.Level1)), FormerIDs: t.FormerIDs(),
	}}
	for index := range listed.Partitions {
		listed.QueueKeys = append(listed.QueueKeys, t.QueueKey(index))
	}
	if staging, ok := img.Topic(delaymsg.Staging(t.Name)); ok {
		listed.Staging = &statemsg.Staging{ID: staging.ID}
		listed.Staging.IDPartitions, _ = img.IDPartitions(staging.Name) // fails only below level 2
	}
	if t.Provenance != nil {
		listed.Source = t.Provenance.Source
	}
	return listed
}
