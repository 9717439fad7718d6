package records

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/raftwood/raftwood/internal/client"
	"github.com/raftwood/raftwood/internal/kafka/backupmsg"
)

const (
	// retryTimeout is how long one request is tried, through elections and restarts.
	retryTimeout = 2 * time.Minute
	// chunkBytes is the size at which a chunk is closed.
	chunkBytes = 8 << 20
	// pinLife is how long a pin outlives a backup that has died. It is renewed six times as often.
	pinLife = 30 * time.Second
)

// Session serves one backup or restore. Its methods are safe for concurrent use on different partitions.
type Session struct {
	cl         *kgo.Client
	owner      uint64 // of its pins
	chunkBytes int
	stop       context.CancelFunc
	renewing   sync.WaitGroup

	mu      sync.Mutex
	leaders map[backupmsg.PartitionID]int32
	copied  map[ID]Partition // the latest that Copy has made or checked
	pins    map[ID]int64     // the offset from which each pin keeps records
	unpin   map[ID]int64     // the pins that are yet to be removed
	starts  map[ID]int64     // the log start offsets that Pin saw
}

// NewSession returns a session that must be closed. cl needs the option client.OwnRequests.
func NewSession(cl *kgo.Client) *Session {
	s := &Session{
		cl: cl, owner: rand.Uint64(), chunkBytes: chunkBytes, leaders: map[backupmsg.PartitionID]int32{},
		copied: map[ID]Partition{}, pins: map[ID]int64{}, unpin: map[ID]int64{}, starts: map[ID]int64{},
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.renewing.Go(func() { s.renewPins(ctx) })
	return s
}

// Copied returns how far Copy has got with each partition, also in calls that have failed or are still
// running. A later session can take each as its previous.
func (s *Session) Copied() map[ID]Partition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.copied)
}

// leader returns the broker that was last seen to lead a partition.
func (s *Session) leader(ctx context.Context, id ID) (int32, error) {
	s.mu.Lock()
	node, known := s.leaders[id.onWire()]
	s.mu.Unlock()
	if known {
		return node, nil
	}
	req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &id.Topic}}}
	resp, err := req.RequestWith(ctx, s.cl)
	if err != nil {
		return -1, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return -1, err
		} else if t.TopicID != id.TopicID && t.TopicID != [16]byte{} {
			return -1, kerr.UnknownTopicID
		}
		for _, p := range t.Partitions {
			if p.Leader >= 0 {
				s.leaders[backupmsg.PartitionID{TopicID: id.TopicID, Partition: p.Partition}] = p.Leader
			}
		}
	}
	if node, known = s.leaders[id.onWire()]; !known {
		return -1, kerr.LeaderNotAvailable
	}
	return node, nil
}

func (s *Session) forgetLeader(id ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.leaders, id.onWire())
}

// ask sends a request to a partition's leader, until result finds no error in the response or one that
// a retry cannot mend.
func ask[R kmsg.Response](ctx context.Context, s *Session, id ID, req kmsg.Request, result func(R) backupmsg.Result) (resp R, err error) {
	err = retry(ctx, func(ctx context.Context) error {
		node, err := s.leader(ctx, id)
		if err != nil {
			return err
		}
		answer, err := s.cl.Broker(int(node)).Request(ctx, req)
		if err == nil {
			resp = answer.(R)
			err = refusal(result(resp))
		}
		if err != nil {
			s.forgetLeader(id)
		}
		return err
	})
	return resp, err
}

// retry calls try until it succeeds, fails for good, or has failed for retryTimeout.
func retry(parent context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(parent, retryTimeout)
	defer cancel()
	err := client.Retry(ctx, client.UntilKnown(client.Transient), func() error { return try(ctx) })
	switch {
	case err == nil || parent.Err() != nil:
	case ctx.Err() != nil:
		return fmt.Errorf("gave up after %v: %v", retryTimeout, err)
	case isUnknownTopic(err):
		return ErrTopicDeleted
	}
	return err
}

func isUnknownTopic(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}

func refusal(r backupmsg.Result) error { return client.Refusal(r.ErrorCode, r.ErrorMessage) }
