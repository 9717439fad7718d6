package checker

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	replyTimeout         = 2 * time.Second
	maxResponseBytes     = 64 << 20
	requestTimeoutMillis = int32(replyTimeout * 3 / 4 / time.Millisecond)
)

// versions are the last ones without tagged fields, where those can do the job.
var versions = map[kmsg.Key]int16{
	kmsg.Produce: 8, kmsg.Fetch: 11, kmsg.ListOffsets: 5, kmsg.Metadata: 8,
	kmsg.OffsetCommit: 9, kmsg.OffsetFetch: 7, kmsg.InitProducerID: 1, kmsg.TxnOffsetCommit: 5, kmsg.ConsumerGroupHeartbeat: 1,
	kmsg.CreateTopics: 4, kmsg.CreatePartitions: 1, kmsg.DeleteTopics: 3, kmsg.IncrementalAlterConfigs: 0, kmsg.DescribeConfigs: 3,
	kmsg.ShareGroupHeartbeat: 1, kmsg.ShareGroupDescribe: 1, kmsg.DescribeShareGroupOffsets: 0,
}

var errNotSent = errors.New("the request was not sent")

// Link is a Kafka client that never retries, so that the outcome of each
// attempt is known. It takes no metadata: after any error it moves on to the
// next broker, and so it also tries those that wrongly believe that they lead.
// It is for one goroutine.
type Link struct {
	addrs []string
	at    int
	conn  net.Conn
}

// NewLink returns a link that starts with the first of addrs.
func NewLink(addrs ...string) *Link { return &Link{addrs: addrs} }

// Close hangs up. The link can be used again, and then dials the next broker.
func (l *Link) Close() {
	if l.conn != nil {
		_ = l.conn.Close()
	}
	l.conn, l.at = nil, (l.at+1)%len(l.addrs)
}

// Frame encodes a request as a Link sends it.
func Frame(req kmsg.Request) []byte {
	req.SetVersion(versions[kmsg.Key(req.Key())])
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("checker")).AppendRequest(nil, req, 0)
}

func (l *Link) send(req kmsg.Request) (err error) {
	if l.conn == nil {
		if l.conn, err = net.DialTimeout("tcp", l.addrs[l.at], replyTimeout); err != nil {
			return l.fail(fmt.Errorf("%w: %w", errNotSent, err))
		}
	}
	_ = l.conn.SetDeadline(time.Now().Add(replyTimeout))
	_, err = l.conn.Write(Frame(req))
	return l.fail(err)
}

// receive reads the response to req, the oldest unanswered request.
func (l *Link) receive(req kmsg.Request) (kmsg.Response, error) {
	const idBytes = 4
	var size uint32
	if err := binary.Read(l.conn, binary.BigEndian, &size); err != nil {
		return nil, l.fail(err)
	}
	if size < idBytes || size > maxResponseBytes {
		return nil, l.fail(fmt.Errorf("a response claims %d bytes", size))
	}
	body, resp := make([]byte, size), req.ResponseKind()
	if _, err := io.ReadFull(l.conn, body); err != nil {
		return nil, l.fail(err)
	}
	rest := kbin.Reader{Src: body[idBytes:]}
	if resp.IsFlexible() {
		kmsg.SkipTags(&rest)
	}
	return resp, l.fail(resp.ReadFrom(rest.Src))
}

func (l *Link) fail(err error) error {
	if err != nil {
		err = fmt.Errorf("%s: %w", l.addrs[l.at], err)
		l.Close()
	}
	return err
}

func (l *Link) failFor(code int16) error { return l.fail(kerr.ErrorForCode(code)) }

func call[R kmsg.Response](l *Link, req kmsg.Request) (typed R, err error) {
	if err := l.send(req); err != nil {
		return typed, err
	}
	resp, err := l.receive(req)
	if err != nil {
		return typed, err
	}
	return resp.(R), nil
}

// Describe returns a broker's view of every topic.
func (l *Link) Describe() (*kmsg.MetadataResponse, error) {
	return call[*kmsg.MetadataResponse](l, kmsg.NewPtrMetadataRequest())
}

// describeAny tries each broker once, until one answers.
func (l *Link) describeAny() (view *kmsg.MetadataResponse, err error) {
	for range l.addrs {
		if view, err = l.Describe(); err == nil {
			break
		}
	}
	return view, err
}

func (l *Link) topicSetting(topic, name string) (string, error) {
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{name}}}
	resp, err := call[*kmsg.DescribeConfigsResponse](l, req)
	if err == nil {
		err = l.failFor(resp.Resources[0].ErrorCode)
	}
	if err != nil {
		return "", err
	}
	return *resp.Resources[0].Configs[0].Value, nil
}

// committedOffset returns a group's. If stable, it fails while a transaction holds one.
func (l *Link) committedOffset(group, topic string, partition int32, stable bool) (int64, error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group, req.RequireStable = group, stable
	req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{partition}}}
	resp, err := call[*kmsg.OffsetFetchResponse](l, req)
	if err == nil {
		err = l.failFor(resp.ErrorCode)
	}
	if err != nil {
		return noOffset, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.Offset, l.failFor(answer.ErrorCode)
}

// ProduceRequest asks for one batch to be stored.
func ProduceRequest(topic string, partition int32, acks int16, batch []byte) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest()
	req.Acks, req.TimeoutMillis = acks, requestTimeoutMillis
	req.Topics = []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}
	return req
}

// Produce makes one attempt, and returns the batch's offset.
func (l *Link) Produce(req *kmsg.ProduceRequest) (int64, error) {
	if err := l.send(req); err != nil {
		return noOffset, err
	}
	return l.produced(req)
}

func (l *Link) produced(req *kmsg.ProduceRequest) (int64, error) {
	resp, err := l.receive(req)
	if err != nil {
		return noOffset, err
	}
	answer := resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	return answer.BaseOffset, l.failFor(answer.ErrorCode)
}

// outcomeOf takes the error of a write's only attempt. The broker promises that
// all but two of its error codes mean "not written".
func outcomeOf(err error) Outcome {
	code, answered := errors.AsType[*kerr.Error](err)
	switch {
	case err == nil:
		return Acknowledged
	case errors.Is(err, errNotSent), answered && code != kerr.RequestTimedOut && code != kerr.NotEnoughReplicasAfterAppend:
		return Refused
	}
	return Unknown
}

// FetchRequest asks for the batches from an offset on.
func FetchRequest(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	from := kmsg.NewFetchRequestTopicPartition()
	from.Partition, from.FetchOffset, from.PartitionMaxBytes = partition, offset, 4<<20
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes = from.PartitionMaxBytes
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{from}}}
	return req
}

// Fetch reads from an offset, without waiting for more.
func (l *Link) Fetch(topic string, partition int32, offset int64) (kmsg.FetchResponseTopicPartition, error) {
	resp, err := call[*kmsg.FetchResponse](l, FetchRequest(topic, partition, offset))
	if err != nil {
		return kmsg.FetchResponseTopicPartition{}, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer, l.failFor(answer.ErrorCode)
}

func (l *Link) startOffset(topic string, partition int32) (int64, error) {
	const earliest = -2
	which := kmsg.NewListOffsetsRequestTopicPartition()
	which.Partition, which.Timestamp = partition, earliest
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{which}}}
	resp, err := call[*kmsg.ListOffsetsResponse](l, req)
	if err != nil {
		return 0, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.Offset, l.failFor(answer.ErrorCode)
}
