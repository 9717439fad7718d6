//go:build faults

package faults

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/proctest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

func TestAnUpgradeTiersNoTopicBySurprise(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, c := t.Context(), proctest.New(t, 1)
	current, err := os.ReadFile(c.Binary())
	check(err)
	c.Install(1, proctest.Release(t, lastRelease))
	c.Restart(1)
	for _, name := range []string{"old", "witness"} {
		brokertest.CreateTopic(t, c.Addrs(), name, 1, map[string]string{"remote.storage.enable": "true", "local.retention.ms": "0"})
		check(brokertest.Client(t, c.Addrs()).ProduceSync(ctx, &kgo.Record{Topic: name}).FirstErr())
	}
	c.Terminate(1)
	c.Install(1, current)
	c.AddFlags(1, "--object-store", t.TempDir(), "--tiered-upload-after", "1ms")
	c.Restart(1)

	client := brokertest.Client(t, c.Addrs(), kgo.MaxVersions(nil))
	own := admin.Wrap(client)
	wait.For(t, "feature level 2", func() bool {
		report, err := own.Cluster(ctx)
		return err == nil && report.Level != nil && *report.Level == 2
	})
	// An old tool changes one setting by sending all that it has.
	replaced, err := kadm.NewClient(client).AlterTopicConfigsState(ctx, []kadm.AlterConfig{
		{Name: "remote.storage.enable", Value: new("true")}, {Name: "local.retention.ms", Value: new("0")}, {Name: "segment.ms", Value: new("1000")},
	}, "old")
	check(err)
	check(replaced[0].Err)

	check(own.AlterTopic(ctx, "witness", admin.TopicChanges{Set: map[string]string{"remote.storage.enable": "true"}}))
	wait.For(t, "the eviction of the topic that was turned on", func() bool {
		report, err := own.Topic(ctx, "witness")
		return err == nil && report.Partitions[0].Tiered != nil && report.Partitions[0].Tiered.LocalStart == 1
	})
	old, err := own.Topic(ctx, "old")
	check(err)
	off := slices.ContainsFunc(old.Settings, func(s admin.SettingReport) bool { return s.Name == "remote.storage.enable" && s.Value == "false" })
	local, err := kadm.NewClient(client).ListLocalLogStartOffsets(ctx, "old")
	check(err)
	if start, _ := local.Lookup("old", 0); !off || start.Offset != 0 {
		t.Errorf("the old topic has the local start %d, and the settings %v", start.Offset, old.Settings)
	}

	status, err := exec.CommandContext(ctx, c.Binary(), "cluster", "status", "-b", c.Addrs()[0]).CombinedOutput()
	if err != nil || !strings.Contains(string(status), "are not tiered: old. To tier one") {
		t.Errorf("status gave %v:\n%s", err, status)
	}
}
