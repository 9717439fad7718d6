//go:build interop

package interop

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/raftwood/raftwood/broker"
	"github.com/raftwood/raftwood/test/rig/brokertest"
)

const kgoPackage = "github.com/twmb/franz-go/pkg/kgo"

// leftOut gives the reason for each integration test that is not run here.
var leftOut = map[string]string{
	"TestOAuthAuth": "it logs in as admin with an unsigned token, which no broker accepts; TestTokens uses signed ones",

	"TestIssueProduceBrokerTooOldFailsRecords": "it skips itself if Produce 2 is listed, which librdkafka needs",

	"TestShareGroupETL":          "TestFranzGoShareGroups runs it",
	"TestShareGroupAckOnClose":   "TestFranzGoShareGroups runs it",
	"TestShareGroupOffsetsAdmin": "TestFranzGoShareGroups runs it",
}

// integrationTests lists the tests in each of kgo's files that uses a broker.
// Its other files test the client alone.
func integrationTests(t *testing.T) (names []string) {
	dir := strings.TrimSpace(run(t, nil, "", "go", "list", "-f", "{{.Dir}}", kgoPackage))
	files, err := filepath.Glob(filepath.Join(dir, "*_test.go"))
	must(t, err)
	usesBroker := regexp.MustCompile(`\b(newTestClient|testClientOpts|getSeedBrokers|tmpTopic\w*|adm)\(`)
	test := regexp.MustCompile(`(?m)^func (Test\w+)\(t `)
	for _, file := range files {
		source, err := os.ReadFile(file)
		must(t, err)
		if usesBroker.Match(source) {
			for _, match := range test.FindAllSubmatch(source, -1) {
				names = append(names, string(match[1]))
			}
		}
	}
	return names
}

// TestFranzGo runs franz-go's own integration tests, from the version in go.mod.
// The largest pass records through a chain of groups whose members keep joining
// and leaving, with and without transactions, and check that each arrives once.
func TestFranzGo(t *testing.T) {
	names := integrationTests(t)
	for name := range leftOut {
		if !slices.Contains(names, name) {
			t.Errorf("%s is left out, but does not exist", name)
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return leftOut[name] != "" })

	locked := brokertest.StartWith(t, broker.ClusterConfig{Size: 1, AdminPassword: brokertest.Password}).Addrs()
	brokertest.AddUser(t, locked, "franz")
	env := []string{
		"KGO_SEEDS=" + strings.Join(brokertest.Start(t).Addrs(), ","),
		"KGO_TEST_SCRAM_SEEDS=" + locked[0], "KGO_TEST_SCRAM=franz:" + brokertest.Password,
		"KGO_TEST_RF=3", "KGO_TEST_RECORDS=20000", "KGO_TEST_MAX_TOPIC_PARTS=4", "KGO_LOG_LEVEL=none",
	}
	// Most of their time goes in waiting, so more run at once than there are cores.
	output := run(t, env, "", "go", "test", "-count=1", "-v", "-vet=off", "-parallel=4", "-timeout=4m",
		"-run=^("+strings.Join(names, "|")+")$", kgoPackage)
	for _, name := range names {
		if !strings.Contains(output, "--- PASS: "+name+" (") {
			t.Errorf("%s did not run", name)
		}
	}
	// They skip what a broker does not advertise.
	for _, skipped := range regexp.MustCompile(`--- SKIP: \S+`).FindAllString(output, -1) {
		t.Error(skipped)
	}
	t.Logf("%d tests passed, and %d are left out", len(names), len(leftOut))
}
