package dataapi_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestDocsListTheAdvertisedVersions(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../../../docs/reference/kafka.md")
	if err != nil {
		t.Fatal(err)
	}
	var documented, advertised []string
	for _, row := range regexp.MustCompile(`(?m)^\| (\d+) \| (\w+) \| ([\d-]+) \|`).FindAllStringSubmatch(string(page), -1) {
		documented = append(documented, row[1]+" "+row[2]+" "+row[3])
	}
	for _, k := range wiretest.Ask[*kmsg.ApiVersionsResponse](wiretest.Dial(t, trio.Addrs()[0]), &kmsg.ApiVersionsRequest{}).ApiKeys {
		if k.ApiKey > kmsg.MaxKey {
			continue // Raftwood's own
		}
		// Kafka's own spelling, where kmsg has Go's.
		name := regexp.MustCompile(`ID$`).ReplaceAllString(kmsg.NameForKey(k.ApiKey), "Id")
		versions := fmt.Sprint(k.MinVersion)
		if k.MaxVersion > k.MinVersion {
			versions += fmt.Sprint("-", k.MaxVersion)
		}
		advertised = append(advertised, fmt.Sprint(k.ApiKey, " ", name, " ", versions))
	}
	if !slices.Equal(documented, advertised) {
		t.Fatalf("docs/reference/kafka.md lists\n%q\nand a broker advertises\n%q", documented, advertised)
	}
}
