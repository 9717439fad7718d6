package dataapi

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/raftwood/raftwood/internal/kafka/access"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

// concurrentDeletes lets the partitions of one request share their round trips.
const concurrentDeletes = 32

func (b Backend) deleteRecords(ctx context.Context, c wire.Client, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, timeout(req.TimeoutMillis))
	defer cancel()
	var deletes errgroup.Group
	deletes.SetLimit(concurrentDeletes)
	resp := kmsg.NewPtrDeleteRecordsResponse()
	for _, t := range req.Topics {
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, asked := range t.Partitions {
			deletes.Go(func() (panicked error) {
				defer func() {
					if p := recover(); p != nil {
						panicked = fmt.Errorf("%v\n%s", p, debug.Stack())
					}
				}()
				start := int64(-1)
				part, err := b.partitionFor(c.Rights, access.Delete, t.Topic, asked.Partition)
				if err == nil {
					start, err = part.DeleteRecords(ctx, asked.Offset)
				}
				if err == nil && b.Racks != nil {
					if err = b.Racks.spreadStart(ctx, part, topicPartition{t.Topic, asked.Partition}); err != nil {
						start = -1
					}
				}
				answers[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: asked.Partition, LowWatermark: start, ErrorCode: kafkaerr.Code(err)}
				return nil
			})
		}
	}
	if panicked := deletes.Wait(); panicked != nil {
		panic(panicked) // on this goroutine it costs only the connection
	}
	return resp
}
