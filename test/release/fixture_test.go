package release

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var newFixture = flag.String("write-fixture", "", "keep the folder that TestFreshFolder writes, as testdata/fixtures/`NAME`")

const (
	fixtureDir      = "testdata/fixtures"
	archiveSuffix   = ".tar.zst"
	maxFixtureBytes = 300_000
	// fewestFixtures is raised with each new fixture, so that none can go missing.
	fewestFixtures = 1
)

// contents states what a fixture holds. It is made from what the writer sent and
// was promised, not from reading the folder, and is stored beside the archive.
// Fields may be added, but a check must take their absence in an older fixture.
type contents struct {
	// Written is when the writing began. Checks allow for what has expired since.
	Written      time.Time
	Cluster      string
	Brokers      int32 // with ids from 1; those after the founders have joined
	Removed      []int32
	Topics       map[string]*topic
	Retries      []retry
	Groups       map[string]*group
	Transactions map[string]transaction
	Delays       delays
	Queue        queue
	Users        map[string]user
}

// write fills dir in rounds. Each round adds some of everything, so that every
// kind of state is both in a checkpoint and in the entries after it.
func write(t *testing.T, dir string) *contents {
	want := &contents{
		Written: time.Now().UTC(), Brokers: founders,
		Topics: map[string]*topic{}, Groups: map[string]*group{}, Transactions: map[string]transaction{}, Users: map[string]user{},
	}
	c := open(t, dir, founders)
	want.Cluster = c.metadata().Cluster
	c.createTopics(want)
	for round := range 2 {
		if round > 0 {
			c.writeJoin(want)
			c.checkpoint()
			c.writeRemoval(want)
		}
		c.writeRecords(want, round)
		c.writeGroups(want, round)
		c.writeTransactions(want, round)
		c.writeDelays(want, round)
		c.writeQueue(want, round)
		c.writeUsers(want, round)
	}
	c.writeBacklog(want)
	c.close()
	return want
}

// check opens a copy of a fixture, and compares all of it with its contents.
func check(t *testing.T, archive, stated []byte) {
	want := new(contents)
	decoder := json.NewDecoder(bytes.NewReader(stated))
	decoder.DisallowUnknownFields()
	must(t, decoder.Decode(want))
	dir := t.TempDir()
	unpack(t, archive, dir)
	verifyLogs(t, dir, want.Brokers)

	c := open(t, dir, want.Brokers)
	same(t, "the cluster's id", c.metadata().Cluster, want.Cluster)
	c.awaitRest(want)
	// In this order, since later checks write what earlier ones would see.
	c.checkRetries(want)
	c.checkUsers(want)
	c.checkGroups(want)
	c.checkTransactions(want)
	c.checkDelays(want)
	c.checkQueue(want)
	c.checkTopics(want)
	c.close()
}

func TestStoredFixtures(t *testing.T) {
	t.Parallel()
	archives, err := filepath.Glob(filepath.Join(fixtureDir, "*"+archiveSuffix))
	must(t, err)
	if len(archives) < fewestFixtures {
		t.Fatalf("%s has %d fixtures, and should have %d", fixtureDir, len(archives), fewestFixtures)
	}
	for _, path := range archives {
		name := strings.TrimSuffix(path, archiveSuffix)
		t.Run(filepath.Base(name), func(t *testing.T) {
			archive, err := os.ReadFile(path)
			must(t, err)
			stated, err := os.ReadFile(name + ".json")
			must(t, err)
			check(t, archive, stated)
		})
	}
}

func TestFreshFolder(t *testing.T) {
	t.Parallel()
	name := filepath.Join(fixtureDir, *newFixture)
	if _, err := os.Stat(name + archiveSuffix); err == nil {
		t.Fatalf("%s exists, and a fixture is never replaced: choose another name", name+archiveSuffix)
	}
	dir := t.TempDir()
	stated, err := json.MarshalIndent(write(t, dir), "", "\t")
	must(t, err)
	archive := pack(t, dir)
	if t.Logf("the archive has %d bytes", len(archive)); len(archive) > maxFixtureBytes {
		t.Errorf("that is over %d", maxFixtureBytes)
	}
	if check(t, archive, stated); *newFixture != "" && !t.Failed() {
		must(t, os.MkdirAll(fixtureDir, 0o755))
		must(t, os.WriteFile(name+".json", append(stated, '\n'), 0o644))
		must(t, os.WriteFile(name+archiveSuffix, archive, 0o644))
	}
}
