package dataapi_test

import (
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/raftwood/raftwood/internal/server/api/dataapi"
	"github.com/raftwood/raftwood/partition"
	"github.com/raftwood/raftwood/test/rig/wiretest"
)

func TestPanicBelowAHandlerCostsOnlyTheConnection(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	m := wire.NewMux()
	dataapi.Register(m, dataapi.Backend{Partition: func(string, int32) (*partition.Partition, error) { panic("asked for") }})
	defer wire.Serve(l, m, nil).Close()

	tp := &topic{name: "any"}
	deletion := &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 2)}}}
	for _, req := range []kmsg.Request{tp.produceRequest(0, nil), tp.fetchRequest(0), tp.listRequest(0), deletion} {
		c := wiretest.Dial(t, l.Addr().String())
		c.Send(req)
		c.AwaitClose()
	}
}
