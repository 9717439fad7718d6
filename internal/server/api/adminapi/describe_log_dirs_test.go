package adminapi_test

import (
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/test/rig/brokertest"
)

func TestDescribeLogDirs(t *testing.T) {
	const written = 100_000
	name := fresh()
	placed := newTopic(name, -1, -1)
	placed.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{
		{Partition: 0, Replicas: []int32{2}}, {Partition: 1, Replicas: []int32{2}}, {Partition: 2, Replicas: []int32{3}},
	}
	expect(t, "creating", ask[*kmsg.CreateTopicsResponse](t, 0, 7, createRequest(placed)).Topics[0].ErrorCode, nil)
	client := brokertest.Client(t, addrs, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: name, Partition: 1, Value: make([]byte, written)}).FirstErr(); err != nil {
		t.Fatal(err)
	}

	eachVersion(t, kmsg.DescribeLogDirs, func(t *testing.T, v int16, absent string) {
		sizes := func(topics []kmsg.DescribeLogDirsRequestTopic) map[int32]int64 {
			dir := ask[*kmsg.DescribeLogDirsResponse](t, 1, v, &kmsg.DescribeLogDirsRequest{Topics: topics}).Dirs[0]
			if _, err := os.Stat(dir.Dir); err != nil || dir.ErrorCode != 0 || v >= 4 && (dir.UsableBytes <= 0 || dir.TotalBytes < dir.UsableBytes) {
				t.Fatalf("the folder is %+v: %v", dir, err)
			}
			found := map[int32]int64{}
			for _, topic := range dir.Topics {
				if topic.Topic == name {
					for _, p := range topic.Partitions {
						found[p.Partition] = p.Size
					}
				} else if topics != nil {
					t.Errorf("%s was not asked for", topic.Topic)
				}
			}
			return found
		}
		if all := sizes(nil); len(all) != 2 || all[0] > 1000 || all[1] < written || all[1] > written+1000 {
			t.Errorf("broker 2 holds %v", all)
		}
		some := sizes([]kmsg.DescribeLogDirsRequestTopic{{Topic: name, Partitions: []int32{1, 2, 9}}, {Topic: absent, Partitions: []int32{0}}})
		if len(some) != 1 || some[1] < written {
			t.Errorf("of partitions 1, 2 and 9, broker 2 holds %v", some)
		}
		if none := sizes([]kmsg.DescribeLogDirsRequestTopic{}); len(none) > 0 {
			t.Errorf("of no partitions, broker 2 holds %v", none)
		}
	})
}
