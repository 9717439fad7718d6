package admin_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestAChangeToTheClusterIsPreviewedAndThenMade(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), connect(t, admin.Config{Brokers: brokertest.StartWith(t, broker.ClusterConfig{Size: 1}).Addrs()})
	for name, settings := range map[string]map[string]string{"plain": nil, "own": {"retention.bytes": "9000000"}} {
		wantErr(t, errOf(c.CreateTopic(ctx, name, admin.TopicSpec{Partitions: 1, Settings: settings})), nil)
	}
	wantErr(t, errOf(c.PlanAlterCluster(ctx, admin.Changes{Reset: []string{"no.such"}})), admin.ErrInvalid)
	changes := admin.Changes{Set: map[string]string{"log.retention.bytes": "5000000"}}
	wantValue(c.PlanAlterCluster(ctx, changes))(t, admin.SettingsPlan{Topics: 2, DeletesRecords: true, Changes: []admin.SettingChange{{
		Name: "log.retention.bytes", From: admin.SettingValue{Value: "-1", Default: true}, To: admin.SettingValue{Value: "5000000"}, Topics: new(1),
	}}})
	wantSetting(t, c, "plain", admin.SettingReport{Name: "retention.bytes", Value: "-1", Default: true, Source: "default"})
	wantErr(t, c.AlterCluster(ctx, changes), nil)
	wantSetting(t, c, "plain", admin.SettingReport{Name: "retention.bytes", Value: "5000000", Default: true, Source: "cluster"})

	wantErr(t, errOf(c.Decommission(ctx, 1)), admin.ErrInvalid)
	wantErr(t, c.AwaitDecommission(ctx, 1, nil), admin.ErrNotFound)
	wantErr(t, errOf(c.PlanRecovery(ctx, 1)), admin.ErrInvalid)
}

func TestWhileABrokerIsDown(t *testing.T) {
	t.Parallel()
	cluster := brokertest.Start(t)
	ctx, c := t.Context(), connect(t, admin.Config{Brokers: cluster.Addrs(), ClientID: admin.OperatorID})
	wantErr(t, errOf(c.CreateTopic(ctx, "spread", admin.TopicSpec{Partitions: 3, Replicas: 1})), nil)
	gone := cluster.Addrs()[2:]
	wantErr(t, cluster.StopNode(3), nil)
	wantErr(t, errOf(admin.New(ctx, admin.Config{Brokers: gone})), admin.ErrUnavailable)

	var report admin.TopicReport
	wait.For(t, "a report of the partitions that are up", func() bool {
		var err error
		report, err = c.Topic(ctx, "spread")
		return errors.Is(err, admin.ErrIncomplete) && slices.ContainsFunc(report.Partitions, func(p admin.PartitionReport) bool { return p.End != nil })
	})
	for _, p := range report.Partitions {
		if (p.End == nil) != (p.Replicas[0] == 3) {
			t.Errorf("with broker 3 down, a partition is %+v", p)
		}
	}
	brief, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	if err := c.AwaitPreferredLeaders(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with broker 3 down, the wait for leaders gave %v", err)
	}

	wantErr(t, cluster.StartNode(ctx, 3), nil)
	wantErr(t, c.AwaitPreferredLeaders(ctx), nil)
}
