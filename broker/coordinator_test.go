package broker_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/broker"
)

func TestTheFirstSearchForACoordinatorSucceeds(t *testing.T) {
	t.Parallel()
	node, err := broker.Start(testContext(t), broker.Config{Dir: t.TempDir()})
	must(t, err)
	defer node.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(node.Addr()))
	must(t, err)
	defer client.Close()

	req := kmsg.NewPtrFindCoordinatorRequest()
	for i := range 100 {
		req.CoordinatorKeys = append(req.CoordinatorKeys, fmt.Sprint("group-", i))
	}
	resp, err := req.RequestWith(testContext(t), client.SeedBrokers()[0]) // which never retries
	must(t, err)
	if len(resp.Coordinators) != len(req.CoordinatorKeys) {
		t.Fatalf("%d groups got %d answers", len(req.CoordinatorKeys), len(resp.Coordinators))
	}
	for _, c := range resp.Coordinators {
		must(t, kerr.ErrorForCode(c.ErrorCode))
	}
}
