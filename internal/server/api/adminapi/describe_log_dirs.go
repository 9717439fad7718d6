package adminapi

import (
	"context"
	"path/filepath"

	"github.com/raftwood/raftwood/internal/kafka/wire"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"
)

// describeLogDirs reports the broker's one data folder, with the replicas that
// are running in it. As in Kafka, any others that are asked for are left out.
func (b Backend) describeLogDirs(_ context.Context, _ wire.Client, req *kmsg.DescribeLogDirsRequest) kmsg.Response {
	type topicPartition struct {
		topic string
		index int32
	}
	asked := map[topicPartition]bool{}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			asked[topicPartition{t.Topic, index}] = true
		}
	}

	dir := describeDisk(b.Host.Dir())
	for _, t := range b.Controller.Image().Topics() {
		out := kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name}
		for i, p := range t.Partitions {
			if req.Topics != nil && !asked[topicPartition{t.Name, int32(i)}] {
				continue
			}
			if size, ok := b.Host.LogBytes(p.Group); ok {
				out.Partitions = append(out.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(i), Size: size})
			}
		}
		if len(out.Partitions) > 0 {
			dir.Topics = append(dir.Topics, out)
		}
	}
	resp := kmsg.NewPtrDescribeLogDirsResponse()
	resp.Dirs = append(resp.Dirs, dir)
	return resp
}

func describeDisk(path string) kmsg.DescribeLogDirsResponseDir {
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = path
	if absolute, err := filepath.Abs(path); err == nil {
		dir.Dir = absolute
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(path, &disk); err != nil {
		dir.ErrorCode = kerr.KafkaStorageError.Code
		return dir
	}
	dir.TotalBytes, dir.UsableBytes = int64(disk.Blocks)*int64(disk.Bsize), int64(disk.Bavail)*int64(disk.Bsize)
	return dir
}
