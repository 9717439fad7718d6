package shareapi

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/cluster/controller"
	"github.com/raftwood/raftwood/internal/coordinator/queue"
	"github.com/raftwood/raftwood/internal/kafka/kafkaerr"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
	"github.com/raftwood/raftwood/internal/kafka/wire"
)

const (
	maxWait = time.Minute
	// maxBytes caps a response's records, which are copied.
	maxBytes = 4 << 20

	batchOptimized = 0
	recordLimit    = 1
)

func (b Backend) shareFetch(ctx context.Context, c wire.Client, req *kmsg.ShareFetchRequest) kmsg.Response {
	resp := kmsg.NewPtrShareFetchResponse()
	err := b.fetchInto(ctx, c, req, resp)
	resp.ErrorCode, resp.ErrorMessage = kafkaerr.Code(err), kafkaerr.Message(err)
	return resp
}

func (b Backend) fetchInto(ctx context.Context, c wire.Client, req *kmsg.ShareFetchRequest, resp *kmsg.ShareFetchResponse) error {
	named, forgotten, acks := partitionsOf(req)
	switch {
	case req.ShareSessionEpoch == queue.OpenEpoch && len(acks) > 0:
		return kafkaerr.New(kerr.InvalidRequest, "the request that opens a session cannot acknowledge")
	case req.ShareAcquireMode != batchOptimized && req.ShareAcquireMode != recordLimit:
		return kafkaerr.New(kerr.InvalidRequest, "acquire mode %d is unknown", req.ShareAcquireMode)
	case req.IsRenewAck && (req.MaxBytes != 0 || req.MinBytes != 0 || req.MaxRecords != 0 || req.MaxWaitMillis != 0):
		return kafkaerr.New(kerr.InvalidRequest, "a request that renews cannot fetch: its limits and its wait must be 0")
	}
	session, err := b.Queues.Session(ctx, c.Rights, wire.OrEmpty(req.GroupID), wire.OrEmpty(req.MemberID), req.ShareSessionEpoch, queuemsg.PromisesStages(&req.UnknownTags))
	if err != nil {
		return err
	}
	if err := session.Want(named, forgotten); err != nil {
		return err
	}
	limits := queue.Limits{
		Records: int(req.MaxRecords), Bytes: min(int(req.MaxBytes), maxBytes), Exact: req.ShareAcquireMode == recordLimit,
		Wait: min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxWait),
	}
	if len(acks) > 0 {
		session.Acknowledge(acks, req.IsRenewAck)
		limits.Wait = 0 // report the acknowledgements' outcome without waiting for new records
	}
	var results []queue.Result
	if req.ShareSessionEpoch == queue.CloseEpoch {
		session.Close()
	} else if limits.Records > 0 {
		results = session.Fetch(ctx, limits, acks)
		session.Ranked().Put(&resp.UnknownTags)
	}
	resp.AcquisitionLockTimeoutMillis = int32(session.Lock().Milliseconds())
	b.fill(resp, c.Listener, named, acks, results)
	return nil
}

func partitionsOf(req *kmsg.ShareFetchRequest) (named, forgotten []queue.Partition, acks []queue.Acks) {
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			a := queue.Acks{Partition: queue.Partition{Topic: t.TopicID, Index: p.Partition}}
			for _, batch := range p.AcknowledgementBatches {
				a.Acks = append(a.Acks, ack(batch))
			}
			if named = append(named, a.Partition); len(a.Acks) > 0 {
				acks = append(acks, a)
			}
		}
	}
	for _, t := range req.ForgottenTopicsData {
		for _, index := range t.Partitions {
			forgotten = append(forgotten, queue.Partition{Topic: t.TopicID, Index: index})
		}
	}
	return named, forgotten, acks
}

// fill answers once for each partition that was named or has a result.
func (b Backend) fill(resp *kmsg.ShareFetchResponse, listener string, named []queue.Partition, acks []queue.Acks, results []queue.Result) {
	topics, partitions := map[[16]byte]int{}, map[queue.Partition]int{}
	entry := func(p queue.Partition) *kmsg.ShareFetchResponseTopicPartition {
		if _, ok := topics[p.Topic]; !ok {
			topics[p.Topic], resp.Topics = len(resp.Topics), append(resp.Topics, kmsg.ShareFetchResponseTopic{TopicID: p.Topic})
		}
		t := &resp.Topics[topics[p.Topic]]
		if _, ok := partitions[p]; !ok {
			partitions[p], t.Partitions = len(t.Partitions), append(t.Partitions, kmsg.ShareFetchResponseTopicPartition{
				Partition: p.Index, Records: []byte{},
				CurrentLeader: kmsg.ShareFetchResponseTopicPartitionCurrentLeader{LeaderID: -1, LeaderEpoch: -1},
			})
		}
		return &t.Partitions[partitions[p]]
	}
	for _, p := range named {
		entry(p)
	}
	for _, a := range acks {
		out := entry(a.Partition)
		out.AcknowledgeErrorCode = cmp.Or(kafkaerr.Code(a.Err), out.AcknowledgeErrorCode)
		out.AcknowledgeErrorMessage = cmp.Or(kafkaerr.Message(a.Err), out.AcknowledgeErrorMessage)
	}
	var leaders []controller.Broker
	for _, r := range results {
		out := entry(r.Partition)
		out.ErrorCode, out.ErrorMessage = kafkaerr.Code(r.Err), kafkaerr.Message(r.Err)
		out.CurrentLeader.LeaderID, out.CurrentLeader.LeaderEpoch = b.redirect(r.Err, listener, r.Partition, &leaders)
		if r.Records != nil {
			out.Records = r.Records
		}
		for _, d := range r.Acquired {
			acquired := kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{FirstOffset: d.First, LastOffset: d.Last, DeliveryCount: d.Attempt}
			d.Crashes.Put(&acquired.UnknownTags)
			out.AcquiredRecords = append(out.AcquiredRecords, acquired)
		}
	}
	for _, l := range leaders {
		resp.NodeEndpoints = append(resp.NodeEndpoints, kmsg.ShareFetchResponseNodeEndpoint{NodeID: l.ID, Host: l.Host, Port: l.Port, Rack: l.RackOrNull()})
	}
}
