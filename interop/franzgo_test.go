//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/raftwood/raftwood/internal/brokertest"
)

// TestFranzGoGroupETL runs franz-go's own test, from the version in go.mod. It
// passes records through a chain of groups whose members keep joining and
// leaving, and checks that each arrives once.
func TestFranzGoGroupETL(t *testing.T) {
	env := []string{
		"KGO_SEEDS=" + strings.Join(brokertest.Start(t).Addrs(), ","),
		"KGO_TEST_RF=3", "KGO_TEST_RECORDS=20000", "KGO_TEST_MAX_TOPIC_PARTS=4",
	}
	output := run(t, env, "", "go", "test", "-count=1", "-v", "-timeout=4m", "-run=^TestGroupETL$", "github.com/twmb/franz-go/pkg/kgo")
	// It skips what a broker does not advertise, which is right only for KIP-848.
	for _, subtest := range []string{"range", "cooperative-sticky", "cooperative-sticky/static"} {
		if !strings.Contains(output, "--- PASS: TestGroupETL/"+subtest+" (") {
			t.Fatalf("%s did not run:\n%s", subtest, output)
		}
	}
}
