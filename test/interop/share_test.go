//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/raftwood/raftwood/test/rig/brokertest"
)

// TestFranzGoShareGroups runs franz-go's own tests of share groups, whose
// workers come and go, and accept, release and reject in every way it offers.
func TestFranzGoShareGroups(t *testing.T) {
	env := []string{
		"KGO_SEEDS=" + strings.Join(brokertest.Start(t).Addrs(), ","),
		"KGO_TEST_RF=3", "KGO_TEST_RECORDS=20000", "KGO_TEST_MAX_TOPIC_PARTS=4",
	}
	output := run(t, env, "", "go", "test", "-count=1", "-v", "-timeout=4m", "-run=^TestShareGroup", "github.com/twmb/franz-go/pkg/kgo")
	// They skip what a broker does not advertise.
	for _, test := range []string{"ETL", "AckOnClose", "OffsetsAdmin"} {
		if !strings.Contains(output, "--- PASS: TestShareGroup"+test+" (") {
			t.Errorf("TestShareGroup%s did not run", test)
		}
	}
}
