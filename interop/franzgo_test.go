//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/raftwood/raftwood/internal/brokertest"
)

// TestFranzGoETL runs franz-go's own tests, from the version in go.mod. They
// pass records through a chain of groups whose members keep joining and
// leaving, with and without transactions, and check that each arrives once.
func TestFranzGoETL(t *testing.T) {
	for _, test := range []string{"TestGroupETL", "TestTxnEtl"} {
		t.Run(test, func(t *testing.T) {
			env := []string{
				"KGO_SEEDS=" + strings.Join(brokertest.Start(t).Addrs(), ","),
				"KGO_TEST_RF=3", "KGO_TEST_RECORDS=20000", "KGO_TEST_MAX_TOPIC_PARTS=4",
			}
			output := run(t, env, "", "go", "test", "-count=1", "-v", "-timeout=4m", "-run=^"+test+"$", "github.com/twmb/franz-go/pkg/kgo")
			// They skip what a broker does not advertise.
			for _, subtest := range []string{"range", "cooperative-sticky", "cooperative-sticky/static", "range/848", "sticky/848", "sticky/848/static"} {
				if !strings.Contains(output, "--- PASS: "+test+"/"+subtest+" (") {
					t.Errorf("%s did not run", subtest)
				}
			}
		})
	}
}
