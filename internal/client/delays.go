package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/kafka/batch"
	"github.com/raftwood/raftwood/internal/kafka/delaymsg"
)

// ReaderID returns the client id with which to read topics. Staged records are
// shown only to an id that asks for them.
func ReaderID(id string, topics []string) string {
	staging := slices.ContainsFunc(topics, func(name string) bool {
		_, staging := delaymsg.Target(name)
		return staging
	})
	if staging && !delaymsg.IsReader(id) {
		return cmp.Or(id, defaultID) + delaymsg.ReaderSuffix
	}
	return id
}

// AskDelays sends req to the leader of its partition, trying through elections
// until ctx ends. cl needs the option OwnRequests.
func AskDelays(ctx context.Context, cl *kgo.Client, req delaymsg.Request) (*delaymsg.Response, error) {
	resp, _, err := askDelays(ctx, cl, req)
	return resp, err
}

// askDelays also returns the id that the topic had just before the answer.
func askDelays(ctx context.Context, cl *kgo.Client, req delaymsg.Request) (resp *delaymsg.Response, topicID string, err error) {
	err = atLeader(ctx, cl, req, func(leader *kgo.Broker, id TopicID) error {
		topicID = FormatTopicID(id)
		answer, err := leader.Request(ctx, new(req))
		if err != nil {
			return err
		}
		resp = answer.(*delaymsg.Response)
		return Refusal(resp.ErrorCode, resp.ErrorMessage)
	})
	return resp, topicID, err
}

// StageCancel writes the cancel of the record at an offset of the partition that
// in names, and returns the request for its outcome. It addresses the topic by
// id, so that no broker can apply it to a later one of the same name. With no id
// it takes the present topic's. A retry may store it twice, which does no harm.
func StageCancel(ctx context.Context, cl *kgo.Client, in delaymsg.Request, offset int64) (delaymsg.Request, error) {
	var b batch.Builder
	b.Add(batch.Record{}, batch.Header{Name: delaymsg.Cancel, Value: strconv.AppendInt(nil, offset, 10)})
	ask, at, err := stage(ctx, cl, in, b.Finish(time.Now().UnixMilli()))
	ask.Outcome = &delaymsg.OutcomeQuery{Record: offset, Cancel: at}
	return ask, err
}

// stage writes a batch to the partition that in names. It returns in with the topic's id, and the
// batch's offset.
func stage(ctx context.Context, cl *kgo.Client, in delaymsg.Request, records batch.Batch) (ask delaymsg.Request, offset int64, err error) {
	partitions := []kmsg.ProduceRequestTopicPartition{{Partition: in.Partition, Records: records}}
	ask = in
	err = atLeader(ctx, cl, in, func(leader *kgo.Broker, id TopicID) error {
		ask.TopicID = cmp.Or(ask.TopicID, FormatTopicID(id))
		if ask.TopicID != FormatTopicID(id) {
			return ErrTopicRecreated
		}
		req := kmsg.ProduceRequest{
			TimeoutMillis: int32(produceTimeout.Milliseconds()),
			Topics:        []kmsg.ProduceRequestTopic{{Topic: in.Topic, TopicID: id, Partitions: partitions}},
		}
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return err
		}
		if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
			return errors.New("the broker's answer leaves out the partition")
		}
		answer := resp.Topics[0].Partitions[0]
		offset = answer.BaseOffset
		return Refusal(answer.ErrorCode, answer.ErrorMessage)
	})
	return ask, offset, err
}

// atLeader calls send with the leader of req's partition, until that succeeds or
// fails for good.
func atLeader(ctx context.Context, cl *kgo.Client, req delaymsg.Request, send func(*kgo.Broker, TopicID) error) error {
	return atLeaderWhile(ctx, cl, req, Transient, send)
}

func atLeaderWhile(ctx context.Context, cl *kgo.Client, req delaymsg.Request, transient func(error) bool, send func(*kgo.Broker, TopicID) error) error {
	return Retry(ctx, transient, func() error {
		var (
			leader int32
			id     TopicID
		)
		// The broker that answers may not have heard of a new topic yet.
		err := Retry(ctx, UntilKnown(func(error) bool { return false }), func() (err error) {
			leader, id, err = leaderOf(ctx, cl, req)
			return err
		})
		switch {
		case errors.Is(err, kerr.UnknownTopicID):
			return ErrTopicRecreated
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			return fmt.Errorf("there is no partition %d of topic %q", req.Partition, req.Topic)
		case err != nil:
			return err
		}
		return send(cl.Broker(int(leader)), id)
	})
}

func leaderOf(ctx context.Context, cl *kgo.Client, req delaymsg.Request) (leader int32, id TopicID, err error) {
	resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &req.Topic}}}).RequestWith(ctx, cl)
	if err != nil {
		return -1, id, err
	}
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return -1, id, err
		}
		if req.TopicID != "" && req.TopicID != FormatTopicID(t.TopicID) {
			return -1, id, kerr.UnknownTopicID
		}
		for _, p := range t.Partitions {
			if p.Partition != req.Partition {
				continue
			}
			if p.Leader < 0 && !hasMajority(p.Replicas, resp.Brokers) {
				return -1, t.TopicID, ErrNoMajority
			}
			return p.Leader, t.TopicID, kerr.ErrorForCode(p.ErrorCode)
		}
	}
	return -1, id, kerr.UnknownTopicOrPartition
}
