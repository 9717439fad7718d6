package checker

import (
	"context"
	"encoding/binary"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// tap is a worker's connection, which notes its share requests and their
// responses. kgo's own account would not do: it says neither when a record was
// asked for, nor which answers a confirmation is for.
type tap struct {
	net.Conn
	queue *queueHistory

	mu      sync.Mutex
	out, in []byte // the starts of frames
	pending map[int32]exchange
}

// exchange is a request that awaits its response.
type exchange struct {
	request kmsg.Request
	sent    moment
	answers map[int32][]*answer // by partition
}

// dialer makes taps that are cut when life ends, as if their process had died.
func (h *queueHistory) dialer(life context.Context) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		if life.Err() != nil {
			return nil, net.ErrClosed
		}
		conn, err := (&net.Dialer{Timeout: replyTimeout}).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(life, func() { _ = conn.Close() })
		return &tap{Conn: conn, queue: h, pending: map[int32]exchange{}}, nil
	})
}

// Write takes its notes first, and Read afterwards, so that all that a broker
// does for a request lies between the two.
func (t *tap) Write(p []byte) (int, error) {
	t.mu.Lock()
	t.out = eachFrame(append(t.out, p...), t.noteRequest)
	t.mu.Unlock()
	return t.Conn.Write(p)
}

func (t *tap) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.in = eachFrame(append(t.in, p[:n]...), t.noteResponse)
	return n, err
}

func eachFrame(data []byte, visit func(*kbin.Reader)) (rest []byte) {
	const prefixBytes = 4
	for len(data) >= prefixBytes {
		end := prefixBytes + int(binary.BigEndian.Uint32(data))
		if len(data) < end {
			break
		}
		visit(&kbin.Reader{Src: data[prefixBytes:end]})
		data = data[end:]
	}
	return data
}

func (t *tap) noteRequest(frame *kbin.Reader) {
	key, version, correlation := kmsg.Key(frame.Int16()), frame.Int16(), frame.Int32()
	if key != kmsg.ShareFetch && key != kmsg.ShareAcknowledge {
		return
	}
	e := exchange{key.Request(), t.queue.now(), map[int32][]*answer{}}
	e.request.SetVersion(version)
	frame.NullableString() // the client's id
	kmsg.SkipTags(frame)
	_ = e.request.ReadFrom(frame.Src) // kgo has just encoded it
	note := func(partition int32, first, last int64, verdicts []int8) {
		for i := range int(last - first + 1) {
			verdict := kgo.AckStatus(verdicts[min(i, len(verdicts)-1)])
			e.answers[partition] = append(e.answers[partition], t.queue.answer(spot{partition, first + int64(i)}, verdict, e.sent))
		}
	}
	switch req := e.request.(type) {
	case *kmsg.ShareFetchRequest:
		for _, topic := range req.Topics {
			for _, p := range topic.Partitions {
				for _, b := range p.AcknowledgementBatches {
					note(p.Partition, b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
				}
			}
		}
	case *kmsg.ShareAcknowledgeRequest:
		for _, topic := range req.Topics {
			for _, p := range topic.Partitions {
				for _, b := range p.AcknowledgementBatches {
					note(p.Partition, b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
				}
			}
		}
	}
	t.pending[correlation] = e
}

func (t *tap) noteResponse(frame *kbin.Reader) {
	correlation := frame.Int32()
	e, ok := t.pending[correlation]
	if !ok {
		return
	}
	delete(t.pending, correlation)
	kmsg.SkipTags(frame)
	response, now := e.request.ResponseKind(), t.queue.now()
	if response.ReadFrom(frame.Src) != nil {
		return
	}
	switch resp := response.(type) {
	case *kmsg.ShareFetchResponse:
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if resp.ErrorCode == 0 && p.AcknowledgeErrorCode == 0 {
					t.queue.confirm(e.answers[p.Partition], now)
				}
				for _, a := range p.AcquiredRecords {
					for offset := a.FirstOffset; offset <= a.LastOffset; offset++ {
						t.queue.deliver(spot{p.Partition, offset}, delivery{e.sent, now})
					}
				}
			}
		}
	case *kmsg.ShareAcknowledgeResponse:
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if resp.ErrorCode == 0 && p.ErrorCode == 0 {
					t.queue.confirm(e.answers[p.Partition], now)
				}
			}
		}
	}
}
