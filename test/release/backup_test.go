package release

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/admin"
	"github.com/raftwood/raftwood/credentials"
	"github.com/raftwood/raftwood/internal/backup"
	"github.com/raftwood/raftwood/internal/backup/state"
	"github.com/raftwood/raftwood/internal/base/formats"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/storage/objects"
	"github.com/raftwood/raftwood/producer"
	"github.com/raftwood/raftwood/test/rig/brokertest"
	"github.com/raftwood/raftwood/test/rig/wait"
)

var newBackup = flag.String("write-backup", "", "keep the backup that TestFreshBackup makes, as testdata/backups/`NAME`")

const (
	backupDir = "testdata/backups"
	// A backup is of the data folders backedUp, and of a schedule and a quota that they lack.
	backedUp   = fixtureDir + "/format-1"
	ticksTopic = "ticks"
	ticksCron  = "0 3 29 2 *"
)

var backedUpQuota = admin.QuotaReport{QuotaEntity: admin.QuotaEntity{ClientID: "batch"}, Rates: admin.Rates{admin.ProduceRate: 1 << 20}}

func readContents(t *testing.T) *contents {
	stated, err := os.ReadFile(backedUp + ".json")
	must(t, err)
	want := new(contents)
	must(t, json.Unmarshal(stated, want))
	return want
}

// checkBackup restores a backup of four brokers into three, and compares all that a backup covers.
func checkBackup(t *testing.T, archive []byte) {
	want, dir := readContents(t), t.TempDir()
	unpack(t, archive, dir)
	store := objects.Folder(dir)
	verified, err := backup.Verify(t.Context(), store, backup.VerifyOptions{})
	must(t, err)
	same(t, "the damage", verified.Backups[0].Damage, nil)

	c := open(t, t.TempDir(), founders)
	_, err = backup.Restore(c.ctx, c.client(client.OwnRequests()), store, backup.RestoreOptions{ID: backup.Latest})
	must(t, err)
	a := admin.Wrap(c.client(client.OwnRequests()))
	schedule, err := a.Schedule(c.ctx, ticksTopic, "leap")
	must(t, err)
	same(t, "the schedule", []string{schedule.Cron, string(schedule.Key)}, []string{ticksCron, "day"})
	must(t, a.DeleteTopic(c.ctx, ticksTopic))
	quotas, err := a.Quotas(c.ctx)
	must(t, err)
	same(t, "the quotas", quotas, []admin.QuotaReport{backedUpQuota})

	// Topics have new ids, groups have no members, and counts of delays begin anew.
	for name, tp := range c.metadata().Topics {
		if stated := want.Topics[name]; stated != nil {
			stated.ID = tp.ID.String()
		}
	}
	maps.DeleteFunc(want.Groups, func(_ string, g *group) bool { return len(g.Offsets) == 0 })
	want.Delays.Cancelled = 0
	const serial = 1<<40 - 1 // the bits above it are a hash, under a secret that is new in each cluster
	fresh := c.producerID(c.client()) & serial
	for _, r := range want.Retries {
		if old := r.Producer & serial; fresh <= old {
			t.Errorf("a new producer got serial number %d, after one had %d", fresh, old)
		}
	}
	want.Retries = nil
	c.checkUsers(want)
	c.checkGroups(want)
	c.checkPending(want)
	c.checkQueue(want)
	c.checkTopics(want)
	c.close()
}

func TestStoredBackups(t *testing.T) {
	t.Parallel()
	archives, err := filepath.Glob(filepath.Join(backupDir, "*"+archiveSuffix))
	must(t, err)
	if len(archives) < formats.Backup {
		t.Fatalf("%s has %d backups, and should have one of each of the %d formats", backupDir, len(archives), formats.Backup)
	}
	for _, path := range archives {
		t.Run(strings.TrimSuffix(filepath.Base(path), archiveSuffix), func(t *testing.T) {
			archive, err := os.ReadFile(path)
			must(t, err)
			checkBackup(t, archive)
		})
	}
}

func TestFreshBackup(t *testing.T) {
	t.Parallel()
	name := filepath.Join(backupDir, *newBackup+archiveSuffix)
	if _, err := os.Stat(name); err == nil {
		t.Fatalf("%s exists, and a fixture is never replaced: choose another name", name)
	}
	folders, err := os.ReadFile(backedUp + archiveSuffix)
	must(t, err)
	data, dir := t.TempDir(), t.TempDir()
	unpack(t, folders, data)
	c := open(t, data, readContents(t).Brokers)
	own := c.client(client.OwnRequests())
	wait.For(t, "the upgrade to finish", func() bool {
		_, err := state.Topics(c.ctx, own)
		return err == nil
	})

	_, err = c.admin.CreateTopic(c.ctx, 1, founders, nil, ticksTopic)
	must(t, err)
	p, err := producer.New(c.ctx, producer.Config{
		Brokers: []string{c.nodes[0].Addr()}, Credentials: &credentials.Credentials{User: access.Admin, Password: func() string { return brokertest.Password }},
	})
	must(t, err)
	must(t, p.Schedule(c.ctx, producer.Schedule{Name: "leap", Cron: ticksCron, Message: producer.Message{Topic: ticksTopic, Key: []byte("day")}}))
	must(t, p.Close())
	must(t, admin.Wrap(own).SetQuotas(c.ctx, backedUpQuota.QuotaEntity, backedUpQuota.Rates))
	_, err = backup.Create(c.ctx, own, objects.Folder(dir), backup.CreateOptions{})
	must(t, err)
	c.close()

	archive := pack(t, dir)
	if checkBackup(t, archive); *newBackup != "" && !t.Failed() {
		must(t, os.MkdirAll(backupDir, 0o755))
		must(t, os.WriteFile(name, archive, 0o644))
	}
}
