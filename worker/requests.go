package worker

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/consumer"
	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/queuemsg"
)

const (
	requestTimeout = 10 * time.Second
	fetchBytes     = 4 << 20
	recordLimit    = 1 // the acquire mode that takes no more than was asked for
	closeEpoch     = -1
	// gap acknowledges an offset that holds no record.
	gap kgo.AckStatus = 0
)

type ackBatch = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch

// batches merges acknowledgements, and lists them by topic and partition.
func batches(acks []ack, also []partition) map[[16]byte]map[int32][]ackBatch {
	topics := map[[16]byte]map[int32][]ackBatch{}
	of := func(p partition) map[int32][]ackBatch {
		if topics[p.topic] == nil {
			topics[p.topic] = map[int32][]ackBatch{}
		}
		return topics[p.topic]
	}
	for _, p := range also {
		of(p)[p.index] = nil
	}
	slices.SortFunc(acks, func(a, b ack) int { return cmp.Compare(a.offset, b.offset) })
	last := map[partition]outcome{}
	for _, a := range acks {
		list := of(a.part)[a.part.index]
		if n := len(list) - 1; n >= 0 && list[n].LastOffset+1 == a.offset && last[a.part] == a.outcome {
			list[n].LastOffset++
		} else {
			b := ackBatch{FirstOffset: a.offset, LastOffset: a.offset, AcknowledgeTypes: []int8{int8(a.verdict)}}
			a.stage.Put(&b.UnknownTags)
			a.failure.Put(&b.UnknownTags)
			of(a.part)[a.part.index], last[a.part] = append(list, b), a.outcome
		}
	}
	return topics
}

// ask outlasts Run's context, since giving up a request closes its connection.
func (s *session) ask(req kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	s.epoch = s.epoch%math.MaxInt32 + 1
	return s.broker.Request(ctx, req)
}

func (s *session) acknowledge(t turn) error {
	req := &kmsg.ShareAcknowledgeRequest{GroupID: &s.Queue, MemberID: &s.member, ShareSessionEpoch: s.epoch, IsRenewAck: t.renews}
	if t.closes {
		req.ShareSessionEpoch = closeEpoch
	}
	for id, partitions := range batches(t.acks, nil) {
		topic := kmsg.ShareAcknowledgeRequestTopic{TopicID: id}
		for index, list := range partitions {
			p := kmsg.ShareAcknowledgeRequestTopicPartition{Partition: index}
			for _, b := range list {
				p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch(b))
			}
			topic.Partitions = append(topic.Partitions, p)
		}
		req.Topics = append(req.Topics, topic)
	}
	answer, err := s.ask(req)
	if err != nil {
		return err
	}
	resp := answer.(*kmsg.ShareAcknowledgeResponse)
	if resp.ErrorCode != 0 {
		return client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	}
	s.lock = cmp.Or(time.Duration(resp.AcquisitionLockTimeoutMillis)*time.Millisecond, s.lock)
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			err = s.failed(t, partition{topic.TopicID, p.Partition}, client.Refusal(p.ErrorCode, p.ErrorMessage), err)
		}
	}
	return err
}

func (s *session) fetchRequest(t turn) *kmsg.ShareFetchRequest {
	req := &kmsg.ShareFetchRequest{
		GroupID: &s.Queue, MemberID: &s.member, ShareSessionEpoch: s.epoch, MaxWaitMillis: int32(t.wait.Milliseconds()),
		MinBytes: 1, MaxBytes: fetchBytes, MaxRecords: int32(t.records), BatchSize: int32(t.records), ShareAcquireMode: recordLimit,
	}
	if s.epoch == 0 {
		queuemsg.PromiseStages(&req.UnknownTags)
	}
	var added []partition
	for p := range t.wanted {
		if _, known := s.known[p]; !known {
			added = append(added, p)
		}
	}
	unwanted := maps.Clone(s.known)
	for id, partitions := range batches(t.acks, added) {
		topic := kmsg.ShareFetchRequestTopic{TopicID: id}
		for index, list := range partitions {
			topic.Partitions = append(topic.Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: index, AcknowledgementBatches: list})
			if unwanted != nil {
				unwanted[partition{id, index}] = "" // naming a partition adds it to the session
			}
		}
		req.Topics = append(req.Topics, topic)
	}
	for p := range unwanted {
		if _, wanted := t.wanted[p]; !wanted {
			req.ForgottenTopicsData = append(req.ForgottenTopicsData, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: p.topic, Partitions: []int32{p.index}})
		}
	}
	s.known = t.wanted
	return req
}

// fetch returns how many records it has queued for the handlers.
func (s *session) fetch(t turn) (got int, err error) {
	answer, err := s.ask(s.fetchRequest(t))
	if err != nil {
		return 0, err
	}
	resp := answer.(*kmsg.ShareFetchResponse)
	if resp.ErrorCode != 0 {
		return 0, client.Refusal(resp.ErrorCode, resp.ErrorMessage)
	}
	s.lock = time.Duration(resp.AcquisitionLockTimeoutMillis) * time.Millisecond
	ranked := queuemsg.RankedOf(&resp.UnknownTags)
	s.receiving(ranked)
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			part := partition{topic.TopicID, p.Partition}
			err = s.failed(t, part, client.Refusal(p.AcknowledgeErrorCode, p.AcknowledgeErrorMessage), err)
			err = s.failed(turn{}, part, client.Refusal(p.ErrorCode, p.ErrorMessage), err)
			if len(p.AcquiredRecords) > 0 {
				got += s.enqueue(part, p)
			}
		}
	}
	s.received(ranked, got)
	return got, err
}

var decompressor = kgo.DefaultDecompressor()

func (s *session) enqueue(part partition, p kmsg.ShareFetchResponseTopicPartition) (count int) {
	decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Topic: s.known[part], Partition: part.index},
		&kmsg.FetchResponseTopicPartition{Partition: part.index, RecordBatches: p.Records}, decompressor, nil)
	absent := outcome{verdict: gap}
	if decoded.Err != nil {
		absent = outcomeOf(decoded.Err)
		s.OnError(decoded.Err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	records, renewAt := decoded.Records, s.renewal(time.Now())
	for _, acquired := range p.AcquiredRecords {
		crashes := queuemsg.CrashesOf(&acquired.UnknownTags)
		for offset := acquired.FirstOffset; offset <= acquired.LastOffset; offset++ {
			for len(records) > 0 && records[0].Offset < offset {
				records = records[1:]
			}
			if len(records) == 0 || records[0].Offset > offset {
				s.acks = append(s.acks, ack{part, offset, absent})
				continue
			}
			if s.draining || s.stuck() {
				s.acks = append(s.acks, ack{part, offset, unstarted})
				continue
			}
			j := &job{Record: recordOf(records[0], int(acquired.DeliveryCount)), from: s, part: part, renewAt: renewAt, crashes: crashes}
			j.ctx, j.cancel = context.WithCancel(s.handlerCtx)
			s.held[j] = true
			s.add(j)
			s.arrived.Signal()
			count++
		}
	}
	return count
}

func recordOf(r *kgo.Record, attempt int) Record {
	record := consumer.Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value, Time: r.Timestamp}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, consumer.Header(h))
	}
	return Record{record, attempt}
}
